import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from benchmarks.dp_bugs import TREE_BUGS, with_tree_bug
from privguard.evaluation.claims import gradient_evidence
from privguard.models import ModelSpec
from privguard.models.learners.random_trees import NAME, TreesPredictor
from privguard.stats.f_dp import bounded_range
from privguard.tasks import Regression
from privguard.tasks.multilabel import Multilabel
from privguard.training.dp import trees
from privguard.training.dp.chosen_trees import Candidates, Scorer, stretched_terms
from privguard.training.dp.trees import Releases, noisy_histogram
from tests.training.dp.test_trees import RNG, grown, recipe_for
from tests.training.helpers import classes, one_step

TASKS = [classes(2), classes(4), Regression(0, 1), Multilabel(("a", "b", "c"))]


def labels_for(task, count, rng):
    if isinstance(task, Regression):
        return 5 * rng.standard_cauchy(count)
    return rng.integers(2, size=(count, 3)) if isinstance(task, Multilabel) else rng.integers(task.outputs, size=count)


def made_up(task, seed):
    rng = RNG(seed)
    inputs = (rng.standard_cauchy((40, 3)) * (rng.random((40, 3)) < 0.7)).astype(np.float32)
    margins = rng.normal(0, 10 ** rng.uniform(-1, 2), (40, task.free_scores))
    pulls = stretched_terms(task, margins, labels_for(task, 40, rng)).pulls
    candidates = Candidates.of(noisy_histogram(inputs, 0, rng), 0, 0.03)
    return inputs, pulls, rng.integers(4, size=40), candidates, candidates.drawn(7, rng)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("seed", range(4))
def test_one_record_moves_each_score_by_at_most_one(task, seed):
    inputs, pulls, nodes, candidates, drawn = made_up(task, seed)

    def scores(kept):
        scorer = Scorer(inputs[kept], candidates)
        return np.r_[scorer.of_level(pulls[kept], nodes[kept], 4), scorer.of_columns(pulls[kept], drawn, 0.3)]

    moves = [np.abs(scores(np.arange(40) != row) - scores(slice(None))).max() for row in range(40)]
    assert 0.5 < max(moves) <= 1 + 1e-9


@pytest.mark.parametrize("task", TASKS[:2])
def test_a_score_is_the_sum_of_the_lengths_of_its_leaves(task):
    inputs, pulls, nodes, candidates, drawn = made_up(task, 0)
    above = inputs[:, candidates.columns] > candidates.thresholds

    def lengths(leaves):
        return sum(np.linalg.norm(pulls[leaves == leaf].sum(axis=0)) for leaf in set(leaves))

    scorer = Scorer(inputs, candidates)
    assert scorer.of_level(pulls, nodes, 4) == pytest.approx([lengths(2 * nodes + side) for side in above.T])
    assert scorer.of_columns(pulls, drawn, 0) == pytest.approx([lengths(above[:, own].sum(axis=1)) for own in drawn])


@pytest.mark.parametrize("task", TASKS)
def test_the_longest_pull_is_that_of_the_worst_label(task):
    rng = RNG(0)
    scores = task.from_margins(rng.normal(0, 2, (5, task.free_scores)))
    pulls = [task.newton_terms(scores, labels_for(task, 5, rng))[0] for _ in range(200)]
    assert task.longest_pull(scores) == pytest.approx(np.linalg.norm(pulls, axis=2).max(axis=0))


@pytest.mark.parametrize("mu", [0.02, 0.5, 3])
def test_no_choice_between_two_splits_beats_the_gaussian_curve_and_one_meets_it(mu):
    fpr = expit(np.linspace(-12, 12, 48_001))
    tpr = expit(logit(fpr) + bounded_range(mu))
    assert np.max(norm.ppf(tpr) - norm.ppf(fpr)) == pytest.approx(mu, rel=1e-5)


def test_splits_are_drawn_as_the_exponential_mechanism_says():
    scores, chances = np.array([0, 1, 3, 4.0]), np.array([5, 1, 1, 0.2])
    chosen = Releases(one_step(noise=4).privacy, RNG(0)).choice(np.tile(scores, (100_000, 1)), chances, 4)
    epsilon = 2 * logit(norm.cdf(0.25))
    assert np.bincount(chosen) / len(chosen) == pytest.approx(
        softmax(np.log(chances) + epsilon * scores / 2), abs=0.005
    )


@pytest.mark.parametrize(
    ("size", "bug"), [*((20_000, bug) for bug in TREE_BUGS), (500, "none"), (500, "a third of the noise in the leaves")]
)
def test_canaries_refute_the_claim_exactly_when_a_bug_is_planted(size, bug):
    learner, recipe = ModelSpec.of(NAME).learner((2,), 2), recipe_for("dp-trees:tpr=10%:trees=16", size)
    with with_tree_bug(bug):
        assert gradient_evidence(learner, None, recipe, 0, released=True).refutes == (bug != "none")


def test_chosen_splits_find_narrow_ranges_among_many_columns():
    rng = RNG(0)
    x = rng.normal(size=(9000, 12)).astype(np.float32)
    y = (rng.random(9000) < expit(3 * np.sin(9 * x[:, 0]) - 2)).astype(int)
    recipe = recipe_for("dp-trees:tpr=10%", 8000)
    risk = expit(grown(x[:8000], y[:8000], classes(2), recipe).margins(x[8000:])[:, 0])
    assert roc_auc_score(y[8000:], risk) > 0.8
    assert risk.mean() == pytest.approx(y[8000:].mean(), rel=0.15)


@pytest.mark.parametrize("task", TASKS[:3])
@pytest.mark.parametrize("size", [100, 20_000])
def test_the_joint_attacks_equations_hold_for_the_members_but_for_the_noise(task, size, monkeypatch):
    leaf_sums, rng = trees.released, RNG(0)
    monkeypatch.setattr(trees, "released", lambda *given: leaf_sums(*given[:3], 0, *given[4:]))
    x, y = rng.normal(size=(300, 3)).astype(np.float32), labels_for(task, 300, rng)
    member = np.arange(300) < 150
    model = grown(x[member], y[member], task, recipe_for("dp-trees:epsilon=8:trees=16", size))
    [equations] = TreesPredictor(model, task).sums(x, y, 150).parts
    assert equations.terms.apply(member[:, None] - 0.5)[:, 0] == pytest.approx(equations.sums, abs=1e-6)
