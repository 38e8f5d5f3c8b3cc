"""Filling the pages' templates. Users' text stays text."""

from typing import Any

from privguard.report.text import printable


def render_template(name: str, **content: Any) -> str:
    from jinja2 import Environment, PackageLoader  # --help has no use for it

    environment = Environment(
        loader=PackageLoader("privguard.report", "pages"),
        autoescape=True,
        trim_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template(name).render(**content).lstrip()
