"""Several labels for each record, from the data to the gate."""

import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.multioutput import MultiOutputClassifier
from torch import nn

import privguard
from privguard.errors import InputError

NAMES = ["flu", "gout", "acne"]
FLAGS = [word for name in NAMES for word in ("--label", name)]
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.integers(5, size=(3000, 8)), columns=list("abcdefgh"))
Y = pd.DataFrame(X.to_numpy()[:, :3] - [2, 2, 3] + RNG.logistic(size=(3000, 3)) > 0, columns=NAMES).astype(int)
MEMBERS, NON_MEMBERS = X.join(Y)[:1500], X.join(Y)[1500:]
QUICK = {"models": 4, "progress": False}


def forest(labels):
    return RandomForestClassifier(10, min_samples_leaf=3, random_state=0).fit(X[:1500], Y[:1500][labels])


def test_a_forest_leaks_more_on_three_labels_than_on_one_and_fails_the_gate(run):
    MEMBERS.to_csv("train.csv", index=False)
    NON_MEMBERS.to_csv("test.csv", index=False)
    model = forest(NAMES)
    skops.io.dump(model, "model.skops")
    sides = ["--members", "train.csv", "--non-members", "test.csv"]
    assert (
        run("audit", "model.skops", *sides, *FLAGS, "--models", 4, "--attack", "lira", "--attack", "split-points")[0]
        == 0
    )
    three = privguard.read_report("privguard-audit")
    one = privguard.audit(forest("flu"), MEMBERS, NON_MEMBERS, label="flu", drop=NAMES[1:], attack="lira", **QUICK)
    assert three.point().typical.auc.low > one.point().typical.auc.high
    assert all(check.passed for check in three.checks)
    answers = np.column_stack([chances[:, 1] for chances in model.predict_proba(X[1500:])])
    assert three.point().utility["roc_auc"].value == pytest.approx(roc_auc_score(Y[1500:], answers))
    assert run("gate", "privguard-audit", "--max-auc", "0.6")[0] == 1


@pytest.mark.parametrize("defense", ["dp-sgd:epsilon=2", "dp-trees:epsilon=2"])
def test_a_private_bundle_passes_and_predicts_every_label(defense, tmp_path):
    options = {"defense": defense, "holdout": 0.5, "max_tpr": "10%", "out": tmp_path}
    untied = X + np.random.default_rng(1).random(X.shape)  # a guarantee covers chance twins only together
    assert privguard.train(untied.join(Y), label=NAMES, **options, progress=False).verdict.passed
    bundle = privguard.load(tmp_path)
    assert bundle.classes.tolist() == NAMES
    assert roc_auc_score(Y, bundle.predict_proba(untied)) > 0.7
    np.testing.assert_array_equal(bundle.predict(untied), bundle.predict_proba(untied) > 0.5)


def test_canaries_are_found_until_dp_sgd_hides_them_and_what_does_not_apply_says_so():
    x, y = RNG.normal(size=(800, 30)).astype(np.float32), Y.to_numpy()[:800]
    report = privguard.compare(x, y, defense="dp-sgd:epsilon=1", epochs=30, lr=0.01, **QUICK)
    assert report.point("none").canaries.auc.low > 0.9
    assert report.point("dp-sgd:epsilon=1").canaries.auc.value < 0.65
    assert report.skipped["shadow"] == "it does not apply to multilabel"
    for defense in ("output-noise", "label-smoothing", "top-k"):
        with pytest.raises(InputError, match=f"{defense} .*multilabel"):
            privguard.compare(x, y, defense=defense, **QUICK)


def test_labels_in_the_wrong_order_or_too_few_cannot_pass():
    model = MultiOutputClassifier(LogisticRegression()).fit(X[:1500], Y[:1500])
    limits = {"max_tpr": "50%", "fpr": "10%"}
    assert privguard.audit(model, MEMBERS, NON_MEMBERS, label=NAMES, models=6, progress=False, **limits).verdict.passed
    verdict = privguard.gate(privguard.audit(model, MEMBERS, NON_MEMBERS, label=NAMES[::-1], **QUICK), **limits)
    assert not verdict.passed
    assert "in this order: flu, gout, acne" in str(verdict)
    with pytest.raises(InputError, match="gives several labels"):
        privguard.audit(model, MEMBERS, NON_MEMBERS, label="flu", **QUICK)
    with pytest.raises(InputError, match="scores 3 labels, and the data has 2"):
        privguard.audit(model, MEMBERS, NON_MEMBERS, label=NAMES[:2], **QUICK)


def test_a_module_with_a_sigmoid_reads_as_the_same_one_without():
    x, y = torch.tensor(RNG.normal(size=(600, 20)), dtype=torch.float32), torch.tensor(Y.to_numpy()[:600])
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 3))
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(module(x[:300]), y[:300].float()).backward()
        optimizer.step()
    recipe = {"epochs": 60, "batch_size": 300, "lr": 0.01, "attack": "lira"}
    logits, chances = (
        privguard.audit(model, (x[:300], y[:300]), (x[300:], y[300:]), **recipe, **QUICK).point().typical.auc.value
        for model in (module, nn.Sequential(*module, nn.Sigmoid()))
    )
    assert logits > 0.75
    assert chances == pytest.approx(logits, abs=0.01)
