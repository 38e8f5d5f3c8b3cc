"""Models that look safe one record at a time, or through a user's mistake, must not pass."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import privguard

pytestmark = pytest.mark.trains

QUIET = {"progress": False}
JOINT = {"attack": ["lira", "rmia", "joint"], **QUIET}


@pytest.fixture(scope="module")
def wide():
    x, y = make_classification(1500, 150, n_informative=60, n_classes=6, class_sep=2, flip_y=0.02, random_state=0)
    return (
        LogisticRegression(C=0.0003, max_iter=500).fit(x[:1000], y[:1000]),
        (x[:1000], y[:1000]),
        (x[1000:], y[1000:]),
    )


def test_a_regularized_linear_model_fails_on_its_answers_alone(wide):
    report = privguard.audit(*wide, models=8, **JOINT)
    attacks = report.point().typical.attacks
    assert attacks["joint"].tpr["0.01"].value > 0.6 > 0.2 > attacks["lira"].tpr["0.01"].value
    assert privguard.gate(report, max_tpr="30%", max_exposed_tpr="100%", queries_only=True).outcome == "fail"


def test_a_linear_model_cannot_pass_without_the_joint_attack(wide):
    report = privguard.audit(*wide, models=8, attack=["lira", "rmia"], **QUIET)
    verdict = privguard.gate(report, max_auc=0.95, queries_only=True)
    assert verdict.outcome == "undecided" and "calls for joint, which did not run" in str(verdict)


def test_a_linear_model_that_the_joint_attack_cannot_work_on_does_not_pass(wide):
    model, members, others = wide
    weights = np.random.default_rng(0).exponential(size=1000)
    for fitted in (clone(model).fit(*members, sample_weight=weights), BaggingClassifier(model, 2).fit(*members)):
        report = privguard.audit(fitted, members, others, models=4, **JOINT)
        verdict = privguard.gate(report, max_auc=0.99, queries_only=True)
        assert verdict.outcome == "undecided" and "joint attack cannot test" in str(verdict)


def test_a_pipelines_components_fail_its_file_and_not_its_answers():
    x, y = make_classification(1500, 150, n_informative=5, class_sep=2, random_state=0)
    model = make_pipeline(PCA(10, svd_solver="full"), LogisticRegression()).fit(x[:1000], y[:1000])
    report = privguard.audit(model, (x[:1000], y[:1000]), (x[1000:], y[1000:]), models=4, **QUIET)
    assert report.point().file.tpr["0.01"].value > 0.9
    assert privguard.gate(report, max_auc=0.8).outcome == "fail"
    assert privguard.gate(report, max_auc=0.8, queries_only=True).passed


def test_a_file_that_no_attack_reads_passes_only_as_a_service():
    x, y = make_classification(1500, random_state=0)
    model = AdaBoostClassifier(n_estimators=3).fit(x[:1000], y[:1000])
    report = privguard.audit(model, (x[:1000], y[:1000]), (x[1000:], y[1000:]), models=4, **QUIET)
    assert "joint" in report.skipped and "joint" not in report.point().file.attacks
    assert "no attack can read" in str(privguard.gate(report, max_auc=0.7))
    assert privguard.gate(report, max_auc=0.7).outcome == "undecided"
    served = privguard.gate(report, max_auc=0.7, queries_only=True)
    assert served.passed and served.covers.startswith("answers only")


@pytest.mark.parametrize(
    "mistake", ["none", "trained on some non-members", "a list that is 60% right", "a step left out"]
)
def test_a_mistake_that_lowers_the_figure_leaves_the_references_and_cannot_pass(mistake):
    x, y = make_classification(4500, 10, n_informative=6, flip_y=0.15, random_state=0)
    trained = {
        "trained on some non-members": np.r_[:2300],
        "a list that is 60% right": np.r_[:1200, 3700:4500],
    }.get(mistake, np.r_[:2000])
    seen = x.copy()
    if mistake == "a step left out":
        seen[:, :2] = np.tanh(seen[:, :2] / 2) * 2
    model = RandomForestClassifier(15, random_state=0).fit(seen[trained], y[trained])
    sides = (x[:2000], y[:2000]), (x[2000:3700], y[2000:3700])
    report = privguard.audit(model, *sides, models=8, attack=["lira", "rmia", "split-points"], **QUIET)
    typical = report.point().typical
    if mistake == "none":
        assert typical.tpr["0.01"].high > typical.references.tpr["0.01"].low
        limit = max(typical.tpr["0.01"].high, typical.references.tpr["0.01"].high) + 0.001
        assert privguard.gate(report, max_tpr=limit, max_exposed_tpr="100%", queries_only=True)
        return
    limit = round(typical.tpr["0.01"].high + 0.001, 3)
    verdict = privguard.gate(report, max_tpr=limit, max_exposed_tpr="100%", queries_only=True)
    assert verdict.outcome == "undecided"
    assert "references that were trained like it read" in str(verdict)


def test_a_guarantee_within_the_limit_passes_on_little_data(people, tmp_path):
    privguard.train(people(900), label="income", defense="dp-sgd:epsilon=3:epochs=5", out=tmp_path, **QUIET)
    report = privguard.audit(tmp_path, models=4, **JOINT)
    assert report.point().typical.tpr["0.01"] is None
    assert 0.5 < report.point().empirical_epsilon < 3
    assert privguard.gate(report, max_tpr="10%").passed
    assert privguard.gate(report, max_tpr="3%").outcome == "undecided"
