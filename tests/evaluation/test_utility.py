import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

import privguard
from privguard import InputError

QUICK = {"models": 0, "attack": "loss", "progress": False}


@pytest.fixture(scope="module")
def rare(people):
    """One in six is high, and that class sorts first."""
    table = people(5000)
    table = table[(table["income"] == "low") | (table.index % 4 == 0)].reset_index(drop=True)
    return table[:1500], table[1500:]


@pytest.fixture(scope="module")
def model(rare):
    inner = FixedThresholdClassifier(LogisticRegression(), threshold=0.2, pos_label="high")
    return inner.fit(rare[0][["age", "hours"]], rare[0]["income"])


def test_an_audit_reports_what_scikit_learn_computes_overall_and_by_group(rare, model):
    attacks = ["lira", "rmia", "joint"]
    report = privguard.audit(model, *rare, label="income", by="job", models=4, attack=attacks, progress=False)
    point, test = report.point(), rare[1]
    assert (report.metric, report.positive_class, report.guessing) == ("roc_auc", "high", 0.5)
    groups = {group.name: group.utility for group in point.by_group}
    for utility, rows in ((point.utility, test), (groups["cook"], test[test["job"] == "cook"])):
        x, y = rows[["age", "hours"]], rows["income"] == "high"
        risk, decided = model.predict_proba(x)[:, 0], model.predict(x) == "high"
        assert utility["roc_auc"].value == pytest.approx(metrics.roc_auc_score(y, risk))
        assert utility["average_precision"].value == pytest.approx(metrics.average_precision_score(y, risk))
        assert utility["recall"].value == pytest.approx(metrics.recall_score(y, decided))
        assert utility["balanced_accuracy"].value == pytest.approx(metrics.balanced_accuracy_score(y, decided))
    auc = point.utility["roc_auc"]
    for limit, outcome in ((auc.low - 0.01, "pass"), (auc.value, "undecided"), (auc.high + 0.01, "fail")):
        findings = {found.name: found for found in privguard.gate(report, min_utility=limit).findings}
        assert findings["ROC AUC"].figure.limit == limit
        assert findings["ROC AUC"].outcome == outcome


def test_any_scorer_can_be_the_headline(rare, model):
    report = privguard.audit(model, *rare, label="income", metric="Matthews-corrcoef", **QUICK)
    expected = metrics.matthews_corrcoef(rare[1]["income"], model.predict(rare[1][["age", "hours"]]))
    assert report.utility(report.point()).value == pytest.approx(expected)


@pytest.mark.parametrize(("metric", "cause"), [("roc_auk", "roc_auc"), ("calibration_error", "must rise")])
def test_a_metric_that_cannot_lead_is_refused(rare, model, metric, cause):
    with pytest.raises(InputError, match=cause):
        privguard.audit(model, *rare, label="income", metric=metric, **QUICK)


def test_the_default_mlp_stops_before_it_learns_a_noisy_table_by_heart():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 60))
    y = (x[:, 0] + 1.5 * rng.logistic(size=3000) > 2.2).astype(int)
    options = {"models": 4, "attack": "loss", "defense": "none", "progress": False}
    default, long = (privguard.compare(x, y, **options, **more).point("none") for more in ({}, {"epochs": 100}))
    assert default.recipe["epochs"] < 30
    assert default.accuracy.value > long.accuracy.high
