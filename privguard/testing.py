"""For a test suite that guards a release."""

from typing import Unpack

from privguard.api.gate import Place, gate
from privguard.report.reading import AnyReport
from privguard.settings.keywords import PolicyKeywords


def assert_private(
    report: AnyReport | Place,
    *,
    policy: Place | None = None,
    artifact: Place | None = None,
    out: Place | None = None,
    **limits: Unpack[PolicyKeywords],
) -> None:
    """Fail a test unless the gate passes the report.

    Args:
        report: A report, or the path of its folder or of its report.json.
        policy: A TOML file of limits. A keyword wins over the file.
        artifact: The model file that you are about to release. A report that was made for another file is refused.
        out: A folder that gets verdict.html and verdict.json. Nothing is written without it.
        **limits: The limits that `privguard.gate` takes, such as `max_tpr="10%"`.

    Raises:
        AssertionError: The gate fails the model, or cannot decide. The message gives its reasons.
        InputError: There is no limit, or the report cannot be read or is for another file.

    Example:
        >>> from privguard.testing import assert_private
        >>> assert_private("privguard-report", defense="dp-sgd:epsilon=1", max_tpr="10%")
    """
    __tracebackhide__ = True  # pytest then points at the caller
    verdict = gate(report, policy=policy, artifact=artifact, out=out, **limits)
    if not verdict.passed:
        raise AssertionError(f"\n{verdict}")
