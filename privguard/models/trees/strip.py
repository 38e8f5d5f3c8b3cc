"""Removing a tree model's training statistics.

Its covers get noise, its leaves lose their last digits, and all else that prediction does not need is blanked.
"""

import json
import math
import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.dummy import DummyRegressor
from sklearn.ensemble._forest import ForestClassifier, ForestRegressor
from sklearn.ensemble._gb import BaseGradientBoosting
from sklearn.ensemble._hist_gradient_boosting.gradient_boosting import BaseHistGradientBoosting
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.tree import BaseDecisionTree

from privguard.errors import InputError
from privguard.frameworks.boosters import LIGHTGBM, XGBOOST, Block, lightgbm_blocks, numbers, xgboost_json
from privguard.frameworks.cloning import is_fitted
from privguard.frameworks.contents import is_a
from privguard.frameworks.covers import Nodes, noised_covers, xgboost_unit
from privguard.inspection.sums.ensembles import is_stripped_histogram, is_stripped_xgboost
from privguard.inspection.sums.estimators import last_step
from privguard.inspection.sums.forests import are_stripped, trees_of
from privguard.inspection.sums.lightgbm import is_stripped_lightgbm

MOST_CHANGE = 0.005  # of a probability
MOST_RELATIVE_CHANGE = 0.02  # of a regressor's prediction, in standard deviations of its predictions
_DEVIATIONS = 6  # of the sum of many rounding errors, which those changes allow for
_BY_PRODUCTS = """
    oob_decision_function_ oob_prediction_ oob_improvement_ oob_score_ oob_scores_ train_score_ validation_score_
    evals_result_ _sample_weight
""".split()  # noqa: SIM905


def _spread(trees: Sequence[Nodes]) -> float:
    """The standard deviation that the sum of independent trees would have. Trees that agree spread it further."""
    variance = 0.0
    for tree in trees:
        leaves = tree.leaves
        covers = tree.covers[leaves] if tree.covers[leaves].any() else None
        variance += float(np.cov(tree.values[leaves], aweights=covers, ddof=0))
    return math.sqrt(variance)


def _reach(errors: int) -> float:
    """How many steps that many rounding errors add up to."""
    return min(errors / 2, _DEVIATIONS * math.sqrt(errors / 12))


def _step(model: Any, trees: Sequence[Nodes], outputs: int, slope: float = 1) -> float:
    """The grid for boosted leaves. Probabilities move by at most a quarter of the gap between two margins' errors."""
    if is_classifier(model):
        return 0.99 * 4 * MOST_CHANGE / slope / _reach(len(trees) // outputs * min(outputs, 2))
    _check_one_target(outputs)
    return MOST_RELATIVE_CHANGE * _spread(trees) / _reach(len(trees) + 1)


def _check_one_target(targets: int) -> None:
    if targets > 1:
        raise InputError(f"strip knows only models of one target, and this one predicts {targets}.")


def _rounded(values: Any, step: float) -> np.ndarray:
    exact = np.asarray(values, np.float64)
    return np.round(exact / step) * step if step else exact


def _at_leaves(tree: Nodes, values: np.ndarray, elsewhere: float = 0) -> np.ndarray:
    leaves = tree.leaves
    kept = np.full_like(values, elsewhere)
    kept[leaves] = values[leaves]
    return kept


def _rounded_shares(shares: np.ndarray) -> np.ndarray:
    """[node, class], on a grid and still adding up to 1. The largest remainders are rounded up."""
    units = math.floor(1 / MOST_CHANGE) + 1
    whole, remainders = np.divmod(shares * units, 1)
    rank = np.argsort(np.argsort(-remainders, axis=1, kind="stable"), axis=1)
    return (whole + (rank < np.round(remainders.sum(axis=1, keepdims=True)))) / units


def _tree_nodes(tree: Any) -> Nodes:
    values = tree.value if tree.value[0].size > 1 else tree.value[:, 0, 0]
    return Nodes(tree.children_left, tree.children_right, tree.weighted_n_node_samples, values)


def _strip_trees(model: Any, rounded: Callable[[Nodes], np.ndarray]) -> None:
    stored = trees_of(model)
    trees = [_tree_nodes(tree) for tree in stored]
    unit = stored[0].weighted_n_node_samples[0] / max(stored[0].n_node_samples[0], 1)
    for tree, exact, covers in zip(stored, trees, noised_covers(trees, unit, whole=False), strict=True):
        state = tree.__getstate__()
        nodes = state["nodes"].copy()
        nodes["weighted_n_node_samples"] = covers
        nodes["n_node_samples"] = np.ceil(covers)
        nodes["impurity"] = 0
        tree.__setstate__(state | {"nodes": nodes, "values": rounded(exact).reshape(tree.value.shape)})


def _strip_forest(model: Any) -> None:
    if is_classifier(model):
        classes = np.max(model.n_classes_)
        _strip_trees(
            model,
            lambda tree: _at_leaves(
                tree, _rounded_shares(tree.values.reshape(-1, classes)).reshape(tree.values.shape), 1 / classes
            ),
        )
        return
    _check_one_target(model.n_outputs_)
    trees = [_tree_nodes(tree) for tree in trees_of(model)]
    # Its trees share their leaves' values, so their rounding errors need not cancel.
    step = 0.99 * 2 * MOST_RELATIVE_CHANGE * _spread(trees) / len(trees)
    _strip_trees(model, lambda tree: _at_leaves(tree, _rounded(tree.values, step)))


def _strip_gradient_boosting(model: Any) -> None:
    trees = [_tree_nodes(tree) for tree in trees_of(model)]
    slope = model.learning_rate * (2 if model.loss == "exponential" else 1)
    step = _step(model, trees, model.estimators_.shape[1], slope)
    _strip_trees(model, lambda tree: _at_leaves(tree, _rounded(tree.values, step)))
    if isinstance(model.init_, DummyRegressor):  # a median is one member's label
        model.init_.constant_ = _rounded(model.init_.constant_, step * slope)
        model._loss = model._get_loss(sample_weight=None)  # Huber's keeps one member's residual


def _strip_histogram(model: Any) -> None:
    stored = [tree for iteration in model._predictors for tree in iteration]
    trees = [_histogram_nodes(tree.nodes) for tree in stored]
    step = _step(model, trees, model.n_trees_per_iteration_)
    for tree, exact, covers in zip(stored, trees, noised_covers(trees, 1, whole=True), strict=True):
        nodes = tree.nodes = tree.nodes.copy()
        nodes["value"] = _at_leaves(exact, _rounded(exact.values, step))
        nodes["count"] = covers
        nodes["gain"] = 0
    if not is_classifier(model):
        model._baseline_prediction = _rounded(model._baseline_prediction, step)


def _histogram_nodes(nodes: np.ndarray) -> Nodes:
    left, right = (np.where(nodes["is_leaf"], -1, nodes[side].astype(int)) for side in ("left", "right"))
    return Nodes(left, right, nodes["count"], nodes["value"])


def _drop_bins(model: Any) -> None:
    """Prediction needs only the categories. A column's count of bins can be that of its distinct values."""
    bins = model._bin_mapper
    for column in np.flatnonzero(bins.is_categorical_ == 0):
        bins.bin_thresholds_[column] = np.zeros(0)
        bins.n_bins_non_missing_[column] = 1
    for tree in (tree for iteration in model._predictors for tree in iteration):
        tree.nodes = tree.nodes.copy()
        tree.nodes["bin_threshold"] = 0


def _strip_xgboost(model: Any) -> None:
    booster = model.get_booster()
    document, stored = xgboost_json(booster)
    if "trees" not in stored or any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in stored["trees"]):
        raise InputError("strip knows only XGBoost's trees with one value in each leaf.")
    learner = document["learner"]
    objective = learner["objective"]["name"]
    names = ("left_children", "right_children", "sum_hessian", "split_conditions")
    trees = [Nodes(*(np.array(tree[name]) for name in names)) for tree in stored["trees"]]
    weights = learner["gradient_booster"].get("weight_drop", [1] * len(trees))  # DART's
    weighted = [replace(tree, values=weight * tree.values) for tree, weight in zip(trees, weights, strict=True)]
    step = _step(model, weighted, len(set(stored["tree_info"])))
    noised = noised_covers(trees, xgboost_unit(objective, trees[0].covers), whole=False)
    for tree, exact, covers in zip(stored["trees"], trees, noised, strict=True):
        values = _at_leaves(exact, _rounded(exact.values, step))
        tree["split_conditions"] = np.where(exact.left < 0, values, exact.values).tolist()
        tree["base_weights"] = values.tolist()
        tree["sum_hessian"] = covers.tolist()
        tree["loss_changes"] = [0.0] * len(covers)
    if objective in ("reg:absoluteerror", "reg:quantileerror"):  # these start from one member's label
        sizes = learner["learner_model_param"]
        start = sizes["base_score"].strip("[]")  # XGBoost 2 silently takes 0.5 for one with too many digits
        sizes["base_score"] = sizes["base_score"].replace(start, f"{_rounded(start, step):.7E}")
    booster.load_model(bytearray(json.dumps(document).encode()))


def _strip_lightgbm(model: Any) -> None:
    text = model.booster_.model_to_string(num_iteration=-1)
    header, blocks = lightgbm_blocks(text)
    if any(block.get("is_linear") == "1" for block in blocks):
        raise InputError("strip knows only LightGBM's trees with one value in each leaf.")
    outputs = int(header["num_class"])
    slope = re.search(r"sigmoid:(\S+)", header.get("objective", ""))
    trees = [_lightgbm_nodes(block) for block in blocks]
    step = _step(model, trees, outputs, float(slope[1]) if slope else 1)
    lines = []
    for index, (block, covers) in enumerate(zip(blocks, noised_covers(trees, 1, whole=True), strict=True)):
        inner, leaves = np.split(covers.astype(int), [len(covers) // 2])
        values = np.zeros(len(inner))
        if index < outputs:  # the first roots hold the starting margins, as the leaves do too
            values[:1] = _rounded(numbers(block, "internal_value")[:1], 0 if is_classifier(model) else step)
        changes = {
            "split_gain": np.zeros_like(inner),
            "leaf_value": _rounded(numbers(block, "leaf_value"), step),
            "leaf_weight": leaves,
            "leaf_count": leaves,
            "internal_value": values,
            "internal_weight": inner,
            "internal_count": inner,
        }
        block |= {name: " ".join(map(str, changed.tolist())) for name, changed in changes.items()}
        lines += [f"Tree={index}", *(f"{name}={value}" for name, value in block.items()), "", ""]
    _load_lightgbm(model, "\n".join([text.partition("\nTree=")[0], *lines]) + text[text.index("\nend of trees") :])


def _lightgbm_nodes(block: Block) -> Nodes:
    """The inner nodes, and then the leaves. LightGBM writes leaf i as the child -i - 1."""
    values = numbers(block, "leaf_value")
    inner = len(values) - 1
    sides = (numbers(block, name).astype(int) for name in ("left_child", "right_child"))
    left, right = (np.r_[np.where(side < 0, inner + ~side, side), np.full(len(values), -1)] for side in sides)
    counts = np.r_[numbers(block, "internal_count"), np.resize(numbers(block, "leaf_count"), len(values))]
    return Nodes(left, right, counts, np.r_[np.zeros(inner), values])


def _drop_ranges(model: Any) -> None:
    """Each numeric column's least and greatest value, and the scores from training."""
    text = model.booster_.model_to_string(num_iteration=-1)
    infos = re.compile(r"^feature_infos=.*$", re.MULTILINE)
    _load_lightgbm(model, infos.sub(lambda line: re.sub(r"\[\S+\]", "none", line[0]), text, count=1))
    model._evals_result, model._best_score, model.booster_.best_score = {}, {}, {}


def _load_lightgbm(model: Any, text: str) -> None:
    model.booster_.model_from_string(re.sub(r"^tree_sizes=.*\n", "", text, flags=re.MULTILINE))


@dataclass(frozen=True)
class _Kind:
    cls: Any  # for `is_a`
    strip: Callable[[Any], None]
    is_stripped: Callable[[Any], bool]
    drop_rest: Callable[[Any], None] = lambda model: None  # what it stores beside its trees


def _has_stripped_trees(model: Any) -> bool:
    return are_stripped(trees_of(model))


_KINDS = [
    _Kind((BaseDecisionTree, ForestClassifier, ForestRegressor), _strip_forest, _has_stripped_trees),
    _Kind(BaseGradientBoosting, _strip_gradient_boosting, _has_stripped_trees),
    _Kind(BaseHistGradientBoosting, _strip_histogram, is_stripped_histogram, _drop_bins),
    _Kind(XGBOOST, _strip_xgboost, lambda model: is_stripped_xgboost(xgboost_json(model.get_booster())[1])),
    _Kind(
        LIGHTGBM,
        _strip_lightgbm,
        lambda model: is_stripped_lightgbm(lightgbm_blocks(model.booster_.model_to_string())[1]),
        _drop_ranges,
    ),
]


def _kind(model: Any) -> _Kind | None:
    return next((kind for kind in _KINDS if is_a(model, kind.cls)), None)


def _predicting(model: Any) -> list[Any]:
    """The estimator that gives its answers, or the one for each label."""
    last = last_step(model)
    if isinstance(last, MultiOutputClassifier):
        return [last_step(part) for part in getattr(last, "estimators_", [last.estimator])]
    return [last]


def can_strip(model: Any) -> bool:
    return all(map(_kind, _predicting(model)))


def check_can_strip(model: Any) -> None:
    if can_strip(model):
        return
    part = _predicting(model)[0]
    advice = " For several labels, use MultiOutputClassifier." if isinstance(part, OneVsRestClassifier) else ""
    raise InputError(
        f"strip is for trees, forests and boosted trees, and {type(part).__name__} is none of them.{advice}"
    )


def is_stripped(model: Any) -> bool:
    return all((kind := _kind(part)) and kind.is_stripped(part) for part in _predicting(model))


def stripped(model: Any) -> Any:
    """A copy of a fitted tree model, alone or as the last step of a Pipeline."""
    check_can_strip(model)
    copy = deepcopy(model)
    for part in _predicting(copy):
        kind = _kind(part)
        assert kind
        if not is_fitted(part):
            raise InputError(f"This {type(part).__name__} has not been fitted.")
        if not kind.is_stripped(part):
            kind.strip(part)
        kind.drop_rest(part)
        for name in _BY_PRODUCTS:
            vars(part).pop(name, None)
    return copy
