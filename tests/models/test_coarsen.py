import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import privguard
from privguard.models.coarsen import FEWEST_PERSONS, coarsened

COLUMNS = {
    "normal": lambda rng, rows: rng.normal(5, 1e-3, rows),
    "heavy tails": lambda rng, rows: rng.standard_cauchy(rows),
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
