"""The task against scikit-learn and torch, and its labels as they are read. Nothing here trains a model."""

import inspect

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, logit
from sklearn import metrics
from torch.nn import functional

from privguard.data import load_dataset, load_split
from privguard.errors import InputError
from privguard.stats.jackknife import Jackknife
from privguard.tasks import Task
from privguard.tasks.metrics import Outcomes
from privguard.tasks.multilabel import Multilabel
from privguard.training.recipe import NetworkRecipe

RNG = np.random.default_rng(0)
TASK = Multilabel(("flu", "gout", "acne"))
SCORES = RNG.normal(0, 2, (600, 3)) + np.array([1, -1, -3])
LABELS = (RNG.random((600, 3)) < expit(SCORES)).astype(np.int64)
TABLE = pd.DataFrame({"age": RNG.normal(size=600), **dict(zip(TASK.names, LABELS.T, strict=True))})


def test_a_task_has_at_most_eight_required_methods():
    assert inspect.isabstract(Task)
    assert len(Task.__abstractmethods__) <= 8


def test_the_signal_is_the_log_odds_of_all_the_labels_and_does_not_saturate():
    chance = np.where(LABELS, expit(SCORES), expit(-SCORES)).prod(axis=1)
    np.testing.assert_allclose(TASK.signal(SCORES, LABELS), logit(chance))
    sure = np.array([[50.0, 50, 50], [60, 60, 60]])
    np.testing.assert_allclose(TASK.signal(sure, np.ones((2, 3), int)), [50 - np.log(3), 60 - np.log(3)])


def test_exact_zeros_and_ones_give_finite_scores_in_their_order():
    scores = TASK.scores(np.array([[0, 0.02, 0.5], [0.98, 1, 0.5]]), "probabilities")
    assert np.isfinite(scores).all()
    assert scores[0, 0] < scores[0, 1] < scores[0, 2] == 0 < scores[1, 0] < scores[1, 1]


def test_the_metrics_are_scikit_learns():
    answers, decisions = TASK.answers(SCORES), TASK.decide(SCORES)
    outcomes = Outcomes(LABELS, answers, decisions, Jackknife.of(np.arange(600)))
    expected = {
        "accuracy": metrics.accuracy_score(LABELS, decisions),
        "roc_auc": metrics.roc_auc_score(LABELS, answers),
        "average_precision": metrics.average_precision_score(LABELS, answers),
        "f1_macro": metrics.f1_score(LABELS, decisions, average="macro"),
    }
    assert {name: metric(outcomes)[0] for name, metric in TASK.metrics.items()} == pytest.approx(expected)


def test_the_loss_has_torchs_gradient():
    scores, labels = torch.tensor(SCORES, requires_grad=True), torch.tensor(LABELS)
    functional.binary_cross_entropy_with_logits(scores, labels.double()).backward()
    ours = TASK.loss(NetworkRecipe(size=600), torch.device("cpu")).gradient(scores.detach(), labels, 1, 1)
    torch.testing.assert_close(ours / 600, scores.grad)


def test_a_record_pulls_on_private_trees_by_at_most_one():
    pulls, _ = TASK.newton_terms(-50.0 * (2 * LABELS - 1), LABELS)
    np.testing.assert_allclose(np.linalg.norm(pulls, axis=1), 1)


def test_a_record_is_grouped_by_its_rarest_label():
    strata = TASK.strata(np.array([[1, 1, 0], [1, 0, 0], [1, 1, 1], [0, 0, 0]]))
    assert [strata.names[code] for code in strata.codes] == ["gout", "flu", "acne", "(none)"]


def test_labels_in_another_order_than_the_outputs_are_a_fault_that_names_the_order():
    assert TASK.fault(SCORES, TASK.decide(SCORES), LABELS) is None
    assert "acne, flu, gout" in TASK.fault(SCORES[:, [2, 0, 1]], TASK.decide(SCORES), LABELS)
    for seed in range(20):
        noise = np.random.default_rng(seed).normal(size=SCORES.shape)
        assert TASK.fault(noise, TASK.decide(noise), LABELS) is None


def test_a_rare_label_does_not_hide_the_order_of_the_others_and_all_are_named():
    names = tuple("abcdefghij")
    for seed in range(10):
        rng = np.random.default_rng(seed)
        labels = rng.integers(2, size=(1000, 10))
        labels[:, 8:] = np.eye(1000, 2)
        scores = (0.5 * labels + rng.normal(size=labels.shape))[:, [1, 0, *range(2, 10)]]
        assert Multilabel(names).fault(scores, labels, labels).endswith("b, a, c, d, e, f, g, h, i, j")


def test_every_spelling_of_the_labels_reads_alike(tmp_path):
    spelled = TABLE.assign(flu=TABLE.flu.map({1: "Yes", 0: " no"}), gout=TABLE.gout.astype(bool), acne=TABLE.acne * 1.0)
    spelled.to_csv(tmp_path / "spelled.csv", index=False, sep=";")
    for dataset in (
        load_dataset(tmp_path / "spelled.csv", label=["FLU", "gout", 4]),
        load_dataset(spelled[["age"]], spelled[list(TASK.names)]),
    ):
        assert (dataset.task, dataset.classes, list(dataset.features)) == ("multilabel", TASK.names, ["age"])
        np.testing.assert_array_equal(dataset.labels, LABELS)


def test_the_non_members_labels_are_matched_by_name():
    dataset, _ = load_split(TABLE, TABLE[["acne", "age", "gout", "flu"]], label=list(TASK.names))
    np.testing.assert_array_equal(dataset.labels, np.vstack([LABELS, LABELS]))


def test_one_hot_rows_are_classes_unless_they_are_said_to_be_labels():
    x, y = SCORES, np.eye(3)[SCORES.argmax(axis=1)]
    assert load_dataset(x, y).task == "classification"
    assert load_dataset(x, y, task="multilabel").task == "multilabel"
    assert load_dataset(TABLE.assign(gout=1 - TABLE.flu), label=["flu", "gout"]).task == "multilabel"


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (TABLE.assign(gout=TABLE.gout.map({0: "mild", 1: "bad"})), {}, "'gout' holds (mild, bad|bad, mild)"),
        (TABLE.assign(gout=TABLE.gout.where(TABLE.gout == 1)), {}, "empty cell means no"),
        (TABLE, {"task": "regression"}, "one number for each record"),
        (TABLE, {"label": "flu", "task": "multilabel"}, "Repeat --label"),
        (TABLE, {"task": "multi"}, "Did you mean 'multilabel'"),
        (TABLE, {"drop": "gout"}, "'gout' is the label"),
    ],
)
def test_labels_that_cannot_be_read_name_the_cause(table, options, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(table, **{"label": list(TASK.names)} | options)


def test_an_empty_cell_of_y_is_named_as_that():
    with pytest.raises(InputError, match="has empty cells"):
        load_dataset(SCORES, np.where(SCORES > 1, np.nan, LABELS))
