"""What a team says of its model for the record: the table `[about]` of a policy or a config file."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Annotated, Any

from pydantic import BeforeValidator

from privguard.errors import unknown
from privguard.settings.flag import Flag, Panel
from privguard.settings.options import Options

TITLES = {"name": "Name", "owner": "Owner", "purpose": "Purpose", "review_by": "Review by"}


def _about(given: str | Sequence[str] | Mapping[str, str | date]) -> dict[str, str]:
    """A table, `owner=Risk`, or a list of the latter."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = [str(item).partition("=")[::2] for item in (given if isinstance(given, list | tuple) else [given])]
    about: dict[str, str] = {}
    for key, value in pairs:
        name = str(key).strip().lower().replace("-", "_")
        if name not in TITLES:
            raise unknown("key of about:", str(key), [known.replace("_", "-") for known in TITLES])
        if name in about:
            raise ValueError(f"'{key}' is given twice")
        if not isinstance(value, str | date) or not str(value).strip():
            raise ValueError(f"give '{key}' a text in quotes, or a date")
        about[name] = str(value)
    return about


class AboutSettings(Options):
    about: Annotated[
        dict[str, str],
        BeforeValidator(_about),
        Flag(Panel.GENERAL, "KEY=TEXT", "For the record: name, owner, purpose or review-by.", repeatable=True),
    ] = {}

    @classmethod
    def _overridden(cls, stored: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
        """A name that is given for one run keeps the owner that the file has."""
        if "about" not in stored or "about" not in chosen:
            return stored | chosen
        return stored | chosen | {"about": about_of(stored) | about_of(chosen)}


def about_of(options: Mapping[str, Any]) -> dict[str, str]:
    """From a run's options, whether as given or as a report holds them."""
    return AboutSettings.gather(None, {"about": options.get("about")}).about
