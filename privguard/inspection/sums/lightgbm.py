"""LightGBM's trees as an `Ensemble`."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from privguard.frameworks.boosters import Block, lightgbm_blocks, numbers
from privguard.frameworks.covers import has_covers
from privguard.inspection.sums.boosting import SINGLE, Ensemble, Leaves
from privguard.inspection.sums.ensembles import constrains
from privguard.inspection.sums.records import FittedCandidates
from privguard.inspection.sums.weights import with_shown_weights

_CLAMPS = ("monotone_constraints", "max_delta_step", "path_smooth", "use_quantized_grad")
_SIX_DIGITS = 1e-5  # all that an inner node's value is written with


def is_stripped_lightgbm(blocks: list[Block]) -> bool:
    """A real split has a gain."""
    gains = np.concatenate([numbers(block, "split_gain") for block in blocks])
    return not gains.any() if len(gains) else bool((numbers(blocks[0], "leaf_count") == 1).all())


def lightgbm_ensemble(model: Any, records: FittedCandidates) -> Ensemble | None:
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
    is_stripped = is_stripped_lightgbm(blocks) or (len(blocks) > outputs and not has_covers(_counts(blocks[0])))
    trees = [
        lightgbm_leaves(header, block, parameters, leaves, is_stripped)
        for block, leaves in zip(blocks, reached.T, strict=True)
    ]
    rate, l1, l2 = (float(parameters[name]) for name in ("learning_rate", "lambda_l1", "lambda_l2"))
    weights = records.class_weights(model)
    is_balanced = model.class_weight == "balanced" and records.numbers is None
    is_binary = parameters["objective"] == "binary"
    is_unbalance = is_binary and parameters["is_unbalance"] == "1"
    positive = float(parameters["scale_pos_weight"]) if is_binary else 1
    chances = _bagging(parameters, len(weights))
    counts = records.one_hot.sum(axis=0).clip(1)
    odds = counts[-1] / counts[0]  # of the members' classes, until the file shows better
    if parameters["boost_from_average"] == "0":
        start = np.zeros(outputs)
    elif is_balanced:
        start = np.array([unmoved_start(tree, -np.log(outputs), l1) for tree in trees[:outputs]])
    elif is_unbalance or positive != 1 or np.ptp(chances):
        tilted = _tilted_start(blocks[0], trees[0], parameters, weights, records.share * counts)
        start = np.array([unmoved_start(trees[0], tilted, l1)])
        odds = np.exp(start[0]) * weights[0] / weights[1]
    else:
        start = np.array([_start(blocks[at], trees[at], rate, l1, l2) for at in range(outputs)])
    weights[-1] *= positive
    if is_unbalance:  # the rarer class is raised to the other
        weights *= np.maximum([odds, 1 / odds], 1)
    trees[:outputs] = [less_start(tree, margin) for tree, margin in zip(trees, start, strict=False)]
    ensemble = Ensemble(
        trees,
        np.tile(start, (len(records), 1)),
        rate=rate,
        weights=weights,
        l1=l1,
        l2=l2,
        curvature=outputs / max(outputs - 1, 1),
        subsample=chances[records.one_hot.argmax(axis=1)],
        follows_rule=not any(constrains(parameters[name]) for name in _CLAMPS),
        is_stripped=is_stripped,
        precision=SINGLE,
    )
    if not is_stripped and (is_balanced or (is_unbalance and parameters["boost_from_average"] == "0")):
        return with_shown_weights(ensemble, trees[:outputs])
    return ensemble


def _counts(block: Block) -> np.ndarray:
    return np.r_[numbers(block, "leaf_count"), numbers(block, "internal_count")]


def lightgbm_leaves(
    header: Block, block: Block, parameters: dict[str, Any], reached: np.ndarray, is_stripped: bool = False
) -> Leaves:
    counts = numbers(block, "leaf_count") if has_covers(_counts(block)) else None
    hessians = None if is_stripped or block["num_leaves"] == "1" else numbers(block, "leaf_weight")
    return Leaves(reached, numbers(block, "leaf_value"), counts, hessians, _extra_l2(header, block, parameters))


def _extra_l2(header: Block, tree: Block, parameters: dict[str, Any]) -> np.ndarray:
    """[leaf]. One that hangs from a split of many categories is shrunk further."""
    bins = np.array([info.count(":") + 1 for info in header["feature_infos"].split()])
    is_many = bins[numbers(tree, "split_feature").astype(int)] > int(parameters["max_cat_to_onehot"])
    splits = is_many & (numbers(tree, "decision_type") % 2 == 1)
    children = np.r_[numbers(tree, "left_child")[splits], numbers(tree, "right_child")[splits]].astype(int)
    extra = np.zeros(int(tree["num_leaves"]))
    extra[~children[children < 0]] = float(parameters["cat_l2"])
    return extra


def _bagging(parameters: dict[str, str], classes: int) -> np.ndarray:
    """[class]: the chance that a tree draws a member. A fraction for each of two classes overrules the one for all."""
    if int(parameters["bagging_freq"]) <= 0:
        return np.ones(classes)
    by_class = np.array([float(parameters[f"{side}_bagging_fraction"]) for side in ("neg", "pos")])
    if parameters["objective"] == "binary" and by_class.min() < 1:
        return by_class
    return np.full(classes, float(parameters["bagging_fraction"]))


def less_start(first: Leaves, start: float) -> Leaves:
    """The first round's values include the starting margins."""
    return replace(first, values=first.values - start)


def root_value(block: Block) -> float:
    return float(np.r_[numbers(block, "internal_value"), numbers(block, "leaf_value")][0])


def _start(block: Block, first: Leaves, rate: float, l1: float, l2: float) -> float:
    """The first root's value, with the digits that its leaves add: their gradients cancel."""
    root = root_value(block)
    if first.hessians is None:
        return root
    sizes = first.hessians + l2 + first.extra_l2
    start = (first.values @ sizes + rate * l1 * np.sign(first.values - root).sum()) / sizes.sum()
    unmoved = unmoved_start(first, root, l1)
    if unmoved != root and abs(unmoved - start) < rate * l1 * len(sizes) / sizes.sum():
        return unmoved
    return float(start) if abs(start - root) < _SIX_DIGITS * abs(root) else unmoved


def unmoved_start(first: Leaves, start: float, l1: float) -> float:
    """A leaf that L1 holds at zero has all the digits of the `start`."""
    nearest = float(first.values[np.abs(first.values - start).argmin()])
    return nearest if l1 and abs(nearest - start) < _SIX_DIGITS * max(abs(start), 1) else start


def _tilted_start(
    block: Block, first: Leaves, parameters: dict[str, str], weights: np.ndarray, members: np.ndarray
) -> float:
    """The start ignores `scale_pos_weight`, `is_unbalance` and bagging by class, so the first root steps away.

    `weights` [2] are the classes' without those. Where two starts lead to that root, the one is taken that is nearer
    to the expected counts of `members` [2].
    """
    rate, l1, l2 = (float(parameters[name]) for name in ("learning_rate", "lambda_l1", "lambda_l2"))
    root = root_value(block)
    if block["num_leaves"] == "1":
        return root
    negative, positive = _bagging(parameters, 2)
    totals = weights * members

    def excess(start: Any) -> Any:
        is_unbalance = parameters["is_unbalance"] == "1"
        ratio = weights[1] / weights[0] * np.exp(-start) if is_unbalance else float(parameters["scale_pos_weight"])
        gain = ratio * positive / negative - 1
        raised = 1 + expit(start) * gain
        expected = negative * totals.sum() * raised * expit(start) * expit(-start)
        hessian = expected if first.hessians is None else first.hessians.sum()
        return start + rate * np.sign(gain) * np.maximum(abs(gain) / raised * hessian - l1, 0) / (hessian + l2) - root

    guess = np.log(totals[1] / totals[0])
    nearby = guess + np.linspace(-2, 2, 4001)
    crossings = np.flatnonzero(np.diff(np.sign(excess(nearby))))
    if not len(crossings):
        return float(nearby[np.abs(excess(nearby)).argmin()])
    return float(brentq(excess, *nearby[crossings[np.abs(nearby[crossings] - guess).argmin()] :][:2]))
