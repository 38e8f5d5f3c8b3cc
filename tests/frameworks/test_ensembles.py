"""Each adapter's description must be the model: walking it gives the library's own leaves and answers."""

import numpy as np
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from xgboost import XGBRegressor

from privguard.frameworks.ensembles import ADAPTERS, ensemble_of

X = np.random.default_rng(0).normal(size=(600, 4))
Y = X[:, 0] * X[:, 1] + X[:, 2]
MODELS = [
    RandomForestRegressor(4, max_depth=4, bootstrap=False, max_features=2, random_state=0),
    GradientBoostingRegressor(n_estimators=4),
    HistGradientBoostingRegressor(max_iter=4),
    LGBMRegressor(n_estimators=4, verbose=-1, n_jobs=1),
    XGBRegressor(n_estimators=4, n_jobs=1),
    CatBoostRegressor(4, depth=3, verbose=0, thread_count=1, allow_writing_files=False),
]


def walked(tree, record):
    node = 0
    while tree.left[node] >= 0:
        node = (tree.left if record[tree.features[node]] < tree.thresholds[node] else tree.right)[node]
    return node


def test_every_adapter_is_tried():
    assert [type(ensemble_of(model)) for model in MODELS] == ADAPTERS


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_the_description_predicts_as_the_model_does(model):
    model, members, others = clone(model).fit(X[:400], Y[:400]), X[:400], X[400:]
    ensemble = ensemble_of(model)
    reached = [[walked(tree, record) for record in others] for tree in ensemble.trees]
    np.testing.assert_array_equal(reached, list(ensemble.apply(others)))
    added = sum(tree.values[leaves].ravel() for tree, leaves in zip(ensemble.trees, reached, strict=True))
    scale = ensemble.slope if ensemble.is_boosted else 1 / len(ensemble.trees)
    assert np.ptp(model.predict(others) - scale * added) < 1e-5
    assert ensemble.root_cover() == len(members)
    for tree, leaves in zip(ensemble.trees, ensemble.apply(members), strict=True):
        np.testing.assert_array_equal(tree.covers[tree.leaves], np.bincount(leaves)[tree.leaves])


@pytest.mark.parametrize("model", [Ridge(), XGBRegressor(booster="gblinear")])
def test_a_linear_model_has_no_trees(model):
    assert ensemble_of(model) is None
