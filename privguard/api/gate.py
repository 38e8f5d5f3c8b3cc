"""`gate`: may this release go out?"""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from privguard.report.reading import AnyReport, load_report, report_file
from privguard.report.schema import Report
from privguard.settings.policy import Policy
from privguard.verdict.artifact import UNFINISHED, check_artifact
from privguard.verdict.findings import Finding, Verdict
from privguard.verdict.gate import judge

Place = str | PathLike[str]


def gate(
    report: AnyReport | Place, *, policy: Place | None = None, artifact: Place | None = None, **limits: Any
) -> Verdict:
    """Hold a report, or the one in a folder, to limits such as `max_tpr="10%"` or to a `policy` file.

    `artifact` is the model file being released; a report made for another file is refused. The verdict's `file`
    says which file was checked, or why none was.
    """
    rules = Policy.gather(policy, limits)
    unfinished = False
    if not isinstance(report, Report):
        unfinished = (report_file(report).parent / UNFINISHED).exists()
        report = load_report(report)
    file = check_artifact(report, None if artifact is None else Path(artifact))
    verdict = replace(judge(report, rules), file=file)
    if unfinished:
        stale = Finding("report", "undecided", "a later run into this folder did not finish. Run it again.")
        return replace(verdict, findings=(*verdict.findings, stale))
    return verdict
