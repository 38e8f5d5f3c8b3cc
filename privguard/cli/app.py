"""The commands, in the order of `privguard --help`."""

from typing import Annotated

from typer import Exit, Option, Typer, echo

from privguard.cli.audit import AuditCommand, audit
from privguard.cli.cache import cache
from privguard.cli.command import Command, Group
from privguard.cli.compare import compare
from privguard.cli.exit_codes import guarded
from privguard.cli.gate import GateCommand, gate
from privguard.cli.init import init
from privguard.cli.listing import list_parts
from privguard.cli.plot import plot
from privguard.cli.release import release
from privguard.cli.schema import schema
from privguard.cli.strip import strip
from privguard.cli.train import train
from privguard.cli.updates import updates

app = Typer(
    cls=Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="rich"
)
app.command(cls=Command)(guarded(release))
app.command(cls=Command)(guarded(compare))
app.command(cls=Command)(guarded(train))
app.command(cls=AuditCommand)(guarded(audit))
app.command(cls=Command)(guarded(updates))
app.command(cls=GateCommand)(guarded(gate))
app.command(cls=Command)(guarded(strip))
app.command(cls=Command)(guarded(plot))
app.command("list", cls=Command)(guarded(list_parts))
app.command(cls=Command)(guarded(init))
app.command(cls=Command)(guarded(cache))
app.command(cls=Command)(guarded(schema))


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
