import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from sklearn.metrics import brier_score_loss, roc_auc_score

from privguard.defenses import parse_defenses
from privguard.training import batches
from privguard.training.dp import calibration
from privguard.training.job import Corpus, Job
from tests.training.helpers import classes, learner_of, quiet

JOB = Job(np.arange(8000), 0)


def rare_event(count=2):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12_000, 6)).astype(np.float32)
    labels = (rng.random(len(x)) < expit(x[:, 0] + x[:, 1] - 2.8)) * (1 + (x[:, 2] > 0) * (count - 2))
    return Corpus(x, labels, classes(count), np.arange(0), torch.device("cpu"))


def private(corpus):
    learner = learner_of("mlp", (6,), corpus.task.outputs, 16)
    return learner, parse_defenses(["dp-sgd:epsilon=3"])[0].change_recipe(learner.recipe(8000, corpus))


@pytest.mark.parametrize("count", [2, 3])
def test_a_rare_class_gets_its_rate_and_keeps_its_ranking(count):
    corpus = rare_event(count)
    learner, recipe = private(corpus)
    bent, mended = (
        1 - softmax(learner.fit_together(corpus, one, [JOB], quiet)[0].scores(corpus.features[8000:]), axis=1)[:, 0]
        for one in (recipe.but(calibrated_classes=0), recipe)
    )
    truth = corpus.labels[8000:] > 0
    assert bent.mean() < 0.7 * truth.mean()
    assert mended.mean() == pytest.approx(truth.mean(), rel=0.1)
    assert roc_auc_score(truth, mended) > roc_auc_score(truth, bent) - 0.005
    assert brier_score_loss(truth, mended) < brier_score_loss(truth, bent)


def test_it_takes_its_steps_out_of_the_plan_at_the_plans_rate_and_noise(monkeypatch):
    drawn, sigmas = [], []
    draw, table, sums = batches.poisson_batches, calibration.noisy_table, calibration.released
    for module in (batches, calibration):
        monkeypatch.setattr(module, "poisson_batches", lambda *given: drawn.append(given[1:3]) or draw(*given))
    monkeypatch.setattr(calibration, "noisy_table", lambda *given: sigmas.append(given[1]) or table(*given))
    monkeypatch.setattr(calibration, "released", lambda *given: sigmas.append(given[3]) or sums(*given))
    corpus = rare_event()
    learner, recipe = private(corpus)
    learner.fit_together(corpus, recipe, [JOB], quiet)
    assert sum(count for _, count in drawn) == recipe.privacy.steps
    assert {rate for rate, _ in drawn} == {recipe.privacy.sample_rate}
    assert sigmas == [recipe.privacy.noise_multiplier] * drawn[-1][1]


def test_one_record_moves_the_table_by_one():
    rng = np.random.default_rng(0)
    scores, labels = 50 * rng.standard_cauchy((20, 2)), rng.integers(2, size=20)
    scores[0] = np.nan
    whole = calibration.noisy_table((scores, labels), 0, rng)
    for row in range(20):
        fewer = calibration.noisy_table((np.delete(scores, row, 0), np.delete(labels, row)), 0, rng)
        assert np.linalg.norm(whole - fewer) == 1
