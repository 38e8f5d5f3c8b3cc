import numpy as np

from privguard.stats.jackknife import Jackknife, jackknife_estimate


def test_intervals_cover_a_mean_although_a_units_records_agree():
    rng = np.random.default_rng(0)
    units = np.repeat(np.arange(200), 5)
    jackknife = Jackknife.of(units)
    estimates = [jackknife_estimate(jackknife.mean(rng.normal(size=200)[units])) for _ in range(400)]
    assert 0.92 < np.mean([estimate.low < 0 < estimate.high for estimate in estimates]) < 0.98


def test_each_replicate_is_the_mean_without_one_group():
    values = np.random.default_rng(0).normal(size=300)
    jackknife = Jackknife.of(np.arange(300))
    assert np.allclose(jackknife.mean(values), [values[counted].mean() for counted in jackknife.masks()])


def test_a_value_that_hangs_on_one_group_has_no_estimate():
    jackknife = Jackknife.of(np.arange(300))
    assert jackknife_estimate(jackknife.mean(np.ones(300), np.arange(300) == 7)) is None
