"""`gate`: may this release go out?"""

from typing import Any

from privguard.report.reading import AnyReport
from privguard.verdict.check import Place, run_gate
from privguard.verdict.findings import Verdict


def gate(
    report: AnyReport | Place,
    *,
    policy: Place | None = None,
    artifact: Place | None = None,
    out: Place | None = None,
    **limits: Any,
) -> Verdict:
    """Hold a report, or the one in a folder, to limits such as `max_tpr="10%"` or to a `policy` file.

    `artifact` is the model file being released; a report made for another file is refused. The verdict's `file`
    says which file was checked, or why none was. With `out=`, verdict.html and verdict.json are written there.
    """
    return run_gate(report, policy, limits, artifact, out)
