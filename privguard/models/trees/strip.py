"""Removing a tree model's training statistics.

Its covers get noise, its leaves lose their last digits, and all else that prediction does not need is blanked.
"""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier

from privguard.errors import InputError
from privguard.frameworks.cloning import is_fitted
from privguard.frameworks.covers import noised_covers
from privguard.frameworks.ensembles import ensemble_of
from privguard.frameworks.ensembles.base import Tree, TreeEnsemble, rounded
from privguard.inspection.sums.estimators import last_step

MOST_CHANGE = 0.005  # of a probability
MOST_RELATIVE_CHANGE = 0.02  # of a regressor's prediction, in standard deviations of its predictions
MOST_FACTOR = 100
_DEVIATIONS = 6  # of the sum of many rounding errors, which those changes allow for
_FEWEST_ON_GRID = 20  # leaves other than 0, which fewer could share a coarse grid by chance
_BY_PRODUCTS = """
    oob_decision_function_ oob_prediction_ oob_improvement_ oob_score_ oob_scores_ train_score_ validation_score_
    evals_result_ _sample_weight
""".split()  # noqa: SIM905


def _spread(trees: Sequence[Tree]) -> float:
    """The standard deviation that the sum of independent trees would have. Trees that agree spread it further."""
    variance = 0.0
    for tree in trees:
        leaves = tree.leaves
        covers = tree.covers[leaves] if tree.covers[leaves].any() else None
        variance += float(np.cov(tree.weight * tree.values[leaves].ravel(), aweights=covers, ddof=0))
    return math.sqrt(variance)


def _reach(errors: int) -> float:
    """How many steps that many rounding errors add up to."""
    return min(errors / 2, _DEVIATIONS * math.sqrt(errors / 12))


def _step(ensemble: TreeEnsemble) -> float:
    """The grid for its leaves' values."""
    trees, outputs = ensemble.trees, ensemble.outputs
    if is_classifier(ensemble.model):  # probabilities move by at most a quarter of the gap between two margins' errors
        return 0.99 * 4 * MOST_CHANGE / ensemble.slope / _reach(len(trees) // outputs * min(outputs, 2))
    if outputs > 1:
        raise InputError(f"strip knows only regressors of one target, and this one predicts {outputs}.")
    if ensemble.is_boosted:
        return MOST_RELATIVE_CHANGE * _spread(trees) / _reach(len(trees) + 1)
    # A forest's trees share their leaves' values, so their rounding errors need not cancel.
    return 0.99 * 2 * MOST_RELATIVE_CHANGE * _spread(trees) / len(trees)


def _rounded_leaves(tree: Tree, step: float) -> np.ndarray:
    values = np.zeros(tree.values.shape)
    leaves = tree.leaves
    values[leaves] = rounded(tree.values[leaves], step)
    return values


def _rounded_shares(tree: Tree, factor: float) -> np.ndarray:
    """The classes' shares in each leaf, on a grid and still adding up to 1. The largest remainders are rounded up."""
    units = math.floor(1 / MOST_CHANGE / factor) + 1
    leaves = tree.leaves
    whole, remainders = np.divmod(tree.values[leaves] * units, 1)
    rank = np.argsort(np.argsort(-remainders, kind="stable"))
    shares = np.full(tree.values.shape, 1 / tree.values.shape[-1])
    shares[leaves] = (whole + (rank < np.round(remainders.sum(axis=-1, keepdims=True)))) / units
    return shares


def _stores_shares(ensemble: TreeEnsemble) -> bool:
    return bool(is_classifier(ensemble.model)) and not ensemble.is_boosted


def _strip(ensemble: TreeEnsemble, factor: float) -> None:
    step = 0 if _stores_shares(ensemble) else factor * _step(ensemble)
    noised = noised_covers(ensemble.trees, ensemble.unit, ensemble.has_whole_covers)
    trees = []
    for tree, covers in zip(ensemble.trees, noised, strict=True):
        values = _rounded_shares(tree, factor) if _stores_shares(ensemble) else _rounded_leaves(tree, step)
        trees.append(replace(tree, values=values, covers=covers))
    ensemble.write(trees, step)


def grid_factor(ensemble: TreeEnsemble, trees: Sequence[Tree] = ()) -> float:
    """That which puts it on the grid of those `trees`, or of its own. If in doubt it is 1, which hides least."""
    values = np.concatenate([tree.values[tree.leaves].ravel() for tree in trees or ensemble.trees])
    gaps = np.diff(np.unique(values))
    if not len(gaps) or np.count_nonzero(values) < _FEWEST_ON_GRID:
        return 1
    steps = values / gaps.min()
    if np.abs(steps - steps.round()).max() > 0.01:
        return 1
    usual = MOST_CHANGE if _stores_shares(ensemble) else _step(ensemble)
    return max(round(gaps.min() / usual), 1) if usual else 1


def _predicting(model: Any) -> list[Any]:
    """The estimator that gives its answers, or the one for each label."""
    last = last_step(model)
    if isinstance(last, MultiOutputClassifier):
        return [last_step(part) for part in getattr(last, "estimators_", [last.estimator])]
    return [last]


def can_strip(model: Any) -> bool:
    return all(map(ensemble_of, _predicting(model)))


def check_can_strip(model: Any) -> None:
    if can_strip(model):
        return
    part = _predicting(model)[0]
    advice = " For several labels, use MultiOutputClassifier." if isinstance(part, OneVsRestClassifier) else ""
    raise InputError(
        f"strip is for trees, forests and boosted trees, and {type(part).__name__} is none of them.{advice}"
    )


def is_stripped(model: Any) -> bool:
    return all(ensemble and ensemble.is_stripped for ensemble in map(ensemble_of, _predicting(model)))


def strip_factor(model: Any) -> float:
    """That with which it was stripped, or 0 if it was not."""
    return min(map(grid_factor, filter(None, map(ensemble_of, _predicting(model))))) if is_stripped(model) else 0


def stripped(model: Any, factor: float = 1) -> Any:
    """A copy of a fitted tree model, alone or as the last step of a Pipeline. Its grid is `factor` times the usual."""
    check_can_strip(model)
    copy = deepcopy(model)
    for ensemble in filter(None, map(ensemble_of, _predicting(copy))):
        if not is_fitted(ensemble.model):
            raise InputError(f"This {type(ensemble.model).__name__} has not been fitted.")
        if not ensemble.is_stripped:
            _strip(ensemble, factor)
        ensemble.drop_statistics()
        for name in _BY_PRODUCTS:
            vars(ensemble.model).pop(name, None)
    return copy
