"""Monotone constraints and GOSS: the sums hold for the true members, find them, and find nothing of other records."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import clone, is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier
from xgboost import XGBClassifier

import privguard
from privguard.inspection.equations.coins import solve
from privguard.inspection.sums.boosting import boosting_of, residuals
from privguard.inspection.sums.estimators import read_estimator
from privguard.inspection.sums.records import FittedCandidates
from privguard.stats.roc import Roc
from tests.inspection.sums.test_settings import alarms, misfit

RECORDS = 900
MEMBER = np.random.default_rng(0).random(RECORDS) < 0.7
SIGNS = [1, -1, 0, 1, 0]
LIGHT = {"n_estimators": 30, "min_child_samples": 8, "verbose": -1, "n_jobs": 1}
GOSS = LIGHT | {"data_sample_strategy": "goss", "learning_rate": 0.3}
MODELS = {
    **{
        method: LGBMClassifier(monotone_constraints=SIGNS, monotone_constraints_method=method, **LIGHT)
        for method in ("basic", "intermediate", "advanced")
    },
    "regressor": LGBMRegressor(monotone_constraints=SIGNS, reg_lambda=5, **LIGHT),
    "xgboost": XGBClassifier(n_estimators=40, min_child_weight=0.1, monotone_constraints={"b": -1, "d": 1}, n_jobs=1),
    "histogram": HistGradientBoostingClassifier(
        max_iter=30, min_samples_leaf=8, monotonic_cst={"a": 1, "d": 1}, categorical_features=["c"]
    ),
    "goss": LGBMClassifier(**GOSS),
    "goss by its old name": LGBMRegressor(boosting_type="goss", top_rate=0.3, other_rate=0.2, **LIGHT),
    "both": LGBMClassifier(monotone_constraints=SIGNS, **GOSS),
}
pytestmark = pytest.mark.filterwarnings("ignore")


def fitted(design, on_others=False):
    rng = np.random.default_rng(1)
    x = pd.DataFrame(rng.normal(size=(2 * RECORDS, 5)), columns=list("abcde"))
    x["c"] = rng.integers(5, size=len(x))
    y = (x.a - x.b + x.c % 2 + rng.normal(size=len(x))).to_numpy()
    y = (y > 0.5).astype(int) if is_classifier(design) else y
    rows = np.flatnonzero(MEMBER) + (RECORDS if on_others else 0)
    model = clone(design).fit(x.iloc[rows], y[rows])
    if is_classifier(design):
        return model, FittedCandidates(x[:RECORDS], np.eye(2)[y[:RECORDS]], MEMBER.sum())
    return model, FittedCandidates(x[:RECORDS], np.ones((RECORDS, 1)), MEMBER.sum(), y[:RECORDS])


@pytest.mark.parametrize("is_stripped", [False, True], ids=["whole", "stripped"])
@pytest.mark.parametrize("name", MODELS)
def test_the_sums_hold_for_the_members_and_find_them(name, is_stripped):
    model, records = fitted(MODELS[name])
    sums = read_estimator(privguard.strip(model) if is_stripped else model, records)
    [part] = sums.parts
    assert sums.unread is None
    assert not alarms(sums, MEMBER)
    assert misfit(part, MEMBER) < (50 if part.noise < 1e-8 else 3) * part.noise
    assert Roc.of(solve(part).refined, MEMBER).auc > (
        0.7 if is_stripped or model.get_params().get("data_sample_strategy") else 0.9
    )


@pytest.mark.parametrize("name", ["intermediate", "histogram", "goss"])
def test_a_model_of_other_records_shows_nothing_and_does_not_fit(name):
    sums = read_estimator(*fitted(MODELS[name], on_others=True))
    assert abs(Roc.of(solve(sums.parts[0]).refined, MEMBER).auc - 0.5) < 0.07
    assert alarms(sums, MEMBER)


def test_a_stripped_file_keeps_the_sums_of_most_leaves_that_were_not_clamped(monkeypatch):
    model, records = fitted(LGBMClassifier(monotone_constraints=[1, -1, 0, 0, 0], max_depth=3, **LIGHT))
    boosting = boosting_of(model, records)
    margins = np.tile(boosting.start, (RECORDS, 1))
    free = 0
    for tree, leaves in zip(boosting.trees, boosting.reached, strict=True):
        sums = [np.bincount(leaves, MEMBER * one[:, 0], len(tree)) for one in residuals(margins, records)]
        free += (np.abs(sums[0] - tree.values / boosting.rate * sums[1]) < 0.1)[tree.leaves].sum()
        margins[:, 0] += tree.values[leaves]

    def kept():
        [part] = read_estimator(privguard.strip(model), records).parts
        return len(part.sums) - sum(len(tree.leaves) for tree in boosting.trees)

    with_doubtful = kept()
    monkeypatch.setattr("privguard.inspection.sums.monotone._NEAR", -100)
    assert kept() < 2 / 3 * free < with_doubtful
