"""The files that `gate` and `audit` write a verdict to for CI. A run that goes wrong leaves no earlier pass in them."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Exit

from privguard.cli.command import Command
from privguard.errors import InputError
from privguard.paths import without_folders
from privguard.settings.flag import Flag, Panel
from privguard.verdict.findings import Verdict
from privguard.verdict.formats import FORMATS, record_files, withdraw_verdicts, write_verdict

JsonFile = Annotated[Path | None, Flag(Panel.OUTPUT, "FILE", "Also write the verdict as JSON.")]
JunitFile = Annotated[Path | None, Flag(Panel.OUTPUT, "FILE", "Also write it as JUnit XML.")]
MarkdownFile = Annotated[Path | None, Flag(Panel.OUTPUT, "FILE", "Also append it as Markdown, for a job summary.")]


@contextmanager
def reporting_errors(files: Mapping[str, Path], subject: str, places: Iterable[Path | None]) -> Iterator[None]:
    """An error is written to the files as a verdict that was not reached, without the folders of those `places`."""
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, InputError) else f"the gate crashed with {type(error).__name__}."
        write_verdict(Verdict.not_reached(subject, without_folders(cause, filter(None, places))), files)
        raise


class VerdictCommand(Command):
    """A mistyped flag ends the run before the command is called, and must not leave an earlier pass standing."""

    @abstractmethod
    def record_folder(self, params: Mapping[str, Any]) -> Path | None: ...

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except Exit:  # after --help
            raise
        except Exception:
            lenient = self.context_class(self, resilient_parsing=True, ignore_unknown_options=True)
            super().parse_args(lenient, args)
            files = {name: Path(file) for name, file in lenient.params.items() if name in FORMATS and file}
            folder = self.record_folder(lenient.params)
            withdraw_verdicts(files, record_files(folder) if folder else {})
            raise
