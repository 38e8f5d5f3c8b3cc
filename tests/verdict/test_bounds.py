import pytest
from hypothesis import given
from hypothesis import strategies as st

from privguard.stats.estimate import Estimate
from privguard.verdict.bounds import held_to
from privguard.verdict.findings import Limit
from privguard.verdict.remedies import More

SHARES = st.integers(1, 10).map(lambda tenths: tenths / 10)
GAIN = Limit("max_gain", "gain", attack="label")
ACCURACY = Limit("min_accuracy", "utility", metric="accuracy")


@given(st.lists(SHARES, min_size=3, max_size=3).map(sorted), SHARES)
def test_a_limit_is_decided_only_by_a_whole_interval(ends, limit):
    low, value, high = ends
    estimate = Estimate(value=value, low=low, high=high)
    at_most = held_to(estimate, limit, GAIN, More("records")).outcome
    at_least = held_to(estimate, limit, ACCURACY, More("records")).outcome
    assert (at_most == "pass", at_most == "fail") == (high <= limit, low > limit)
    assert (at_least == "pass", at_least == "fail") == (low >= limit, high < limit)


@pytest.mark.parametrize(("value", "is_futile"), [(0.08, False), (0.13, False), (0.099, True)])
def test_the_growth_that_is_asked_for_would_bring_the_interval_to_the_limit(value, is_futile):
    estimate = Estimate(value=value, low=value - 0.05, high=value + 0.05)
    (more,) = held_to(estimate, 0.1, GAIN, More("records")).remedies
    assert 0.05 / more.growth**0.5 == pytest.approx(abs(0.1 - value))
    assert more.is_futile == is_futile
