import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import privguard
from privguard import InputError


@pytest.fixture
def visits(people):
    """Two rows for each patient, who is known by their age."""
    table = people(600)[["age", "hours", "income"]].assign(age=np.arange(600) / 10, patient_id=np.arange(600))
    return table.loc[table.index.repeat(2)].assign(hours=people(1200)["hours"].to_numpy()).reset_index(drop=True)


def test_compare_trains_with_the_function_and_tells_it_the_persons(visits):
    def train(model, x, y, groups):
        assert x.groupby(groups)["age"].nunique().max() == 1
        assert (np.unique(groups, return_counts=True)[1] == 2).all()
        model.set_params(max_depth=1).fit(x, y)

    options = {"label": "income", "models": 4, "attack": "loss", "defense": "none", "progress": False}
    point = privguard.compare(visits, model=DecisionTreeClassifier(), train_fn=train, **options).point()
    assert point.train_accuracy.high < 0.8


def test_a_function_cannot_be_given_an_epsilon(visits):
    for command in (privguard.compare, privguard.train):
        with pytest.raises(InputError, match="left to --train-fn"):
            command("digits", train_fn=lambda *_: None, defense="dp-sgd:epsilon=1", progress=False)


def test_train_holds_its_model_to_limits_and_exits_as_the_gate_does(people, run, tmp_path, monkeypatch):
    monkeypatch.setattr("privguard.rendering.folder._figures", lambda _: {})  # drawing is slow
    people(3000).drop(columns="town").to_csv("people.csv", index=False)
    (tmp_path / "fit.py").write_text("def train(model, x, y):\n    model.set_params(n_estimators=5).fit(x, y)\n")
    options = ["--label", "income", "--model", "forest", "--train-fn", "fit.py:train", "--by", "job", "--models", 4]
    code, printed = run("train", "people.csv", *options, "--max-subgroup-tpr", "3%", "--out", "release")
    assert code == 1
    assert "where job is cook" in printed
    assert len(privguard.load("release/bundle").model.estimators_) == 5
    assert "FAIL" in (tmp_path / "release/audit/verdict.html").read_text()
    code, printed = run("audit", "release")
    assert code == 2
    assert "--train-fn" in printed
    assert run("train", "people.csv", *options, "--seed", 1, "--out", "release")[0] == 0
    assert not (tmp_path / "release/audit/verdict.html").exists()


def test_a_function_gets_a_regressors_labels_on_their_own_scale(tmp_path):
    x = np.random.default_rng(0).normal(size=(500, 2))

    def train(module, x, y):
        optimizer = torch.optim.SGD(module.parameters(), 0.1)
        for _ in range(100):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(module(x)[:, 0], y).backward()
            optimizer.step()

    privguard.train(x, 100 + 20 * x[:, 0], model="logistic", train_fn=train, out=tmp_path, progress=False)
    assert np.allclose(privguard.load(tmp_path / "bundle").predict(x), 100 + 20 * x[:, 0], atol=0.1)


def test_in_python_the_bundle_has_the_verdict(people, monkeypatch):
    monkeypatch.setattr("privguard.rendering.folder._figures", lambda _: {})  # drawing is slow
    table = people(3000)[["age", "hours", "income"]]
    options = {"label": "income", "model": LogisticRegression(), "holdout": 0.5, "progress": False}
    assert privguard.train(table, min_utility=0.8, metric="roc_auc", models=4, **options).verdict
