import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import privguard
from privguard.auditing.recipe_checks import holds_up
from privguard.stats.estimate import Estimate
from tests.builders import objections

COLUMNS = ["age", "hours"]


def failed(report):
    return [check.name for check in report.checks if not check.passed]


def fit(model, table):
    return model.fit(table[COLUMNS], table["income"])


def audit(model, members, others=None, **options):
    options = {"models": 8, "attack": "lira"} | options
    return privguard.audit(model, members, others, label="income", progress=False, **options)


@pytest.fixture(scope="module")
def table(people):
    return people(6000)


@pytest.fixture(scope="module")
def forest(table):
    return fit(RandomForestClassifier(15, min_samples_leaf=3, random_state=0), table[:1500])


def test_with_no_non_members_a_safe_recipe_passes_and_says_what_that_rests_on(table, tmp_path, monkeypatch):
    monkeypatch.setattr("privguard.rendering.folder._figures", lambda _: {})  # drawing is slow
    report = audit(fit(LogisticRegression(), table), table, models=16, attack=["lira", "rmia", "joint"], out=tmp_path)
    verdict = privguard.gate(report, max_tpr="10%")
    assert report.route == "recipe"
    assert verdict
    assert "rests on the recipe" in verdict.covers
    assert len(pd.read_csv(tmp_path / "private/risk.csv")) == len(table)


def test_a_leaky_recipe_fails(forest, table):
    report = audit(forest, table[:1500], attack=["lira", "rmia", "split-points"])
    assert not failed(report)
    assert objections(privguard.gate(report, max_tpr="10%"))["TPR at 1% FPR, typical records"] == "fail"


def test_later_records_give_the_utility(table):
    dated = table.assign(seen=pd.Timestamp("2020-01-01") + pd.to_timedelta(table.index // 10, unit="D"))
    members, later = dated[:4000], dated[4000:].assign(income=dated["income"][4000:].to_numpy()[::-1])
    model = fit(LogisticRegression(), members)
    report = audit(model, members, later)
    assert report.route == "recipe"
    assert not failed(report)
    assert report.point().accuracy.value == pytest.approx(model.score(later[COLUMNS], later["income"]))


def test_drift_alone_leads_to_the_recipe(table):
    members, later = table[:3000], table[3000:].query("age > 35")
    report = audit(fit(LogisticRegression(), members), members, later)
    assert (report.route, failed(report)) == ("recipe", [])


def test_a_step_fitted_on_the_members_outside_the_model_is_not_taken_for_drift(table):
    encoded = table.assign(hours=np.where(table.index < 3000, table["income"] == "high", 0.5))
    report = audit(fit(DecisionTreeClassifier(max_depth=1), encoded[:3000]), encoded[:3000], encoded[3000:])
    assert "non-members like later records" in failed(report)


def test_a_mild_recipe_does_not_clear_a_network_that_trained_far_longer():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1200, 40)).astype(np.float32), rng.integers(2, size=1200)
    x[:, 0] += y
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(40, 64), nn.ReLU(), nn.Linear(64, 2))
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(200):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(torch.tensor(x)), torch.tensor(y)).backward()
        optimizer.step()
    options = {"models": 8, "attack": "lira", "progress": False}
    assert not failed(privguard.audit(network, (x, y), epochs=200, batch_size=1200, lr=0.01, **options))
    assert failed(privguard.audit(network, (x, y), epochs=2, **options)) == ["model like its stand-in"]


def test_members_that_the_model_never_saw_are_noticed(forest, table):
    assert failed(audit(forest, table[1500:3000])) == ["model like its stand-in"]


def test_rows_that_were_attached_to_the_model_keep_its_file_from_passing(table):
    model = fit(LogisticRegression(), table)
    assert audit(model, table, models=4).beyond_queries is None
    model.background_ = table[COLUMNS][:150].to_numpy()
    assert "background_" in audit(model, table, models=4).beyond_queries


def test_a_frozen_step_cannot_be_taken_as_public(table):
    scaler = StandardScaler().fit(table[COLUMNS])
    for step, faults in [(scaler, []), (FrozenEstimator(scaler), ["nothing inherited"])]:
        assert failed(audit(fit(make_pipeline(step, LogisticRegression()), table), table, models=4)) == faults


@pytest.mark.parametrize("seed", range(3))
def test_a_model_that_only_grows_surer_with_more_records_is_like_its_stand_in(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3000, 4))
    y = (x[:, 0] + 0.05 * rng.normal(size=3000) > 0).astype(int)
    report = privguard.audit(LogisticRegression().fit(x, y), (x, y), models=8, attack="lira", progress=False)
    assert not failed(report)


def test_non_members_whose_utility_cannot_be_measured_are_not_taken_for_later_records():
    expected = Estimate(value=0.8, low=0.7, high=0.9)
    assert holds_up("roc_auc", expected, expected, guessing=0.5).passed
    assert not holds_up("roc_auc", expected, None, guessing=0.5).passed
