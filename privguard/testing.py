"""For a test suite that guards a release."""

from typing import Any

from privguard.api.gate import Place, gate
from privguard.report.reading import AnyReport


def assert_private(report: AnyReport | Place, **limits: Any) -> None:
    """Raise AssertionError unless the gate passes. It takes what `privguard.gate` takes."""
    __tracebackhide__ = True  # pytest then points at the caller
    verdict = gate(report, **limits)
    if not verdict.passed:
        raise AssertionError(f"\n{verdict}")
