import pytest

import privguard
from privguard.stats.estimate import Estimate
from tests.builders import audit_report, objections, point


def test_a_limit_on_a_negated_error_must_be_negative():
    report = audit_report(point(utility={"neg_brier_score": Estimate(value=-0.2, low=-0.21, high=-0.19)}))
    with pytest.raises(privguard.InputError, match="--min-utility -X"):
        privguard.gate(report, metric="neg_brier_score", min_utility=0.25)
    assert privguard.gate(report, metric="neg_brier_score", min_utility=-0.25)
    stricter = privguard.gate(report, metric="neg_brier_score", min_utility=-0.15)
    assert objections(stricter) == {"negated Brier score": "fail"}
