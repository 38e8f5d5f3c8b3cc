"""Small CatBoost models of made-up records, the first half of which are members."""

import catboost
import numpy as np
import pandas as pd

from privguard.inspection.sums.estimators import read_estimator
from privguard.inspection.sums.records import FittedCandidates

QUIET = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
CATEGORIES = ["town", "code", "owner"]
COUNT = 800
MEMBER = np.arange(COUNT) < COUNT // 2


def records(classes=2, seed=0, towns=12):
    """With no `classes`, the labels are numbers."""
    rng = np.random.default_rng(seed)
    town, code = rng.integers(towns, size=COUNT), rng.integers(5, size=COUNT)
    x = pd.DataFrame({"town": [f"tö{number}" for number in town], "a": rng.normal(size=COUNT)})
    x = x.assign(code=pd.Categorical(code), b=rng.normal(size=COUNT), owner=rng.random(COUNT) < 0.5)
    y = (x["a"] + 2 * (town % 2) * (code < 3) * (x["b"] > 0) + x["owner"] + rng.normal(size=COUNT)).to_numpy()
    x.loc[::9, "b"] = np.nan
    return x, np.searchsorted(np.quantile(y, np.arange(1, classes) / (classes + 1)), y) if classes else y


def fitted(x, y, iterations=30, **settings):
    kind = catboost.CatBoostRegressor if y.dtype.kind == "f" else catboost.CatBoostClassifier
    usual = {"depth": 4, "learning_rate": 0.2, "border_count": 32, "one_hot_max_size": 255, "cat_features": CATEGORIES}
    return kind(iterations, **QUIET | usual | settings).fit(x[MEMBER], y[MEMBER])


def sums_of(model, x, y):
    if y.dtype.kind == "f":
        return read_estimator(model, FittedCandidates(x, np.ones((COUNT, 1)), MEMBER.sum(), y))
    return read_estimator(model, FittedCandidates(x, np.eye(y.max() + 1)[y], MEMBER.sum()))


WITH_TABLES = {"one_hot_max_size": 2, "max_ctr_complexity": 3}
READ = {
    "binary": (2, {}),
    "ten steps": (2, {"leaf_estimation_iterations": 10}),
    "weights, from the average": (2, {"auto_class_weights": "Balanced", "boost_from_average": True}),
    "ordered": (2, {"boosting_type": "Ordered", "bootstrap_type": "Bernoulli", "subsample": 0.5}),
    "depthwise": (2, {"grow_policy": "Depthwise", "min_data_in_leaf": 30}),
    "three classes": (3, {"class_weights": [1, 2, 0.5]}),
    "three classes, lossguide": (3, {"grow_policy": "Lossguide", "max_leaves": 11}),
    "regression": (0, {}),
    "regression in steps": (0, {"leaf_estimation_iterations": 3, "l2_leaf_reg": 20}),
}
TABLES = {
    "tables": (2, WITH_TABLES),
    "tables, missing is highest": (2, WITH_TABLES | {"nan_mode": "Max"}),
    "tables of three classes": (3, WITH_TABLES | {"simple_ctr": ["Borders", "Buckets", "Counter"]}),
    "tables of numbers": (0, WITH_TABLES),
    "tables, depthwise": (2, {"one_hot_max_size": 2, "grow_policy": "Depthwise"}),
    "short tables": (2, WITH_TABLES | {"ctr_leaf_count_limit": 6}),
}
