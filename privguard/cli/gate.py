"""`privguard gate`"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import echo

from privguard.cli.flags import given, with_flags
from privguard.cli.verdict_files import JsonFile, JunitFile, MarkdownFile, VerdictCommand, reporting_errors
from privguard.errors import unknown
from privguard.paths import shareable
from privguard.report.text import printable
from privguard.settings.flag import Flag, Panel
from privguard.settings.policy import Policy, PolicyFile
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
    json: JsonFile = None,
    junit: JunitFile = None,
    markdown: MarkdownFile = None,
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
    with reporting_errors(files, shareable(report), [report, policy, artifact]):
        from privguard.api.gate import gate

        verdict = gate(report, policy=policy, artifact=artifact, out=out, **given(limits))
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


class GateCommand(VerdictCommand):
    def record_folder(self, params: Mapping[str, Any]) -> Path | None:
        place = params.get("out") or params.get("report")
        return _folder_of(Path(place)) if place else None
