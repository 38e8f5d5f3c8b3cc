import pickle
from decimal import Decimal

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from imblearn import pipeline as imbalanced
from imblearn.over_sampling import RandomOverSampler
from scipy import sparse
from sklearn import ensemble
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, StandardScaler
from sklearn.tree import BaseDecisionTree, DecisionTreeClassifier

import privguard
from privguard.frameworks.contents import parts
from privguard.models.trees.coarsen import coarsened, finish_coarsening, start_coarsening
from privguard.models.trees.grid import FEWEST_PERSONS

COLUMNS = {
    "normal": lambda rng, rows: rng.normal(5, 1e-3, rows),
    "heavy tails": lambda rng, rows: rng.standard_cauchy(rows),
    "skewed": lambda rng, rows: rng.lognormal(0, 3, rows),
    "two clusters": lambda rng, rows: rng.normal(size=rows) + 1000 * rng.integers(2, size=rows),
    "mostly zero": lambda rng, rows: rng.lognormal(8, 2, rows) * (rng.random(rows) < 0.1),
    "whole numbers": lambda rng, rows: rng.poisson(40, rows),
    "gaps": lambda rng, rows: np.where(rng.random(rows) < 0.9, np.nan, rng.normal(size=rows)),
}


@given(st.sampled_from(list(COLUMNS)), st.integers(10, 2000), st.integers(1, 12), st.booleans(), st.integers(0, 99))
def test_every_value_that_trees_see_is_shared_by_many_persons(kind, people, rows_each, downward, seed):
    values = COLUMNS[kind](np.random.default_rng(seed), people).repeat(rows_each)
    persons = np.arange(people).repeat(rows_each)
    seen = coarsened(values[:, None], persons, [xgboost.XGBClassifier()] if downward else [])[:, 0]
    assert (np.isnan(seen) == np.isnan(values)).all()
    assert (np.diff(seen[np.argsort(values)][: np.isfinite(values).sum()]) >= 0).all()
    holders = pd.Series(persons).groupby(seen).nunique()
    assert len(holders) <= 1 or holders.min() >= FEWEST_PERSONS


@pytest.mark.parametrize("trees", [[], [xgboost.XGBClassifier()]], ids=["nearest", "downward"])
@pytest.mark.parametrize("kind", ["normal", "heavy tails", "skewed", "two clusters"])
def test_the_grid_is_fine_where_values_are_dense_and_holds_no_ones_value(kind, trees):
    values = COLUMNS[kind](np.random.default_rng(0), 3000)
    points, counts = np.unique(coarsened(values[:, None], np.arange(3000), trees), return_counts=True)
    assert counts.max() < 0.08 * 3000
    assert len(points) < 100
    assert not np.isin(points, values).any()


FORMS = {
    "decimals": lambda column: column.map(Decimal, na_action="ignore"),
    "text": lambda column: column.astype("string"),
    "a category of numbers": lambda column: column.astype("category"),
    "durations": lambda column: pd.to_timedelta(column, unit="ns"),
    "times": lambda column: pd.to_datetime(column, utc=True).dt.tz_convert("Asia/Tokyo"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_whatever_a_tree_reads_as_numbers_is_rounded_as_numbers_are(form):
    numbers = pd.DataFrame({"a": np.random.default_rng(0).normal(5e6, 1e6, 500).round()}).mask(lambda x: x > 7e6)
    rounded = coarsened(numbers, np.arange(500), [forest()])
    seen = coarsened(numbers.apply(form), np.arange(500), [forest()])
    pd.testing.assert_frame_equal(seen, rounded.apply(form) if seen.a.dtype.kind in "mM" else rounded)


@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        (lightgbm.LGBMClassifier(), "category"),
        (xgboost.XGBClassifier(enable_categorical=True), "category"),
        (HistGradientBoostingClassifier(), "category"),
        (catboost.CatBoostClassifier(cat_features=["code"]), "str"),
    ],
)
def test_what_it_reads_as_categories_stays(model, dtype):
    table = pd.DataFrame({"code": np.arange(200)}).astype(dtype)
    pd.testing.assert_frame_equal(coarsened(table, np.arange(200), [model]), table)


def forest():
    return ensemble.RandomForestClassifier(3, random_state=0)


def fit_coarsened(model, x, y):
    model.fit(start_coarsening(model, x, np.arange(len(y))), y)
    finish_coarsening(model)
    return model


def rare_class():
    x = np.random.default_rng(0).normal(size=(600, 3))
    return x, (np.arange(600) < 20).astype(int)


COMPOSITIONS = {
    "a selector": make_pipeline(SelectFromModel(forest(), threshold=0), LogisticRegression()),
    "elimination": make_pipeline(RFE(forest(), n_features_to_select=3), forest()),
    "a stack's last": ensemble.StackingClassifier([("l", LogisticRegression())], forest(), passthrough=True, cv=2),
    "a search's choice": GridSearchCV(Pipeline([("last", LogisticRegression())]), {"last": [forest()]}, cv=2),
    "bins": make_pipeline(make_column_transformer((KBinsDiscretizer(8), [0, 1, 2])), LogisticRegression()),
    "oversampling": imbalanced.make_pipeline(RandomOverSampler(random_state=0), forest()),
    "a bootstrap": ensemble.BaggingClassifier(make_pipeline(DecisionTreeClassifier()), 3, random_state=0),
}


@pytest.mark.parametrize("model", COMPOSITIONS.values(), ids=COMPOSITIONS)
def test_every_split_point_within_a_composition_is_a_round_number(model):
    model = fit_coarsened(clone(model), *rare_class())
    trees = [part.tree_ for _, part in parts(model) if isinstance(part, BaseDecisionTree) and hasattr(part, "tree_")]
    edges = [edges for _, part in parts(model) for edges in getattr(part, "bin_edges_", ())]
    points = np.concatenate([*edges, *(tree.threshold[tree.children_left >= 0] for tree in trees)])
    assert len(points) > 10
    np.testing.assert_allclose(points, points.round(5), rtol=0, atol=3e-7)
    assert b"privguard" not in pickle.dumps(model)


def test_an_embedding_is_fitted_on_the_grid():
    x, y = rare_class()
    embedding = ensemble.RandomTreesEmbedding(3, random_state=0)
    model = fit_coarsened(make_pipeline(clone(embedding), LogisticRegression()), x, y)
    embedding.fit(coarsened(x, np.arange(len(y)), []))
    np.testing.assert_array_equal(model[0].apply(x), embedding.apply(x))


def test_a_model_beside_the_trees_gets_the_raw_values():
    x, y = rare_class()
    vote = fit_coarsened(ensemble.VotingClassifier([("a", LogisticRegression()), ("b", forest())]), x, y)
    np.testing.assert_array_equal(vote.estimators_[0].coef_, LogisticRegression().fit(x, y).coef_)


def test_identical_rows_of_different_persons_all_count_in_a_fold():
    x = np.arange(200)[:, None] % 2
    model = CalibratedClassifierCV(make_pipeline(StandardScaler(), forest()), cv=2)
    assert fit_coarsened(model, x, x[:, 0]).score(x, x[:, 0]) == 1


def test_trees_that_it_cannot_reach_are_refused_by_name():
    x, y = rare_class()
    with pytest.raises(privguard.InputError, match="cannot round the inputs of the RandomForestClassifier"):
        fit_coarsened(CalibratedClassifierCV(FrozenEstimator(forest().fit(x, y))), x, y)


def test_codes_and_common_values_stay_and_a_sparse_matrix_is_treated_alike():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"code": rng.integers(200, size=600), "floor": rng.integers(9, size=600)})
    table["pay"] = rng.lognormal(size=600) * (table.floor > 4)
    persons = np.arange(600)
    seen = coarsened(table, persons, [HistGradientBoostingClassifier(categorical_features=["code"])])
    pd.testing.assert_frame_equal(seen[["code", "floor"]], table[["code", "floor"]])
    assert seen.pay.nunique() < 30
    np.testing.assert_array_equal(coarsened(sparse.csr_array(table), persons, []).toarray()[:, 2], seen.pay)


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBClassifier(n_estimators=10, n_jobs=1),
        lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1),
        HistGradientBoostingClassifier(max_iter=10),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_booster_answers_raw_values_as_it_does_the_rounded_ones(model):
    rng = np.random.default_rng(0)
    x, y = rng.normal(10, 1, (1000, 3)), rng.integers(2, size=1000)
    rounded = coarsened(x, np.arange(1000), [model])
    model.fit(rounded, y)
    assert np.mean(model.predict_proba(x) == model.predict_proba(rounded)) > 0.99


def test_a_forest_that_names_its_members_fails_and_coarsen_is_its_remedy(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(4000, 4)), columns=list("abcd"))
    table["y"] = (table.sum(axis=1) + rng.logistic(size=4000) > 0).astype(int)
    options = {"label": "y", "models": 8, "progress": False}
    regularized = "hyperparameter:n_estimators=15:min_samples_leaf=100"
    verdicts = {}
    for defense in (regularized, f"{regularized}+coarsen"):
        limits = {"max_tpr": "10%", "queries_only": True}
        bundle = privguard.train(table, model="forest", defense=defense, holdout=0.5, out=tmp_path, **limits, **options)
        verdicts[bundle.verdict.outcome] = bundle.verdict
    assert list(verdicts) == ["fail", "pass"]
    assert "--defense coarsen" in str(verdicts["fail"])

    # Outside its bundle, it is known for coarsened, and so are its references.
    sides = [pd.read_parquet(tmp_path / f"private/{side}.parquet") for side in ("members", "non-members")]
    sides = [(bundle.encode(side.drop(columns="y")), side.y.astype(int)) for side in sides]
    skops.io.dump(bundle.model, tmp_path / "forest.skops")
    report = privguard.audit(tmp_path / "forest.skops", *sides, models=4, attack="split-points", progress=False)
    assert report.point().typical.references.tpr["0.01"].value < 0.03


def test_it_is_refused_where_there_are_no_trees():
    with pytest.raises(privguard.InputError, match="coarsen is for trees"):
        privguard.train("digits", model=LogisticRegression(), defense="coarsen", progress=False)
