import numpy as np
import pytest
from scipy import stats

from privguard.stats.updates import Updates
from privguard.updates.split import draw


def test_disjoint_updates_get_the_t_interval():
    errors = np.random.default_rng(0).gamma(4, size=400)
    estimate = Updates(np.arange(800).reshape(400, 2)).mean(errors)
    assert (estimate.low, estimate.high) == pytest.approx(stats.ttest_1samp(errors, 0).confidence_interval(), 1e-3)


@pytest.mark.parametrize("size, pool", [(1, 100), (10, 200), (50, 200)])
def test_intervals_cover_when_updates_share_records(size, pool):
    """The worst case: an update's error is the mean of its records' own errors."""
    rng, records, covered, naive = np.random.default_rng(size), np.arange(pool), 0, 0
    for _ in range(150):
        rows = draw(records, records, 300, size, rng).rows
        errors = rng.normal(5, 1, pool)[rows].mean(axis=1)
        estimate = Updates(rows).mean(errors)
        covered += estimate.low <= 5 <= estimate.high
        naive += abs(errors.mean() - 5) <= 1.96 * stats.sem(errors)
    assert covered >= 135
    assert naive < 125


def test_gain_is_the_share_of_error_removed_from_the_strongest_baseline():
    updates, strong = Updates(np.arange(500)[:, None]), np.random.default_rng(0).gamma(4, size=500)
    gain = updates.least_gain(0.8 * strong, [3 * strong, strong])
    assert gain.value == pytest.approx(0.2)
    assert 0.19 < gain.low < gain.high < 0.21
    assert updates.difference(0.8 * strong, strong).value == pytest.approx(0.2 * strong.mean())


def test_ties_and_rounding_are_no_finding_and_a_perfect_baseline_gives_no_gain():
    updates, errors = Updates(np.arange(500)[:, None]), np.random.default_rng(0).gamma(4, size=500)
    assert updates.gain(errors * (1 - 1e-7), errors).low < 0
    wrong = (np.arange(500) % 10 > 0).astype(float)
    assert updates.gain(wrong, wrong).high > 0.005
    assert updates.gain(0 * wrong, wrong).low < 0.995
    assert updates.least_gain(errors, [errors, 0 * errors]) is None
