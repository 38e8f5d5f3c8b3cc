"""Each library's boosted trees, as one `Ensemble`. None stands for a kind whose sums follow another rule."""

import re
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit

from privguard.equations.systems import LeafSums
from privguard.models.boosters import Block, lightgbm_blocks, numbers, xgboost_json
from privguard.models.sums.boosting import Ensemble, Leaves, residuals
from privguard.models.sums.forests import is_stripped_tree
from privguard.models.sums.records import Records

_SKLEARN_LOSSES = ("log_loss", "squared_error")
_LIGHTGBM_SUMS = ("leaf_count", "leaf_weight")
_LIGHTGBM_CLAMPS = ("monotone_constraints", "max_delta_step", "path_smooth", "use_quantized_grad")


def _start(margins: np.ndarray, trees: list[Leaves]) -> np.ndarray:
    """The final margins less what the trees added. It is the same for every record, but for rounding."""
    start = margins.reshape(len(margins), -1).astype(np.float64)
    for index, tree in enumerate(trees):
        start[:, index % start.shape[1]] -= tree.values[tree.reached]
    return np.broadcast_to(start.mean(axis=0), start.shape)


def _positive_weight(records: Records, weight: float) -> np.ndarray:
    return np.where(records.one_hot[:, 1:] > 0, weight, 1.0) if records.one_hot.shape[1] == 2 else np.ones((1, 1))


def _setting(parameters: dict[str, Any], default: float, *names: str) -> float:
    """By the first of its aliases that is set."""
    return next((float(parameters[name]) for name in names if parameters.get(name) is not None), default)


def _constrains(setting: Any) -> bool:
    """Whether a setting, as a number, a text, a list or a table, has any value but zero."""
    values = list(setting.values()) if isinstance(setting, dict) else setting
    return bool(re.search("[1-9]", str(values)))


def xgboost_ensemble(model: Any, records: Records) -> Ensemble | None:
    document, stored = xgboost_json(model.get_booster())
    learner = document["learner"]
    losses = ("binary:logistic", "multi:softprob", "multi:softmax", "reg:squarederror")
    if learner["gradient_booster"]["name"] != "gbtree" or learner["objective"]["name"] not in losses:
        return None
    rounds = model.get_booster().num_boosted_rounds()
    margins = model.predict(records.inputs, output_margin=True, iteration_range=(0, rounds)).reshape(len(records), -1)
    if len(stored["trees"]) != rounds * margins.shape[1]:  # a forest in each round, or one tree for all classes
        return None
    reached = model.apply(records.inputs, iteration_range=(0, rounds)).reshape(len(records), -1).astype(np.int32)
    is_stripped = is_stripped_xgboost(stored)
    trees = [
        Leaves(
            leaves, np.array(tree["split_conditions"]), hessians=None if is_stripped else np.array(tree["sum_hessian"])
        )
        for tree, leaves in zip(stored["trees"], reached.T, strict=True)
    ]
    parameters = model.get_params()
    return Ensemble(
        trees,
        _start(margins, trees),
        rate=_setting(parameters, 0.3, "learning_rate", "eta"),
        weights=_positive_weight(records, _setting(parameters, 1, "scale_pos_weight")),
        l1=_setting(parameters, 0, "reg_alpha", "alpha"),
        l2=_setting(parameters, 1, "reg_lambda", "lambda"),
        curvature=1 if margins.shape[1] == 1 else 2,
        subsample=_setting(parameters, 1, "subsample"),
        follows_rule=not (_constrains(parameters.get("monotone_constraints")) or parameters.get("max_delta_step")),
    )


def is_stripped_xgboost(stored: dict[str, Any]) -> bool:
    return "trees" in stored and all(cover == 1 for tree in stored["trees"] for cover in tree["sum_hessian"])


def is_stripped_lightgbm(blocks: list[dict[str, str]]) -> bool:
    return all((numbers(block, "leaf_count") == 1).all() for block in blocks)


def lightgbm_ensemble(model: Any, records: Records) -> Ensemble | None:
    text = model.booster_.model_to_string(num_iteration=-1)
    header, blocks = lightgbm_blocks(text)
    lines = text.partition("\nparameters:\n")[2].splitlines()
    parameters = dict(line.strip("[]").split(": ", 1) for line in lines if line.startswith("["))
    is_plain = parameters["boosting"] == "gbdt" and parameters["data_sample_strategy"] == "bagging"
    is_known_loss = parameters["objective"] in ("binary", "multiclass", "regression") and parameters["sigmoid"] == "1"
    if not (is_plain and is_known_loss) or parameters["reg_sqrt"] == "1" or parameters["linear_tree"] == "1":
        return None
    outputs = int(header["num_class"])
    reached = model.predict(records.inputs, pred_leaf=True, num_iteration=-1).reshape(len(records), -1)
    rate, l1, l2 = (float(parameters[name]) for name in ("learning_rate", "lambda_l1", "lambda_l2"))
    # The first trees' values include the starting margins.
    start = [np.r_[numbers(block, "internal_value"), numbers(block, "leaf_value")][0] for block in blocks[:outputs]]
    weights = records.weights(model)
    is_binary = parameters["objective"] == "binary"
    if is_binary:
        start[0], positive = _lightgbm_balance(start[0], rate, parameters)
        weights = weights * _positive_weight(records, positive)
    is_stripped = is_stripped_lightgbm(blocks)
    trees = []
    for index, (block, leaves) in enumerate(zip(blocks, reached.T, strict=True)):
        values = numbers(block, "leaf_value") - (start[index] if index < outputs else 0)
        sums = [] if is_stripped else [np.resize(numbers(block, name), len(values)) for name in _LIGHTGBM_SUMS]
        trees.append(replace(Leaves(leaves, values, *sums), extra_l2=lightgbm_extra_l2(header, block, parameters)))
    if is_binary and model.class_weight == "balanced" and not is_stripped:
        weights = records.one_hot @ class_weights(trees[0], start[0], rate, l1, l2)[0][:, None]
    return Ensemble(
        trees,
        np.tile(start, (len(records), 1)),
        rate=rate,
        weights=weights,
        l1=l1,
        l2=l2,
        curvature=outputs / max(outputs - 1, 1),
        subsample=float(parameters["bagging_fraction"]) if parameters["bagging_freq"] != "0" else 1,
        follows_rule=not any(_constrains(parameters[name]) for name in _LIGHTGBM_CLAMPS),
    )


def _lightgbm_balance(root: float, rate: float, parameters: dict[str, str]) -> tuple[float, float]:
    """The starting margin, and the positives' weight. The start ignores that weight, so the first `root` steps away."""

    def weight(start: float) -> float:
        return float(np.exp(-start)) if parameters["is_unbalance"] == "1" else float(parameters["scale_pos_weight"])

    def excess(start: float) -> float:
        return float(start + rate * (weight(start) - 1) / (1 + expit(start) * (weight(start) - 1)) - root)

    nearby = root + np.linspace(1, -8, 91)
    signs = np.sign([excess(start) for start in nearby])
    crossings = np.flatnonzero(signs[:-1] != signs[1:])
    start = float(brentq(excess, *nearby[crossings[0] :][:2])) if len(crossings) else root
    return start, weight(start)


def lightgbm_extra_l2(header: Block, tree: Block, parameters: dict[str, Any]) -> np.ndarray:
    """[leaf]. One that hangs from a split of many categories is shrunk further."""
    bins = np.array([info.count(":") + 1 for info in header["feature_infos"].split()])
    is_many = bins[numbers(tree, "split_feature").astype(int)] > int(parameters["max_cat_to_onehot"])
    splits = is_many & (numbers(tree, "decision_type") % 2 == 1)
    children = np.r_[numbers(tree, "left_child")[splits], numbers(tree, "right_child")[splits]].astype(int)
    extra = np.zeros(int(tree["num_leaves"]))
    extra[~children[children < 0]] = float(parameters["cat_l2"])
    return extra


def class_weights(first: Leaves, start: float, rate: float, l1: float, l2: float) -> tuple[np.ndarray, float]:
    """Of two classes, with the usual error that they leave in a leaf's count.

    In the first tree, a leaf's sums give each class's total weight, and those must fit its count.
    """
    assert first.hessians is not None and first.counts is not None
    steps = first.values / rate
    gradients = steps * (first.hessians + l2 + first.extra_l2) + l1 * np.sign(steps)
    chance = expit(start)
    totals = np.column_stack([first.hessians / chance - gradients, first.hessians / (1 - chance) + gradients])
    known = (steps != 0) | (l1 == 0)
    inverse = np.linalg.lstsq(totals[known], first.counts[known])[0]
    return 1 / inverse, float(np.median(np.abs(totals @ inverse / first.counts - 1)))


def is_stripped_histogram(model: Any) -> bool:
    return bool(model._predictors[0][0].nodes["count"][0] == 1)


def _margins(model: Any, records: Records) -> np.ndarray:
    return np.asarray(getattr(model, "decision_function", model.predict)(records.inputs))


def histogram_ensemble(model: Any, records: Records) -> Ensemble | None:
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
        leaves = numbered.predict(inputs, *categories, n_threads=1).astype(np.int32)
        trees.append(Leaves(leaves, tree.nodes["value"], None if is_stripped_histogram(model) else tree.nodes["count"]))
    start = _start(_margins(model, records), trees)
    is_free = not _constrains(model.monotonic_cst)
    return Ensemble(
        trees, start, model.learning_rate, records.weights(model), l2=model.l2_regularization, follows_rule=is_free
    )


def gradient_boosting_ensemble(model: Any, records: Records) -> Ensemble | None:
    """For scikit-learn's other gradient boosting."""
    if model.loss not in _SKLEARN_LOSSES or model.init not in (None, "zero"):
        return None
    stored = [part.tree_ for part in model.estimators_.ravel()]
    is_stripped = any(map(is_stripped_tree, stored))
    inputs = records.matrix.astype(np.float32)
    trees = [
        Leaves(
            part.apply(inputs), model.learning_rate * tree.value[:, 0, 0], None if is_stripped else tree.n_node_samples
        )
        for part, tree in zip(model.estimators_.ravel(), stored, strict=True)
    ]
    start = _start(_margins(model, records), trees)
    outputs = start.shape[1]
    return Ensemble(
        trees,
        start,
        model.learning_rate,
        weights=np.ones((1, 1)),
        curvature=outputs / max(outputs - 1, 1),
        subsample=model.subsample,
        more=[] if is_stripped else list(_moments(model, start, trees, records)),
    )


def _moments(model: Any, start: np.ndarray, trees: list[Leaves], records: Records) -> Iterator[LeafSums]:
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
