"""One description of a tree ensemble, with an adapter for each library."""

from typing import Any

from privguard.frameworks.contents import is_a
from privguard.frameworks.ensembles.base import TreeEnsemble
from privguard.frameworks.ensembles.catboost import CatBoostTrees
from privguard.frameworks.ensembles.catboost_json import takes_texts
from privguard.frameworks.ensembles.decision_trees import DecisionTrees, GradientBoostedTrees
from privguard.frameworks.ensembles.histogram import HistogramTrees
from privguard.frameworks.ensembles.lightgbm import LightGbmTrees
from privguard.frameworks.ensembles.xgboost import XgBoostTrees

ADAPTERS: list[type[TreeEnsemble]] = [
    DecisionTrees,
    GradientBoostedTrees,
    HistogramTrees,
    LightGbmTrees,
    XgBoostTrees,
    CatBoostTrees,
]


def ensemble_of(model: Any) -> TreeEnsemble | None:
    """None unless the model itself is made of trees that can be read. None is read yet, so it need not be fitted."""
    adapter = next((adapter for adapter in ADAPTERS if is_a(model, adapter.estimator_class)), None)
    if adapter is CatBoostTrees and takes_texts(model):
        return None
    return adapter(model) if adapter and getattr(model, "booster", None) != "gblinear" else None
