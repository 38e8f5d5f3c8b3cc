"""`privguard gate`"""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, echo

from privguard.cli.command import Command
from privguard.cli.flags import given, with_flags
from privguard.errors import InputError, unknown
from privguard.paths import shareable, without_folders
from privguard.report.text import printable
from privguard.settings.flag import Flag, Panel
from privguard.settings.policy import Policy, PolicyFile
from privguard.verdict.findings import Verdict
from privguard.verdict.formats import (
    FORMATS,
    RECORD_FILES,
    holds_verdict,
    record_files,
    withdraw_verdicts,
    write_verdict,
)


@with_flags(Policy)
def gate(
    report: Annotated[Path, Flag(None, "REPORT", "A report folder or its report.json.")],
    policy: PolicyFile = None,
    artifact: Annotated[
        Path | None, Flag(Panel.GENERAL, "FILE", "The model being released. A report for another is refused.")
    ] = None,
    format: Annotated[
        str, Flag(Panel.OUTPUT, "NAME", "What to print: text (the default), json, junit, markdown or html.")
    ] = "text",
    out: Annotated[
        Path | None, Flag(Panel.OUTPUT, "DIR", "Gets verdict.html and verdict.json; the report's folder by default.")
    ] = None,
    json: Annotated[Path | None, Flag(Panel.OUTPUT, "FILE", "Also write the verdict as JSON.")] = None,
    junit: Annotated[Path | None, Flag(Panel.OUTPUT, "FILE", "Also write it as JUnit XML.")] = None,
    markdown: Annotated[
        Path | None, Flag(Panel.OUTPUT, "FILE", "Also append it as Markdown, for a job summary.")
    ] = None,
    **limits: Any,
) -> int:
    """Pass or block a release. Exits with 0 on a pass, 1 if a limit is exceeded, 3 if the evidence cannot decide.

    Example: privguard gate privguard-audit --max-tpr 10% --fpr 1% --artifact model.skops
    """
    files = given({"json": json, "junit": junit, "markdown": markdown})
    folder = out or _folder_of(report)
    record = record_files(folder)
    withdraw_verdicts(files, record)
    out = out or (folder if _takes_record(folder) else None)
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    try:
        from privguard.api.gate import gate

        verdict = gate(report, policy=policy, artifact=artifact, out=out, **given(limits))
    except Exception as error:
        cause = str(error) if isinstance(error, InputError) else f"the gate crashed with {type(error).__name__}."
        cause = without_folders(cause, filter(None, [report, policy, artifact]))
        write_verdict(Verdict.not_reached(shareable(report), cause), files)
        raise
    write_verdict(verdict, files)
    if out is None:  # what is left of an earlier record
        write_verdict(verdict, {name: file for name, file in record.items() if holds_verdict(file, name)})
    if out and format == "text":
        echo(printable(f"The record is {out / RECORD_FILES['html']}"))
    echo(FORMATS[format](verdict))
    return verdict.exit_code


def _folder_of(report: Path) -> Path:
    return report.parent if report.name in ("report.json", "report.html") else report


def _takes_record(folder: Path) -> bool:
    is_free = (folder / "report.json").is_file() and record_files(folder).keys() == RECORD_FILES.keys()
    return is_free and os.access(folder, os.W_OK)


class GateCommand(Command):
    """A mistyped flag ends the run before `gate` is called, and must not leave an earlier pass standing either."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except Exit:  # after --help
            raise
        except Exception:
            lenient = self.context_class(self, resilient_parsing=True, ignore_unknown_options=True)
            super().parse_args(lenient, args)
            files = {name: Path(file) for name, file in lenient.params.items() if name in FORMATS and file}
            place = lenient.params.get("out") or lenient.params.get("report")
            withdraw_verdicts(files, record_files(_folder_of(Path(place))) if place else {})
            raise
