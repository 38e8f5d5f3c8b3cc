import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.stats import norm
from sklearn.metrics import r2_score, roc_auc_score

import privguard
from privguard.data.encoding.encoder import Encoder, Numeric
from privguard.defenses import parse_defenses
from privguard.errors import InputError
from privguard.tasks import Regression
from privguard.training.dp import chosen_trees, newton, trees
from privguard.training.dp.newton import NewtonSums, released
from privguard.training.recipe import TreesRecipe
from tests.training.helpers import classes, quiet

RNG = np.random.default_rng


def recipe_for(spec, size):
    return parse_defenses([spec])[0].change_recipe(TreesRecipe(size=size))


def grown(x, y, task, recipe):
    grow = chosen_trees.grow if recipe.trees.splits == "chosen" else trees.grow
    return grow(x, y, task, recipe.trees, trees.Releases(recipe.privacy, RNG(0)), quiet)


def as_released(sums):
    """In the units that get noise of one deviation."""
    return np.r_[sums.pulls.ravel(), newton.CURVATURE_WEIGHT * sums.curvatures.ravel()]


@pytest.mark.parametrize("seed", range(12))
def test_one_record_moves_each_release_by_at_most_one(seed):
    rng = RNG(seed)
    scale, width = 10 ** rng.uniform(-1, 4), rng.integers(1, 9)
    terms = NewtonSums(*scale * rng.standard_cauchy((2, 30, width)))
    terms.pulls[0, 0] = np.nan
    leaves = rng.integers(4, size=30)
    inputs = (scale * rng.standard_cauchy((30, width)) * (rng.random((30, width)) < 0.7)).astype(np.float32)
    for row in range(5):
        kept = np.arange(30) != row
        fewer = released(NewtonSums(*(part[kept] for part in terms)), leaves[kept], 4, 0, rng)
        assert np.linalg.norm(as_released(released(terms, leaves, 4, 0, rng)) - as_released(fewer)) <= 1 + 1e-9
        moved = trees.noisy_histogram(inputs, 0, rng) - trees.noisy_histogram(inputs[kept], 0, rng)
        assert np.linalg.norm(moved) == pytest.approx(1)


def test_the_noise_is_as_large_as_it_is_said_to_be():
    nothing = NewtonSums(*np.zeros((2, 0, 2)))
    assert as_released(released(nothing, np.zeros(0, int), 2000, 7, RNG(0))).std() == pytest.approx(7, rel=0.03)
    assert trees.noisy_histogram(np.zeros((0, 80), np.float32), 7, RNG(0)).std() == pytest.approx(7, rel=0.03)


@pytest.mark.parametrize("spec", ["epsilon=0.5", "epsilon=8", "epsilon=8:trees=17:depth=2"])
@pytest.mark.parametrize("size", [500, 20_000])
def test_what_training_releases_has_the_stated_epsilon_in_closed_form(spec, size, monkeypatch):
    """Gaussian mechanisms compose into one, whose curve is Balle and Wang's."""
    sigmas = []
    leaf_sums, histogram, bounded_range = trees.released, trees.noisy_histogram, trees.bounded_range
    monkeypatch.setattr(trees, "released", lambda *given: sigmas.append(given[3]) or leaf_sums(*given))
    monkeypatch.setattr(trees, "noisy_histogram", lambda *given: sigmas.append(given[1]) or histogram(*given))
    monkeypatch.setattr(trees, "bounded_range", lambda mu: sigmas.append(1 / mu) or bounded_range(mu))
    recipe = recipe_for(f"dp-trees:{spec}", size)
    x = RNG(0).normal(size=(50, 3)).astype(np.float32)
    grown(x, (x[:, 0] > 0).astype(int), classes(2), recipe)
    mu = np.sqrt(np.sum(1 / np.square(sigmas)) + recipe.privacy.encoder_mu**2)
    exact = brentq(lambda e: norm.cdf(mu / 2 - e / mu) - np.exp(e) * norm.cdf(-mu / 2 - e / mu) - 1e-5, 0, 50)
    assert exact <= recipe.privacy.epsilon <= min(exact + 0.002, recipe.privacy.budget)


@pytest.mark.parametrize("size", [500, 20_000])
def test_the_records_reach_the_trees_through_the_releases_alone(size, monkeypatch):
    monkeypatch.setattr(trees, "released", lambda terms, leaves, count, *_: NewtonSums(*np.ones((2, count, 1))))
    monkeypatch.setattr(trees, "noisy_histogram", lambda *_: RNG(0).random((4, len(trees.EDGES) + 1)) * 1e3)
    choice = trees.Releases.choice
    monkeypatch.setattr(trees.Releases, "choice", lambda self, scores, *rest: choice(self, 0 * scores, *rest))
    first, second = (
        grown(x, (x[:, 0] > 0).astype(int), classes(2), recipe_for("dp-trees:epsilon=1:trees=16", size))
        for x in (RNG(1).normal(size=(500, 3)), RNG(2).normal(size=(90, 3)) * 9)
    )
    assert first.has_chosen_splits == (size > 500)
    np.testing.assert_equal(vars(first), vars(second))


@pytest.mark.parametrize("splits", ["random", "chosen"])
@pytest.mark.parametrize("outputs", [1, 2, 4])
def test_it_learns_classes_and_numbers(outputs, splits):
    x = RNG(0).normal(size=(6000, 4)).astype(np.float32)
    signal = np.abs(x[:, 0]) + x[:, 1]
    task = classes(outputs) if outputs > 1 else Regression(100 + 20 * signal.mean(), 20 * signal.std())
    y = np.digitize(signal, np.quantile(signal, np.arange(1, outputs) / outputs)) if outputs > 1 else 100 + 20 * signal
    recipe = (
        recipe_for("dp-trees:epsilon=3", 5000)
        if splits == "chosen"
        else recipe_for("dp-trees:epsilon=3:trees=200", 500)
    )
    assert recipe.trees.splits == splits
    decisions = task.decide(task.from_margins(grown(x[:5000], y[:5000], task, recipe).margins(x[5000:])))
    assert (r2_score(y[5000:], decisions) if outputs == 1 else (decisions == y[5000:]).mean()) > 0.8


def test_attacks_find_the_members_of_trees_with_little_noise_and_stay_under_the_ceiling(people):
    specs = ["dp-trees:epsilon=1", "dp-trees:epsilon=5000:trees=150:depth=5"]
    options = {"model": "logistic", "epochs": 2, "models": 6, "attack": ["lira", "joint"], "progress": False}
    _, private, loose = privguard.compare(people(900), label="income", defense=specs, **options).points
    assert all(check.passed for check in private.checks)
    assert all(leak.tpr["0.1"].low < private.guarantee.ceiling["0.1"] for _, leak in private.views() if leak.tpr["0.1"])
    assert loose.file.auc.low > loose.typical.auc.high > 0.55


def test_a_bundle_of_trees_opens_and_is_never_seeded(people, tmp_path):
    options = {"label": "income", "model": "forest", "defense": "dp-trees:epsilon=8", "progress": False}
    first, second = (privguard.train(people(3000), out=tmp_path, **options) for _ in range(2))
    fresh = people(500, seed=1)
    answers = privguard.load(tmp_path).predict_proba(fresh)
    np.testing.assert_array_equal(answers, second.predict_proba(fresh))
    assert not np.allclose(answers, first.predict_proba(fresh))
    assert roc_auc_score(fresh.income == "high", answers[:, 0]) > 0.8
    assert second.manifest.privacy.epsilon <= 8
    with pytest.raises(InputError, match="for tables"):
        privguard.train("digits", defense="dp-trees:epsilon=8", progress=False)


def test_a_column_whose_scale_the_noise_hid_can_still_be_split():
    amounts = RNG(0).choice([0, 2000, 9000], 6000)
    inputs = Encoder(columns=[Numeric(name="gain")]).transform(pd.DataFrame({"gain": amounts}))
    chances = trees.shown_chances(trees.noisy_histogram(inputs, 5, RNG(1)), 5)[0]
    _, small, large = np.unique(inputs)
    assert chances[(small <= trees.EDGES) & (large > trees.EDGES)].sum() > 0.2 * chances.sum()
