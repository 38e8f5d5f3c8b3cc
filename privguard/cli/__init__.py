"""The command line: parse, call the API, print. Heavy imports wait until a command runs."""

import sys
from io import TextIOWrapper
from typing import Annotated

from typer import Exit, Option, Typer, echo

from privguard.cli.audit import audit
from privguard.cli.cache import cache
from privguard.cli.compare import compare
from privguard.cli.gate import gate
from privguard.cli.listing import list_parts
from privguard.cli.plot import plot
from privguard.cli.starting import init, schema
from privguard.cli.train import train
from privguard.cli.updates import updates
from privguard.training.run.threads import exit_if_stuck

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="rich")
app.command()(compare)
app.command()(train)
app.command()(audit)
app.command()(updates)
app.command()(gate)
app.command()(plot)
app.command("list")(list_parts)
app.command()(init)
app.command()(cache)
app.command()(schema)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        echo(f"privguard {version('privguard')}")
        raise Exit


@app.callback()
def _privguard(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """How much does my model leak, which defense should I pay for, and may this release go out?"""


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="privguard")
    except SystemExit as ending:
        exit_if_stuck(int(ending.code or 0))
        raise
    except ValueError as error:
        from privguard.errors import InputError
        from privguard.report.text import printable

        if not isinstance(error, InputError):
            raise
        echo(f"Error: {printable(str(error))}", err=True)
        exit_if_stuck(2)
        sys.exit(2)
