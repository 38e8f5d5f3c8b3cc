"""XGBoost's and scikit-learn's boosted trees as an `Ensemble`. None stands for those that follow another rule."""

import re
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from privguard.extras import require
from privguard.frameworks.boosters import xgboost_json
from privguard.frameworks.covers import has_covers, xgboost_unit
from privguard.inspection.equations.systems import LeafSums
from privguard.inspection.sums.boosting import SINGLE, Ensemble, Leaves, residuals
from privguard.inspection.sums.forests import are_stripped, trees_of
from privguard.inspection.sums.records import FittedCandidates
from privguard.inspection.sums.weights import with_shown_weights

_SKLEARN_LOSSES = ("log_loss", "squared_error")


def _start(margins: np.ndarray, trees: list[Leaves]) -> np.ndarray:
    """The final margins less what the trees added. It is the same for every record, but for rounding."""
    start = margins.reshape(len(margins), -1).astype(np.float64)
    for index, tree in enumerate(trees):
        start[:, index % start.shape[1]] -= tree.values[tree.reached]
    return np.broadcast_to(start.mean(axis=0), start.shape)


def _setting(parameters: dict[str, Any], default: float, *names: str) -> float:
    """By the first of its aliases that is set."""
    return next((float(parameters[name]) for name in names if parameters.get(name) is not None), default)


def constrains(setting: Any) -> bool:
    """Whether a setting, as a number, a text, a list or a table, has any value but zero."""
    values = list(setting.values()) if isinstance(setting, dict) else setting
    return bool(re.search("[1-9]", str(values)))


def xgboost_ensemble(model: Any, records: FittedCandidates) -> Ensemble | None:
    document, stored = xgboost_json(model.get_booster())
    learner = document["learner"]
    objective, parameters = learner["objective"]["name"], model.get_params()
    losses = ("binary:logistic", "multi:softprob", "multi:softmax", "reg:squarederror")
    if learner["gradient_booster"]["name"] != "gbtree" or objective not in losses or callable(model.objective):
        return None
    if parameters.get("sampling_method") == "gradient_based" and _setting(parameters, 1, "subsample") < 1:
        return None
    rounds = model.get_booster().num_boosted_rounds()
    margins = model.predict(records.inputs, output_margin=True, iteration_range=(0, rounds)).reshape(len(records), -1)
    if len(stored["trees"]) != rounds * margins.shape[1]:  # a forest in each round, or one tree for all classes
        return None
    # Its own `apply` refuses categories in 2.1.
    matrix = require("xgboost", "An XGBoost model").DMatrix(
        records.inputs, missing=model.missing, feature_types=model.feature_types, enable_categorical=True, nthread=1
    )
    reached = model.get_booster().predict(matrix, pred_leaf=True).reshape(len(records), -1).astype(np.int32)
    covers = [np.array(tree["sum_hessian"]) for tree in stored["trees"]]
    trees = [
        Leaves(leaves, np.array(tree["split_conditions"]), hessians=sums if has_covers(sums) else None)
        for tree, sums, leaves in zip(stored["trees"], covers, reached.T, strict=True)
    ]
    weights = np.ones(records.one_hot.shape[1])
    if objective == "binary:logistic":
        weights[-1] = _setting(parameters, 1, "scale_pos_weight")
    return Ensemble(
        trees,
        _start(margins, trees),
        rate=_setting(parameters, 0.3, "learning_rate", "eta"),
        weights=weights,
        l1=_setting(parameters, 0, "reg_alpha", "alpha"),
        l2=_setting(parameters, 1, "reg_lambda", "lambda"),
        curvature=2 if objective.startswith("multi:") else 1,
        subsample=_setting(parameters, 1, "subsample"),
        follows_rule=not (constrains(parameters.get("monotone_constraints")) or parameters.get("max_delta_step")),
        is_stripped=is_stripped_xgboost(stored) or not has_covers(covers[0]),
        unit=xgboost_unit(objective, covers[0]),
        precision=SINGLE,
    )


def is_stripped_xgboost(stored: dict[str, Any]) -> bool:
    """A real split has a gain."""
    trees = stored.get("trees", [])
    splitting = [tree for tree in trees if tree["left_children"][0] >= 0]
    if splitting:
        return not any(any(tree["loss_changes"]) for tree in splitting)
    return bool(trees) and trees[0].get("sum_hessian", [0])[0] == 1  # 2.1 stores none for vector leaves


def is_stripped_histogram(model: Any) -> bool:
    """A real split has a gain, and a real leaf has one below zero."""
    return not any(tree.nodes["gain"].any() for iteration in model._predictors for tree in iteration)


def _margins(model: Any, records: FittedCandidates) -> np.ndarray:
    return np.asarray(getattr(model, "decision_function", model.predict)(records.inputs))


def histogram_ensemble(model: Any, records: FittedCandidates) -> Ensemble | None:
    """For scikit-learn's histogram gradient boosting, which has no `apply`."""
    if model.loss not in _SKLEARN_LOSSES:
        return None
    inputs = model._preprocess_X(records.inputs, reset=False)
    categories = model._bin_mapper.make_known_categories_bitsets()
    trees = []
    for tree in (tree for iteration in model._predictors for tree in iteration):
        numbered = copy(tree)
        numbered.nodes = tree.nodes.copy()
        numbered.nodes["value"] = np.arange(len(tree.nodes))
        # A threshold can be a member's own value, whose last digit a text file or a Pipeline's step may have changed.
        numbered.nodes["num_threshold"] *= 1 + 1e-11 * np.sign(tree.nodes["num_threshold"])
        leaves = numbered.predict(inputs, *categories, n_threads=1).astype(np.int32)
        counts = tree.nodes["count"] if has_covers(tree.nodes["count"]) else None
        trees.append(Leaves(leaves, tree.nodes["value"], counts))
    ensemble = Ensemble(
        trees,
        np.tile(model._baseline_prediction, (len(records), 1)),
        model.learning_rate,
        records.class_weights(model),
        l2=model.l2_regularization,
        follows_rule=not constrains(model.monotonic_cst),
        is_stripped=is_stripped_histogram(model) or trees[0].counts is None,
    )
    if getattr(model, "class_weight", None) != "balanced" or ensemble.is_stripped:
        return ensemble
    firsts = [
        replace(tree, hessians=_first_hessians(stored.nodes, ensemble.rate, ensemble.l2))
        for tree, stored in zip(trees, model._predictors[0], strict=False)
    ]
    return with_shown_weights(ensemble, firsts)


def _first_hessians(nodes: np.ndarray, rate: float, l2: float) -> np.ndarray:
    """[node], and NaN but at leaves. A split's gain and its three values give its children's sums of hessians."""
    steps = np.where(nodes["is_leaf"], nodes["value"] / rate, nodes["value"])
    splits = np.flatnonzero(nodes["is_leaf"] == 0)
    hessians = np.full(len(nodes), np.nan)
    for own, other in (("left", "right"), ("right", "left")):
        parent, child, sibling = steps[splits], steps[nodes[own][splits]], steps[nodes[other][splits]]
        with np.errstate(divide="ignore", invalid="ignore"):
            shrunk = (nodes["gain"][splits] + l2 * parent * sibling) / ((child - parent) * (child - sibling))
        hessians[nodes[own][splits]] = shrunk - l2
    return np.where(nodes["is_leaf"], hessians, np.nan)


def gradient_boosting_ensemble(model: Any, records: FittedCandidates) -> Ensemble | None:
    """For scikit-learn's other gradient boosting."""
    if model.loss not in _SKLEARN_LOSSES or model.init not in (None, "zero"):
        return None
    stored = trees_of(model)
    is_stripped = are_stripped(stored) or not has_covers(stored[0].n_node_samples)
    inputs = records.matrix.astype(np.float32)
    trees = []
    for part, tree in zip(model.estimators_.ravel(), stored, strict=True):
        counts = tree.weighted_n_node_samples if is_stripped else tree.n_node_samples
        values = model.learning_rate * tree.value[:, 0, 0]
        trees.append(Leaves(part.apply(inputs), values, counts if has_covers(counts) else None))
    start = _start(_margins(model, records), trees)
    outputs = start.shape[1]
    return Ensemble(
        trees,
        start,
        model.learning_rate,
        weights=np.ones(records.one_hot.shape[1]),
        curvature=outputs / max(outputs - 1, 1),
        subsample=model.subsample,
        more=[] if is_stripped else list(_moments(model, start, trees, records)),
        is_stripped=is_stripped,
    )


def _moments(model: Any, start: np.ndarray, trees: list[Leaves], records: FittedCandidates) -> Iterator[LeafSums]:
    """The nodes just above its leaves keep the mean and the variance of their members' residuals."""
    inputs = records.matrix.astype(np.float32)
    margins = start.copy()
    for index, (part, leaves) in enumerate(zip(model.estimators_.ravel(), trees, strict=True)):
        output = index % margins.shape[1]
        if output == 0:
            errors, _ = residuals(margins, records)
        tree = part.tree_
        is_leaf = tree.children_left < 0
        above = np.flatnonzero(~is_leaf & (is_leaf[tree.children_left] | is_leaf[tree.children_right]))
        passes = sparse.csr_array(part.decision_path(inputs).T)[above]
        means, counts = tree.value[above, 0, 0], tree.n_node_samples[above]
        yield LeafSums((passes * errors[:, output]).tocsr(), counts * means)
        yield LeafSums((passes * errors[:, output] ** 2).tocsr(), counts * (tree.impurity[above] + means**2))
        margins[:, output] += leaves.values[leaves.reached]
