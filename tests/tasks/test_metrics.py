import numpy as np
import pytest

from privguard.stats.jackknife import Jackknife
from privguard.tasks import Classification, metrics
from privguard.tasks.logits import log_probabilities, softmax


def outcomes(classes, rows=600, sharpness=1.0):
    """Probabilities in tenths, so that many are tied."""
    rng = np.random.default_rng(classes)
    true = softmax(2 * rng.normal(size=(rows, classes)))
    labels = (rng.random((rows, 1)) > true.cumsum(axis=1)).sum(axis=1)
    answers = softmax(sharpness * np.log(true.round(1) + 0.01))
    return metrics.Outcomes(labels, answers, answers.argmax(axis=1), Jackknife.of(np.arange(rows)))


@pytest.mark.parametrize("name", sorted({*metrics.FOR_CLASSES, *metrics.FOR_TWO_CLASSES} - {"calibration_error"}))
def test_each_replicate_is_scikit_learns_score(name):
    served = outcomes(2)
    ours = (metrics.FOR_CLASSES | metrics.FOR_TWO_CLASSES)[name](served)
    assert np.allclose(ours, metrics.by_scorer(name)(served))


@pytest.mark.parametrize(
    ("name", "scorer"),
    [("roc_auc", "roc_auc_ovr"), *((name, name) for name in ("average_precision", "balanced_accuracy", "f1_macro"))],
)
def test_many_classes_are_averaged_as_scikit_learn_does(name, scorer):
    served = outcomes(4)
    assert np.allclose(metrics.FOR_CLASSES[name](served), metrics.by_scorer(scorer)(served))


@pytest.mark.parametrize("name", metrics.FOR_NUMBERS)
def test_regression_matches_scikit_learn(name):
    labels, noise = np.random.default_rng(0).normal(1e6, 3, size=(2, 400))
    served = metrics.Outcomes(labels, np.zeros((400, 1)), (labels + noise) / 2, Jackknife.of(np.arange(400)))
    assert np.allclose(metrics.FOR_NUMBERS[name](served), metrics.by_scorer(name)(served))


def test_calibration_error_is_the_gap_between_stated_and_true_rates():
    labels = (np.random.default_rng(0).random(40_000) < 0.116).astype(int)

    def error(stated):
        answers = np.tile([1 - stated, stated], (len(labels), 1))
        served = metrics.Outcomes(labels, answers, 0 * labels, Jackknife.of(np.arange(len(labels))))
        return np.sqrt(max(metrics.FOR_CLASSES["calibration_error"](served)[0], 0))

    assert error(0.05) == pytest.approx(0.066, abs=0.004)
    assert error(0.116) < 0.004


def test_a_forests_zeros_come_back_as_they_were():
    votes = np.random.default_rng(0).multinomial(100, np.full(60, 1 / 60), size=50) / 100
    task = Classification(tuple(map(str, range(60))))
    assert np.allclose(task.answers(log_probabilities(votes), "probabilities"), votes)
