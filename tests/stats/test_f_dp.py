import numpy as np
import pytest
from scipy.spatial import ConvexHull
from scipy.special import ndtr, ndtri

from privguard.stats import f_dp
from privguard.training.dp.accountant import gaussian_mu


def plain_test(canaries, guesses, right, mu, significance):
    hits, misses = significance * right / canaries, significance * (guesses - right) / canaries
    for count in range(right - 1, -1, -1):
        raised = max(misses, ndtr(ndtri(hits) - mu))
        hits, misses = min(1, hits + count * (raised - misses) / (guesses - count)), raised
    return hits + misses > guesses / canaries


@pytest.mark.parametrize("counts", [(1000, 100, 75), (1000, 100, 100), (5000, 1000, 900), (5000, 50, 25)])
def test_stopping_early_changes_no_answer(counts):
    mus = np.geomspace(0.02, 6, 40)
    found = f_dp.refutes(*counts, lambda tpr: ndtr(ndtri(tpr) - mus), 0.05)
    assert found.tolist() == [plain_test(*counts, mu, 0.05) for mu in mus]


@pytest.mark.parametrize(("shift", "published"), [(1, 2.1647), (2, 4.7218), (4, 9.1338)])
def test_the_values_of_jax_privacy(shift, published):
    """Guesses of "member" alone, at each threshold on the ROC curve's frontier, which share the significance."""
    outside = ndtri((np.arange(10_000) + 0.5) / 10_000)
    ranked = np.argsort(-np.r_[outside, outside + shift]) >= 10_000
    curve = np.column_stack([np.r_[0, np.cumsum(~ranked)], np.r_[0, np.cumsum(ranked)]])
    frontier = curve[np.sort(ConvexHull(curve).vertices)]
    promising = [(wrong, right) for wrong, right in frontier if right > 100 and wrong < 150][::2]
    each = 0.05 / len(frontier)
    shown = max(f_dp.refuted_epsilon(20_000, wrong + right, right, 1e-6, each) for wrong, right in promising)
    assert shown == pytest.approx(published, rel=0.03)


def test_a_gaussian_mechanism_is_rarely_refuted_and_shows_much_of_its_epsilon():
    rng, mu = np.random.default_rng(0), gaussian_mu(8, 1e-5)
    for _ in range(10):
        member = rng.random(4800) < 0.5
        scores = mu * member + rng.normal(size=4800)
        assert 3 < f_dp.shown_epsilon(scores, member, 1e-5, 0.05) < 8
        assert not f_dp.refutes_curve(scores, member, lambda tpr: ndtr(ndtri(tpr) - mu), 0.05)
        assert f_dp.refutes_curve(scores, member, lambda tpr: ndtr(ndtri(tpr) - mu / 3), 0.05)
    assert f_dp.shown_epsilon(rng.normal(size=4800), member, 1e-5, 0.05) == 0
