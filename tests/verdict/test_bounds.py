from hypothesis import given
from hypothesis import strategies as st

from privguard.stats.estimate import Estimate
from privguard.verdict.bounds import Bound, more

SHARES = st.integers(1, 10).map(lambda tenths: tenths / 10)


@given(st.lists(SHARES, min_size=3, max_size=3).map(sorted), SHARES)
def test_a_limit_is_decided_only_by_a_whole_interval(ends, limit):
    low, value, high = ends
    estimate = Estimate(value=value, low=low, high=high)
    at_most = Bound(limit, more("records")).finding("TPR", estimate).outcome
    at_least = Bound(limit, more("records"), at_least=True).finding("accuracy", estimate).outcome
    assert (at_most == "pass", at_most == "fail") == (high <= limit, low > limit)
    assert (at_least == "pass", at_least == "fail") == (low >= limit, high < limit)
