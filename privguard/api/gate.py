"""`gate`: may this release go out?"""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from privguard.report.reading import read_report, report_file
from privguard.report.schema import Report
from privguard.verdict.artifact import UNFINISHED, check_artifact
from privguard.verdict.limits import judge
from privguard.verdict.policy import Finding, Policy, Verdict

Place = str | PathLike[str]


def gate(
    report: Report | Place, *, policy: Place | None = None, artifact: Place | None = None, **limits: Any
) -> Verdict:
    """Hold a report, or the one in a folder, to limits such as `max_tpr="10%"` or to a `policy` file.

    `artifact` is the model file being released; a report made for another file is refused.
    """
    rules, released = Policy.gather(policy, limits), None if artifact is None else Path(artifact)
    if isinstance(report, Report):
        check_artifact(report, released)
        return judge(report, rules)
    folder, stored = report_file(report).parent, read_report(report)
    check_artifact(stored, released)
    verdict = judge(stored, rules)
    if (folder / UNFINISHED).exists():
        stale = Finding("report", "undecided", "a later run into this folder did not finish. Run it again.")
        return replace(verdict, findings=(*verdict.findings, stale))
    return verdict
