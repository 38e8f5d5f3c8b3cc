import pickle
import re
from copy import deepcopy

import joblib
import numpy as np
import pytest
import skops.io
from lightgbm import Booster, LGBMClassifier, LGBMRegressor
from scipy.special import comb
from sklearn import ensemble
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import DMatrix, XGBClassifier, XGBRegressor

import privguard
from privguard.inspection.equations.coins import solve
from privguard.inspection.sums.estimators import read_estimator
from privguard.inspection.sums.records import FittedCandidates
from privguard.models.trees.strip import is_stripped, strip_factor
from privguard.stats.roc import Roc

MODELS = [
    DecisionTreeClassifier(min_samples_leaf=7),
    make_pipeline(StandardScaler(), RandomForestClassifier(20, min_samples_leaf=7, oob_score=True)),
    GradientBoostingClassifier(n_estimators=15),
    HistGradientBoostingClassifier(max_iter=40),
    LGBMClassifier(n_estimators=40, sigmoid=3, verbose=-1, n_jobs=1),
    XGBClassifier(n_estimators=40, n_jobs=1),
]
REGRESSORS = [
    DecisionTreeRegressor(min_samples_leaf=7),
    ensemble.RandomForestRegressor(10, min_samples_leaf=7, oob_score=True, random_state=0),
    ensemble.GradientBoostingRegressor(n_estimators=15, loss="huber"),
    ensemble.HistGradientBoostingRegressor(max_iter=30, loss="absolute_error"),
    LGBMRegressor(n_estimators=30, verbose=-1, n_jobs=1),
    XGBRegressor(n_estimators=30, objective="reg:absoluteerror", n_jobs=1),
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


@pytest.mark.parametrize("model", REGRESSORS, ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("scale", [1e-3, 1e5])
def test_a_regressors_predictions_hardly_move_beside_their_spread(model, scale):
    x, _ = data()
    y = scale * (x[:, 0] * x[:, 1] + x[:, 2] + np.random.default_rng(0).normal(size=len(x)))
    model = clone(model).fit(x[:701], y[:701])
    reopened = pickle.loads(pickle.dumps(privguard.strip(model)))
    assert 0 < np.abs(reopened.predict(x) - model.predict(x)).max() < 0.02 * model.predict(x[:701]).std()
    assert is_stripped(reopened) and not is_stripped(model)
    assert np.median(y[:701]).tobytes() not in pickle.dumps(reopened)


def by_node(model):
    """Each tree's children, features, thresholds, leaf values and covers, for scikit-learn's models."""
    if hasattr(model, "_predictors"):
        for nodes in (part.nodes for (part,) in model._predictors):
            left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(int))
            yield left, nodes["right"], nodes["feature_idx"], nodes["num_threshold"], nodes["value"], nodes["count"]
        return
    for tree in (part.tree_ for part in np.ravel(getattr(model, "estimators_", model))):
        shape = tree.children_left, tree.children_right, tree.feature, tree.threshold
        yield *shape, tree.value[:, 0, -1], tree.weighted_n_node_samples


def shap_values(model, x):
    """By the library, or else by the definition, over every subset of the columns."""
    if hasattr(model, "booster_"):
        return model.predict(x, pred_contrib=True)[:, :-1]
    if hasattr(model, "get_booster"):
        return model.get_booster().predict(DMatrix(x), pred_contribs=True)[:, :-1]
    columns = x.shape[1]
    known = np.arange(2**columns)[:, None] >> np.arange(columns) & 1 > 0

    def expected(tree, node=0):
        left, right, feature, threshold, value, cover = (part[node] for part in tree)
        if left < 0:
            return value
        share = np.where(known[:, feature], x[:, [feature]] <= threshold, tree[-1][left] / cover)
        return share * expected(tree, left) + (1 - share) * expected(tree, right)

    sizes = known.sum(axis=1, keepdims=True)
    weights = np.where(known, 1, -1) / (columns * comb(columns - 1, sizes - known))
    return sum(map(expected, by_node(model))) @ weights


@pytest.mark.parametrize("model", MODELS, ids=lambda value: type(value).__name__)
def test_the_top_reason_is_kept(model):
    x, y = make_classification(1800, 5, n_informative=5, n_redundant=0, flip_y=0.1, random_state=0)
    model = clone(model[-1] if hasattr(model, "steps") else model).set_params(random_state=0).fit(x[300:], y[300:])
    before, after = (shap_values(own, x[:300]).argmax(axis=1) for own in (model, privguard.strip(model)))
    assert (before == after).mean() >= 0.95


def test_counts_get_noise_that_is_the_models_own_and_thresholds_stay():
    x, y = data()
    model = HistGradientBoostingClassifier(max_iter=100, max_depth=3).fit(x, y)
    twin = deepcopy(model)
    twin._predictors[-1][0].nodes["value"][-1] += 1e-12  # which the stripped file does not show
    exact, first, again, restripped, other = (
        [np.concatenate(part) for part in zip(*by_node(own), strict=True)]
        for own in (
            model,
            privguard.strip(model),
            privguard.strip(model),
            privguard.strip(privguard.strip(model)),
            privguard.strip(twin),
        )
    )
    np.testing.assert_array_equal(first[:4], exact[:4])
    np.testing.assert_array_equal(first, again)
    np.testing.assert_array_equal(first, restripped)
    np.testing.assert_array_equal(first[:5], other[:5])
    is_leaf = exact[0] < 0
    for counts in (exact[5], other[5]):
        assert np.mean(first[5][is_leaf] == counts[is_leaf]) < 0.2
    assert np.std(((first[5] - 1.0 * exact[5]) / np.sqrt(exact[5]))[is_leaf]) == pytest.approx(1, abs=0.15)


def test_the_joint_attack_reads_the_noisy_counts():
    x, _ = data(records=600)
    member = np.arange(600) < 400
    model = ensemble.ExtraTreesClassifier(30, min_samples_leaf=5, random_state=0).fit(x[member], x[member, 0] > 0)
    model = privguard.strip(model)
    records = FittedCandidates(x, np.eye(2)[(x[:, 0] > 0) * 1], 400)
    with_counts = Roc.of(solve(read_estimator(model, records).parts[0]).gaussian, member).auc
    for part in model.estimators_:
        part.tree_.weighted_n_node_samples[:] = 1
    assert with_counts > Roc.of(solve(read_estimator(model, records).parts[0]).gaussian, member).auc + 0.02


def test_each_librarys_own_dump_shows_no_gains_edges_or_ranges():
    x, y = data()
    x[:, 0] = np.digitize(x[:, 0], [-1, 0, 1])
    tree, _, _, _, light, xgboost = (privguard.strip(clone(model).fit(x, y)) for model in MODELS)
    assert not tree.tree_.impurity.any()
    assert not light.booster_.dump_model()["feature_infos"]
    assert not light.booster_.feature_importance("gain").any()
    assert set(re.findall(r"gain=([^,\n]+)", "".join(xgboost.get_booster().get_dump(with_stats=True)))) == {"0"}
    whole = HistGradientBoostingClassifier(max_iter=10, categorical_features=[0], early_stopping=True).fit(x, y)
    histogram = privguard.strip(whole)
    assert [len(edges) for edges in histogram._bin_mapper.bin_thresholds_] == [4] + [0] * 7
    assert not hasattr(histogram, "train_score_")
    np.testing.assert_allclose(histogram.predict_proba(x), whole.predict_proba(x), atol=0.005)


def test_the_suffix_decides_the_format(tmp_path):
    x, y = data()
    light, xgboost = (clone(model).fit(x, y) for model in MODELS[-2:])
    privguard.strip(light, out=tmp_path / "light.model")
    assert Booster(model_file=tmp_path / "light.model").num_trees() == 40
    for model, name, works in (xgboost, "x.model", ".json, .ubj, .skops"), (light, "light", ".txt"):
        with pytest.raises(privguard.InputError, match=works):
            privguard.strip(model, out=tmp_path / name)
        assert not (tmp_path / name).exists()


def test_the_file_gives_members_away_until_it_is_stripped():
    x, y = data(records=3000)
    x = x.round(1)  # so that no threshold names a member
    model = LGBMClassifier(n_estimators=25, min_child_samples=60, verbose=-1).fit(x[:2000], y[:2000])
    sides = (x[:2000], y[:2000]), (x[2000:], y[2000:])
    whole, stripped = (
        privguard.audit(own, *sides, models=6, progress=False) for own in (model, privguard.strip(model))
    )
    answers = whole.point().typical.tpr["0.01"]
    assert whole.point().file.tpr["0.01"].low > 2 * answers.high
    assert stripped.point().file.tpr["0.01"].high < whole.point().file.tpr["0.01"].low
    assert stripped.point().file.references.auc.high < whole.point().file.references.auc.low - 0.1
    assert "strip or regularize it" in str(privguard.gate(whole, max_tpr="10%"))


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


@pytest.mark.parametrize("model", MODELS[3:], ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("factor", [1, 10, 40])
def test_a_stripped_file_shows_its_factor_so_that_references_are_stripped_no_harder(model, factor):
    x, y = data()
    fitted = clone(model).fit(x[:700], y[:700])
    coarse = privguard.strip(fitted, factor=factor)
    assert strip_factor(pickle.loads(pickle.dumps(coarse))) == factor
    assert np.abs(coarse.predict_proba(x) - fitted.predict_proba(x)).max() < 0.005 * factor
