"""How many rows a fitted estimator says that it trained on."""

from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from privguard.frameworks.boosters import LIGHTGBM, XGBOOST, xgboost_json
from privguard.frameworks.cloning import fitted_parts
from privguard.frameworks.contents import is_a
from privguard.inspection.sums.estimators import last_step


def rows_seen(model: Any) -> float:
    """Or something that grows in step with them, such as their total weight. It is 0 if nothing shows."""
    scalers = [part for _, part in fitted_parts(model) if isinstance(part, StandardScaler)]
    by_scaler = max((float(np.max(getattr(scaler, "n_samples_seen_", 0))) for scaler in scalers), default=0)
    return _by_last_step(last_step(model)) or by_scaler


def _by_last_step(model: Any) -> float:
    if is_a(model, LIGHTGBM):
        return float(
            model.booster_.dump_model(num_iteration=1)["tree_info"][0]["tree_structure"].get("internal_count", 0)
        )
    if is_a(model, XGBOOST):
        stored = xgboost_json(model.get_booster()[:1] if model.booster != "gblinear" else model.get_booster())[1]
        return float(stored["trees"][0]["sum_hessian"][0]) if "trees" in stored else 0
    if hasattr(model, "_predictors"):
        return float(model._predictors[0][0].nodes["count"][0])
    parts: Any = getattr(model, "estimators_", [])
    if len(parts):
        return rows_seen(parts.flat[0] if isinstance(parts, np.ndarray) else parts[0])
    if hasattr(model, "tree_"):
        return float(model.tree_.weighted_n_node_samples[0])
    return float(np.sum(getattr(model, "class_count_", getattr(model, "n_samples_fit_", 0))))
