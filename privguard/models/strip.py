"""Removing a tree model's training statistics: its counts, covers, gains and impurities, and its leaves' last digits.

Counts become 1, and all else that prediction does not need becomes 0.
"""

import json
import math
import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.ensemble._forest import ForestClassifier
from sklearn.tree import DecisionTreeClassifier

from privguard.errors import InputError
from privguard.models.boosters import LIGHTGBM, XGBOOST, lightgbm_blocks, xgboost_json
from privguard.models.contents import is_a
from privguard.models.sums.ensembles import is_stripped_histogram, is_stripped_lightgbm, is_stripped_xgboost
from privguard.models.sums.estimators import last_step
from privguard.models.sums.forests import is_stripped_tree

MOST_CHANGE = 0.005  # of a probability
_DEVIATIONS = 6  # of the sum of many rounding errors, which that change allows for
_BY_PRODUCTS = ("oob_decision_function_", "oob_improvement_", "oob_scores_", "evals_result_", "_sample_weight")


def _step(rounds: int, outputs: int) -> float:
    """The grid for boosted leaves. Probabilities move by at most a quarter of the gap between two margins' errors."""
    errors = rounds * (1 if outputs == 1 else 2)
    reach = min(errors / 2, _DEVIATIONS * math.sqrt(errors / 12))
    return 0.99 * 4 * MOST_CHANGE / reach


def _rounded(values: Any, step: float) -> np.ndarray:
    return np.round(np.asarray(values, np.float64) / step) * step


def _rounded_shares(shares: np.ndarray) -> np.ndarray:
    """[node, class], on a grid and still adding up to 1. The largest remainders are rounded up."""
    units = math.floor(1 / MOST_CHANGE) + 1
    whole, remainders = np.divmod(shares * units, 1)
    rank = np.argsort(np.argsort(-remainders, axis=1, kind="stable"), axis=1)
    return (whole + (rank < np.round(remainders.sum(axis=1, keepdims=True)))) / units


def _strip_tree(tree: Any, leaf_values: np.ndarray, other_value: float) -> None:
    state = tree.__getstate__()
    nodes = state["nodes"].copy()
    nodes["n_node_samples"] = nodes["weighted_n_node_samples"] = 1
    nodes["impurity"] = 0
    values = np.where(nodes["left_child"][:, None] < 0, leaf_values, other_value)
    tree.__setstate__(state | {"nodes": nodes, "values": np.ascontiguousarray(values[:, None])})


def _trees(model: Any) -> list[Any]:
    return [part.tree_ for part in np.ravel(model.estimators_)] if hasattr(model, "estimators_") else [model.tree_]


def _strip_forest(model: Any) -> None:
    for tree in _trees(model):
        _strip_tree(tree, _rounded_shares(tree.value[:, 0]), 1 / tree.value.shape[2])


def _strip_gradient_boosting(model: Any) -> None:
    # The exponential loss doubles its margins.
    step = _step(*model.estimators_.shape) / model.learning_rate / (2 if model.loss == "exponential" else 1)
    for tree in _trees(model):
        _strip_tree(tree, _rounded(tree.value[:, 0], step), 0)


def _strip_histogram(model: Any) -> None:
    step = _step(len(model._predictors), len(model._predictors[0]))
    for tree in (tree for iteration in model._predictors for tree in iteration):
        nodes = tree.nodes = tree.nodes.copy()
        nodes["value"] = np.where(nodes["is_leaf"], _rounded(nodes["value"], step), 0)
        nodes["count"] = 1
        nodes["gain"] = 0


def _strip_xgboost(model: Any) -> None:
    booster = model.get_booster()
    document, stored = xgboost_json(booster)
    if "trees" not in stored or any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in stored["trees"]):
        raise InputError("strip knows only XGBoost's trees with one value in each leaf.")
    outputs = len(set(stored["tree_info"]))
    step = _step(len(stored["trees"]) // outputs, outputs)
    for tree in stored["trees"]:
        is_leaf = np.array(tree["left_children"]) < 0
        values = _rounded(tree["split_conditions"], step)
        tree["split_conditions"] = np.where(is_leaf, values, tree["split_conditions"]).tolist()
        tree["base_weights"] = np.where(is_leaf, values, 0).tolist()
        tree["sum_hessian"] = [1.0] * len(is_leaf)
        tree["loss_changes"] = [0.0] * len(is_leaf)
    booster.load_model(bytearray(json.dumps(document).encode()))


def _strip_lightgbm(model: Any) -> None:
    text = model.booster_.model_to_string(num_iteration=-1)
    header, blocks = lightgbm_blocks(text)
    if any(block.get("is_linear") == "1" for block in blocks):
        raise InputError("strip knows only LightGBM's trees with one value in each leaf.")
    outputs = int(header["num_class"])
    slope = re.search(r"sigmoid:(\S+)", header.get("objective", ""))
    step = _step(len(blocks) // outputs, outputs) / (float(slope[1]) if slope else 1)
    starts = iter(block["internal_value"].split()[:1] for block in blocks[:outputs])

    def blanked(line: re.Match[str]) -> str:
        name, values = line[1], line[2].split()
        if name == "leaf_value":
            values = list(map(str, _rounded(values, step).tolist()))
        else:
            values = ["1" if name.endswith(("count", "weight")) else "0"] * len(values)
        if name == "internal_value":  # the first roots hold the classes' overall rates, as the leaves do too
            start = next(starts, [])
            values[: len(start)] = start
        return f"{name}={' '.join(values)}"

    text = re.sub(r"^(split_gain|(?:leaf|internal)_(?:value|weight|count))=(.*)$", blanked, text, flags=re.MULTILINE)
    model.booster_.model_from_string(re.sub(r"^tree_sizes=.*\n", "", text, flags=re.MULTILINE))


@dataclass(frozen=True)
class _Kind:
    cls: Any  # for `is_a`
    strip: Callable[[Any], None]
    is_stripped: Callable[[Any], bool]


def _has_stripped_trees(model: Any) -> bool:
    return any(map(is_stripped_tree, _trees(model)))


_KINDS = [
    _Kind((DecisionTreeClassifier, ForestClassifier), _strip_forest, _has_stripped_trees),
    _Kind(GradientBoostingClassifier, _strip_gradient_boosting, _has_stripped_trees),
    _Kind(HistGradientBoostingClassifier, _strip_histogram, is_stripped_histogram),
    _Kind(XGBOOST, _strip_xgboost, lambda model: is_stripped_xgboost(xgboost_json(model.get_booster())[1])),
    _Kind(
        LIGHTGBM,
        _strip_lightgbm,
        lambda model: is_stripped_lightgbm(lightgbm_blocks(model.booster_.model_to_string())[1]),
    ),
]


def _kind(model: Any) -> _Kind | None:
    last = last_step(model)
    return next((kind for kind in _KINDS if is_a(last, kind.cls) and is_classifier(last)), None)


def can_strip(model: Any) -> bool:
    return _kind(model) is not None


def check_can_strip(model: Any) -> _Kind:
    kind = _kind(model)
    if kind is None:
        name = type(last_step(model)).__name__
        raise InputError(f"strip is for classifiers of trees, forests and boosted trees, and {name} is none of them.")
    return kind


def is_stripped(model: Any) -> bool:
    kind = _kind(model)
    return kind is not None and kind.is_stripped(last_step(model))


def stripped(model: Any) -> Any:
    """A copy of a fitted tree model, alone or as the last step of a Pipeline."""
    kind = check_can_strip(model)
    copy = deepcopy(model)
    last = last_step(copy)
    if not hasattr(last, "classes_"):
        raise InputError(f"This {type(last).__name__} has not been fitted.")
    kind.strip(last)
    for name in _BY_PRODUCTS:
        vars(last).pop(name, None)
    return copy
