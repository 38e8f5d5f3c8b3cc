import pickle
import re

import joblib
import numpy as np
import pytest
import skops.io
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import privguard
from privguard.models.strip import is_stripped

MODELS = [
    DecisionTreeClassifier(min_samples_leaf=7),
    make_pipeline(StandardScaler(), RandomForestClassifier(20, min_samples_leaf=7, oob_score=True)),
    GradientBoostingClassifier(n_estimators=15),
    HistGradientBoostingClassifier(max_iter=40),
    LGBMClassifier(n_estimators=40, sigmoid=3, verbose=-1, n_jobs=1),
    XGBClassifier(n_estimators=40, n_jobs=1),
]
pytestmark = pytest.mark.filterwarnings("ignore")


def data(classes=2, records=2000):
    return make_classification(records, 8, n_informative=5, n_classes=classes, flip_y=0.1, random_state=0)


@pytest.mark.parametrize("model", MODELS, ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("classes", [2, 5])
def test_a_stripped_model_reopens_and_its_probabilities_hardly_move(model, classes):
    x, y = data(classes)
    model = clone(model).fit(x[:700], y[:700])
    before = model.predict_proba(x)
    reopened = pickle.loads(pickle.dumps(privguard.strip(model)))
    assert 0 < np.abs(reopened.predict_proba(x) - before).max() < 0.005
    np.testing.assert_allclose(reopened.predict_proba(x).sum(axis=1), 1, atol=1e-6)
    assert is_stripped(reopened) and not is_stripped(model)
    np.testing.assert_array_equal(model.predict_proba(x), before)


def test_each_librarys_own_dump_shows_no_statistics():
    x, y = data()
    tree, _, _, histogram, light, xgboost = (privguard.strip(clone(model).fit(x, y)) for model in MODELS)
    assert set(tree.tree_.n_node_samples) == set(tree.tree_.weighted_n_node_samples) == {1}
    assert not tree.tree_.impurity.any()
    assert {count for (part,) in histogram._predictors for count in part.nodes["count"]} == {1}
    nodes = light.booster_.trees_to_dataframe()
    assert set(nodes["count"]) == set(nodes["weight"]) == {1}
    dump = "".join(xgboost.get_booster().get_dump(with_stats=True))
    assert set(re.findall(r"cover=([^,\n]+)", dump)) == {"1"}
    assert set(re.findall(r"gain=([^,\n]+)", dump)) == {"0"}


def test_the_file_gives_members_away_until_it_is_stripped():
    x, y = data(records=3000)
    model = LGBMClassifier(n_estimators=25, min_child_samples=60, verbose=-1).fit(x[:2000], y[:2000])
    sides = (x[:2000], y[:2000]), (x[2000:], y[2000:])
    whole, stripped = (
        privguard.audit(own, *sides, models=6, progress=False) for own in (model, privguard.strip(model))
    )
    answers = whole.point().typical.tpr["0.01"]
    assert whole.point().file.tpr["0.01"].low > 2 * answers.high
    assert stripped.point().file.tpr["0.01"].high < whole.point().file.tpr["0.01"].low
    assert stripped.point().file.references.auc.high < whole.point().file.references.auc.low - 0.1
    assert "strip it" in str(privguard.gate(whole, max_tpr="10%"))


def test_the_command_writes_a_new_file_and_replaces_none(run, tmp_path):
    x, y = data()
    model = clone(MODELS[1]).fit(x, y)
    skops.io.dump(model, "model.skops")
    assert run("strip", "model.skops", "--out", "new/stripped.joblib")[0] == 0
    assert not hasattr(joblib.load("new/stripped.joblib")[-1], "oob_decision_function_")
    before = (tmp_path / "model.skops").read_bytes()
    assert run("strip", "model.skops", "--out", "model.skops")[0] == 2
    assert (tmp_path / "model.skops").read_bytes() == before
    skops.io.dump(LogisticRegression().fit(x, y), "linear.skops")
    code, printed = run("strip", "linear.skops", "--out", "other.skops")
    assert code == 2 and "LogisticRegression is none of them" in printed


def test_as_a_defense_it_changes_the_file_and_not_the_answers():
    model = XGBClassifier(n_estimators=15, max_depth=4)
    report = privguard.compare(*data(records=1200), model=model, defense="strip", models=4, progress=False)
    plain, stripped = report.points
    assert stripped.typical.auc.value == pytest.approx(plain.typical.auc.value, abs=0.01)
    assert stripped.file.auc.high < plain.file.auc.low
