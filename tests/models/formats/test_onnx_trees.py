"""Trees in ONNX are attacked as they are stored, and only the recipe that made them can clear them."""

import numpy as np
import onnx
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import privguard
from privguard.auditing.stored import held_records
from privguard.auditing.target import open_target
from privguard.inspection.equations.coins import solve
from privguard.inspection.equations.split_points import log_ratios
from privguard.inspection.sums.onnx import OTHER_RECIPE
from privguard.models.trees.coarsen import finish_coarsening, start_coarsening
from privguard.progress import Progress
from privguard.settings.audit import AuditSettings
from privguard.stats.roc import Roc
from privguard.training.job import Job
from tests.inspection.sums.test_settings import alarms, misfit
from tests.models.formats.onnx_exports import export

RECORDS, MEMBERS, COLUMNS = 700, 450, 4
MEMBER = np.arange(RECORDS) < MEMBERS
LIGHT = {"n_estimators": 25, "min_child_samples": 8, "verbose": -1, "n_jobs": 1}
CAT = {"iterations": 25, "depth": 5, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
BOOSTER = LGBMClassifier(**LIGHT)
FOREST = ensemble.RandomForestClassifier(15, min_samples_leaf=3, random_state=0)
SCALED = make_pipeline(StandardScaler(), ensemble.GradientBoostingClassifier(n_estimators=20, max_depth=5))
DESIGNS = {
    "LightGBM": (BOOSTER, 2),
    "LightGBM, balanced": (LGBMClassifier(class_weight="balanced", reg_lambda=3, **LIGHT | {"n_estimators": 10}), 3),
    "LightGBM, categories": (LGBMRegressor(categorical_column=[2], min_data_per_group=5, **LIGHT), 0),
    "LightGBM, monotone": (LGBMClassifier(monotone_constraints=[1, 0, 0, 0], **LIGHT), 2),
    "LightGBM, bagged": (LGBMClassifier(subsample=0.9, subsample_freq=1, **LIGHT), 2),
    "XGBoost": (XGBClassifier(n_estimators=30, min_child_weight=0.1, scale_pos_weight=2, n_jobs=1), 2),
    "XGBoost regressor": (XGBRegressor(n_estimators=15, n_jobs=1), 0),
    "CatBoost": (CatBoostClassifier(leaf_estimation_iterations=10, learning_rate=0.2, **CAT), 2),
    "CatBoost of three": (CatBoostClassifier(**CAT | {"iterations": 12}), 3),
    "CatBoost regressor": (CatBoostRegressor(**CAT), 0),
    "histogram": (ensemble.HistGradientBoostingRegressor(max_iter=25, min_samples_leaf=8), 0),
    "after a scaler": (SCALED, 2),
    "forest": (FOREST, 2),
    "extra trees": (ensemble.ExtraTreesRegressor(10, min_samples_leaf=3, random_state=0), 0),
}
pytestmark = pytest.mark.filterwarnings("ignore")


def records(classes, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(RECORDS, COLUMNS))
    x[:, 2] = rng.integers(8, size=RECORDS)
    y = x[:, 0] - x[:, 1] + x[:, 2] % 2 + rng.normal(size=RECORDS)
    return x, np.digitize(y, [1, 2][: classes - 1]) if classes else y


def fitted(design, classes=2, seed=0, coarsen=False):
    x, y = records(classes, seed)
    model = clone(design)
    model.fit(start_coarsening(model, x[MEMBER], np.arange(MEMBERS)) if coarsen else x[MEMBER], y[MEMBER])
    if coarsen:
        finish_coarsening(model)
    return model


def opened(file, design, classes=2):
    x, y = records(classes)
    given = {"target": file, "members": (x[MEMBER], y[MEMBER]), "non_members": (x[~MEMBER], y[~MEMBER])}
    settings = AuditSettings.gather(None, given | {"model": design})
    return open_target(settings, Progress(shown=False)), settings


def sums_of(target, predictor=None):
    return (predictor or target.model.predictor).sums(target.model.inputs, target.model.dataset.labels, MEMBERS)


def named(predictor, x):
    scores = sum(log_ratios(points, RECORDS, MEMBERS / RECORDS) for points in predictor.split_points(x, MEMBERS))
    return Roc.of(scores, MEMBER).tpr(0.01)


@pytest.mark.parametrize("is_stripped", [False, True], ids=["whole", "stripped"])
@pytest.mark.parametrize("name", DESIGNS)
def test_the_leaves_values_hold_for_the_members_and_find_them(name, is_stripped, tmp_path):
    design, classes = DESIGNS[name]
    model = fitted(design, classes)
    file = export(privguard.strip(model) if is_stripped else model, COLUMNS, tmp_path)
    target, _ = opened(file, design, classes)
    sums = sums_of(target)
    part = sums.parts[0]
    assert (sums.unread, held_records(target).why) == (None, None)
    assert target.model.learner.strips == is_stripped
    assert not alarms(sums, MEMBER)
    assert misfit(part, MEMBER) < (50 if part.noise < 1e-8 else 3) * part.noise
    assert Roc.of(solve(part).refined, MEMBER).auc > (0.95 if part.noise < 1e-8 else 0.65)


@pytest.mark.parametrize("design", [BOOSTER, FOREST, SCALED], ids=["LightGBM", "forest", "after a scaler"])
def test_the_files_own_thresholds_name_members_unless_it_was_coarsened(design, tmp_path):
    x, _ = records(2)
    plain, _ = opened(export(fitted(design), COLUMNS, tmp_path), design)
    native = named(plain.model.learner.predictor(fitted(design), plain.model.predictor.task), x)
    assert named(plain.model.predictor, x) > 0.9 * native > 0.2
    coarse, _ = opened(export(fitted(design, coarsen=True), COLUMNS, tmp_path), design)
    assert named(coarse.model.predictor, x) < 0.05
    assert (plain.model.learner.coarsens, coarse.model.learner.coarsens) == (False, True)
    assert sums_of(coarse).unread is None


@pytest.mark.parametrize("design", [BOOSTER, FOREST], ids=["LightGBM", "forest"])
def test_a_file_of_other_records_shows_nothing(design, tmp_path):
    target, _ = opened(export(fitted(design, seed=1), COLUMNS, tmp_path), design)
    sums = sums_of(target)
    assert abs(Roc.of(solve(sums.parts[0]).refined, MEMBER).auc - 0.5) < 0.07
    assert named(target.model.predictor, target.model.inputs) < 0.05
    assert design is FOREST or sums.unread == OTHER_RECIPE  # a bootstrap's noise hides that


@pytest.mark.parametrize(
    "wrong",
    [
        {"learning_rate": 0.08},
        {"reg_lambda": 1},
        {"subsample": 0.8, "subsample_freq": 1},
        {"data_sample_strategy": "goss"},
        {"n_estimators": 15},
        {"num_leaves": 15},
        {"class_weight": "balanced"},
        None,
    ],
    ids=str,
)
def test_a_wrong_recipe_cannot_clear_the_file(wrong, tmp_path):
    """Even a stripped one, whose rounding hides the most."""
    model = privguard.strip(fitted(BOOSTER))
    target, _ = opened(export(model, COLUMNS, tmp_path), clone(BOOSTER).set_params(**wrong) if wrong else FOREST)
    assert sums_of(target).unread == OTHER_RECIPE


def test_other_steps_before_the_trees_cannot_clear_the_file(tmp_path):
    target, _ = opened(export(fitted(SCALED), COLUMNS, tmp_path), make_pipeline(MinMaxScaler(), SCALED[-1]))
    assert "steps before its trees" in sums_of(target).unread


@pytest.mark.parametrize("name", ["LightGBM", "XGBoost regressor"])
def test_a_reference_has_the_equations_that_its_export_would_have(name, tmp_path):
    design, classes = DESIGNS[name]
    target, settings = opened(export(fitted(design, classes), COLUMNS, tmp_path), design, classes)
    learner, corpus = target.model.learner, target.corpus(settings)
    reference = learner.fit(corpus, learner.recipe(MEMBERS, corpus), Job(np.arange(MEMBERS), 0), lambda _: None)
    [ours], [theirs] = sums_of(target).parts, sums_of(target, reference).parts
    assert is_classifier(reference.model) == bool(classes)
    assert ours.terms.shape == theirs.terms.shape
    np.testing.assert_allclose(ours.terms.squared_norms(), theirs.terms.squared_norms(), rtol=0.02)


def with_rows(graph, model):
    graph.graph.initializer.append(onnx.numpy_helper.from_array(records(2)[0][:200].astype(np.float32), "rows"))


def with_coins(graph, model):
    graph.graph.initializer.append(onnx.numpy_helper.from_array(MEMBER.astype(np.int8), "coins"))


def with_the_native_file(graph, model):
    graph.metadata_props.add(key="source", value=model.booster_.model_to_string())


def with_hitrates(graph, model):
    next(one for one in graph.graph.node[0].attribute if one.name == "nodes_hitrates").floats[1] = 0.4


@pytest.mark.parametrize(
    ("add", "place"),
    [(with_rows, "tensors"), (with_coins, "tensors"), (with_the_native_file, "notes"), (with_hitrates, "hitrates")],
)
def test_whatever_else_the_graph_holds_leaves_it_unread(add, place, tmp_path):
    model = fitted(BOOSTER)
    graph = onnx.load(file := export(model, COLUMNS, tmp_path))
    add(graph, model)
    onnx.save(graph, file)
    target, _ = opened(file, BOOSTER)
    assert place in sums_of(target).unread
    assert held_records(target).has_rows == (add is with_rows)
