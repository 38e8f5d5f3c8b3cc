import numpy as np
from scipy import sparse
from scipy.stats import multivariate_normal

from privguard.inspection.equations.coins import Cavity, solve
from privguard.inspection.equations.misfit import misfits, sketch
from privguard.inspection.equations.systems import Equations, SparseTerms
from privguard.stats.roc import Roc


def planted(equations, records=400, share=0.8, noise=0.0):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(equations, records)) / np.sqrt(records)
    member = rng.random(records) < share
    sums = matrix @ member + rng.normal(0, noise, equations)
    return Equations(SparseTerms(sparse.csr_array(matrix)), sums, "exact", 1e-9, share), matrix, member


def test_the_first_round_is_the_likelihood_ratio_with_the_other_coins_gaussian():
    equations, matrix, _ = planted(10, records=40)
    expected = []
    for record in range(40):
        others = np.delete(matrix, record, axis=1)
        rest = multivariate_normal(0.8 * others.sum(axis=1), 0.16 * others @ others.T)
        expected.append(rest.logpdf(equations.sums - matrix[:, record]) - rest.logpdf(equations.sums))
    np.testing.assert_allclose(solve(equations).gaussian, expected, atol=1e-4)


def test_later_rounds_find_more_and_never_collapse():
    for count in (120, 160, 220):
        equations, _, member = planted(count)
        solution = solve(equations)
        first, last = (Roc.of(scores, member).auc for scores in (solution.gaussian, solution.refined))
        assert last > first
    assert last > 0.999


def test_noise_that_the_file_should_not_have_is_measured_and_borne():
    equations, _, member = planted(800, noise=0.4)
    assert Roc.of(solve(equations).refined, member).auc > 0.95


def test_a_sketch_tells_whether_the_sums_are_those_of_the_members():
    equations, _, member = planted(100)
    sketches = sketch(equations, 320)[None]
    assert not misfits(sketches, member)
    assert misfits(sketches, member ^ (np.arange(400) < 20))


def test_a_round_is_not_thrown_away_for_one_coin_that_is_sure_and_wrong():
    member, prior = np.arange(1000) % 2, np.full(1000, 0.5)
    vague = Cavity(1.0 * member, np.full(1000, 1.0))
    sharp = Cavity(1e8 * np.r_[0.5, member[1:]], np.full(1000, 1e8))
    astray = Cavity(1e8 * np.linspace(0.1, 0.9, 1000), np.full(1000, 1e8))
    assert sharp.likelihood(prior) > vague.likelihood(prior) > astray.likelihood(prior)
