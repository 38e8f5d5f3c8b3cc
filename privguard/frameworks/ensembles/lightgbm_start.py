"""LightGBM's starting margin, which it adds to its first trees' values and stores nowhere else."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from privguard.frameworks.ensembles.base import Tree

_SIX_DIGITS = 1e-5  # all that an inner node's value is written with


def regularization(parameters: dict[str, Any]) -> tuple[float, float, float]:
    """The learning rate, and the L1 and L2 penalties."""
    return float(parameters["learning_rate"]), float(parameters["lambda_l1"]), float(parameters["lambda_l2"])


def bagging(parameters: dict[str, str], classes: int) -> np.ndarray:
    """[class]: the chance that a tree draws a member. A fraction for each of two classes overrules the one for all."""
    if int(parameters["bagging_freq"]) <= 0:
        return np.ones(classes)
    by_class = np.array([float(parameters[f"{side}_bagging_fraction"]) for side in ("neg", "pos")])
    if parameters["objective"] == "binary" and by_class.min() < 1:
        return by_class
    return np.full(classes, float(parameters["bagging_fraction"]))


def less_start(first: Tree, start: float) -> Tree:
    return replace(first, values=first.values - start)


def with_all_digits(start: float, first: Tree, l1: float) -> float:
    """A leaf that L1 holds at zero has all the digits of the `start`."""
    values = first.values[first.is_leaf]
    nearest = float(values[np.abs(values - start).argmin()])
    return nearest if l1 and abs(nearest - start) < _SIX_DIGITS * max(abs(start), 1) else start


def plain_start(root: float, first: Tree, parameters: dict[str, str]) -> float:
    """The first root's value, with the digits that its leaves add: their gradients cancel."""
    if first.hessians is None:
        return root
    rate, l1, l2 = regularization(parameters)
    values = first.values[first.is_leaf]
    sizes = (first.hessians + l2 + first.extra_l2)[first.is_leaf]
    start = (values @ sizes + rate * l1 * np.sign(values - root).sum()) / sizes.sum()
    from_leaf = with_all_digits(root, first, l1)
    if from_leaf != root and abs(from_leaf - start) < rate * l1 * len(sizes) / sizes.sum():
        return from_leaf
    return float(start) if abs(start - root) < _SIX_DIGITS * abs(root) else from_leaf


def reweighted_start(
    root: float, first: Tree, parameters: dict[str, str], weights: np.ndarray, members: np.ndarray
) -> float:
    """The start ignores `scale_pos_weight`, `is_unbalance` and bagging by class, so the first root steps away.

    `weights` [2] are the classes' without those. Where two starts lead to that root, the one is taken that is nearer
    to the expected counts of `members` [2].
    """
    if len(first) == 1:
        return root
    rate, l1, l2 = regularization(parameters)
    negative, positive = bagging(parameters, 2)
    totals = weights * members

    def excess(start: Any) -> Any:
        is_unbalance = parameters["is_unbalance"] == "1"
        ratio = weights[1] / weights[0] * np.exp(-start) if is_unbalance else float(parameters["scale_pos_weight"])
        gain = ratio * positive / negative - 1
        raised = 1 + expit(start) * gain
        expected = negative * totals.sum() * raised * expit(start) * expit(-start)
        hessian = expected if first.hessians is None else first.hessians[first.is_leaf].sum()
        return start + rate * np.sign(gain) * np.maximum(abs(gain) / raised * hessian - l1, 0) / (hessian + l2) - root

    guess = np.log(totals[1] / totals[0])
    nearby = guess + np.linspace(-2, 2, 4001)
    crossings = np.flatnonzero(np.diff(np.sign(excess(nearby))))
    if len(crossings):
        start = brentq(excess, *nearby[crossings[np.abs(nearby[crossings] - guess).argmin()] :][:2])
    else:
        start = nearby[np.abs(excess(nearby)).argmin()]
    return with_all_digits(float(start), first, l1)
