"""`gate`: may this release go out?"""

from typing import Unpack

from privguard.report.reading import AnyReport
from privguard.settings.keywords import PolicyKeywords
from privguard.verdict.check import Place, run_gate
from privguard.verdict.findings import Verdict


def gate(
    report: AnyReport | Place,
    *,
    policy: Place | None = None,
    artifact: Place | None = None,
    out: Place | None = None,
    **limits: Unpack[PolicyKeywords],
) -> Verdict:
    """Hold a report to your limits, and say whether its model may be released.

    Args:
        report: A report, or the path of its folder or of its report.json.
        policy: A TOML file of limits. A keyword wins over the file.
        artifact: The model file that you are about to release. A report that was made for another file is refused.
        out: A folder that gets verdict.html and verdict.json, and keeps the history of attempts. Nothing is written
            without it.
        **limits: The limits of `privguard gate --help`, with underscores for hyphens. None leaves a limit unset.
            The usual ones are `max_tpr`, the largest share of members that an attack may find; `max_epsilon`; and
            `min_utility`. In a report of several defenses, `defense` names the one to judge. `about` is a dict
            with the model's `name`, `owner`, `purpose` and `review_by`, for the record.

    Returns:
        A verdict that is true only on a pass. Its `outcome` is "pass", "fail" or "undecided", and printing it shows
        the reasons. Its `file` says which model file was checked, or why none was.

    Raises:
        InputError: There is no limit, or the report cannot be read or is for another file. A model that exceeds a
            limit raises nothing, so check the verdict.

    Example:
        >>> import privguard
        >>> verdict = privguard.gate("privguard-audit", max_tpr="10%", min_accuracy=0.7)
        >>> if not verdict:
        ...     print(verdict)
    """
    return run_gate(report, policy, dict(limits), artifact, out)
