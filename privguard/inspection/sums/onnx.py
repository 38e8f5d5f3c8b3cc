"""Trees in ONNX store only their leaves' values. The rule behind those comes from a model of the same recipe."""

from dataclasses import replace
from typing import Any

import numpy as np

from privguard.frameworks.covers import cover_noise
from privguard.frameworks.ensembles import ensemble_of
from privguard.frameworks.ensembles.base import SINGLE, Boosting, Tree
from privguard.frameworks.ensembles.catboost import CatBoostTrees
from privguard.frameworks.ensembles.decision_trees import DecisionTrees
from privguard.frameworks.ensembles.lightgbm import LightGbmTrees, with_category_l2
from privguard.frameworks.ensembles.lightgbm_start import less_start
from privguard.frameworks.ensembles.onnx import OnnxTrees
from privguard.frameworks.stages import fed_steps
from privguard.inspection.equations.systems import StoredSums
from privguard.inspection.sums.boosting import boosting_of, read_boosting
from privguard.inspection.sums.forests import read_means
from privguard.inspection.sums.onnx_catboost import read_catboost_values
from privguard.inspection.sums.records import FittedCandidates
from privguard.inspection.sums.steps import read_steps

OTHER_RECIPE = "its trees are not what --model makes of these members. Give the recipe that trained it"
_OTHER_RULE = "no attack can read the leaves' values of this {}"


def read_as_exported(model: Any, records: FittedCandidates) -> StoredSums:
    """What the ONNX export of a fitted tree model would store. The trees may be a Pipeline's last step."""
    *steps, (last, inputs) = fed_steps(model, records.inputs)
    ensemble = ensemble_of(last)
    assert ensemble
    seen = _as_trained(last, replace(records, inputs=inputs))
    if not ensemble.is_boosted:
        sums = read_means(last, [_bare(tree) for tree in ensemble.trees], ensemble.apply(inputs), seen)
    elif isinstance(ensemble, CatBoostTrees):
        reached = list(ensemble.apply(inputs))[:: ensemble.outputs]
        sums = read_catboost_values(ensemble, ensemble.rounds, reached, ensemble.is_stripped, seen)
    elif boosting := boosting_of(last, seen):
        sums = read_boosting(replace(boosting, trees=[_bare(tree) for tree in boosting.trees], precision=SINGLE), seen)
    else:
        sums = StoredSums(unread=_OTHER_RULE.format(type(last).__name__))
    return sums + read_steps(steps, records)


def read_onnx(stored: OnnxTrees, features: np.ndarray, twin: Any, records: FittedCandidates) -> StoredSums:
    """The `stored` trees see the records as `features`. `twin` is the recipe, fitted on the same members.

    Of its trees, only the settings, the start and the class weights are used. Its earlier steps stand for the graph's.
    """
    *steps, (last, inputs) = fed_steps(twin, records.inputs)
    seen = _as_trained(last, replace(records, inputs=inputs))
    ensemble, reached = ensemble_of(last), list(stored.apply(features))
    assert ensemble
    if isinstance(ensemble, CatBoostTrees):
        sums = _of_catboost(stored, reached, ensemble, seen)
    else:
        sums = (_of_boosted if ensemble.is_boosted else _of_averaged)(stored, reached, last, seen)
    return sums + read_steps(steps, records)


def held_out_share(model: Any, members: float) -> float:
    """Of its members, those on which scikit-learn's boosters stop early, and so do not train."""
    stops_early = getattr(model, "do_early_stopping_", getattr(model, "n_iter_no_change", None))
    held_out = stops_early and getattr(model, "validation_fraction", None)
    return float(held_out / members if held_out >= 1 else held_out) if held_out else 0


def _as_trained(model: Any, records: FittedCandidates) -> FittedCandidates:
    """With no counts in the file, only the recipe shows how many members its trees saw."""
    return replace(records, members=records.members * (1 - held_out_share(model, records.members)))


def _bare(tree: Tree) -> Tree:
    return replace(tree, covers=np.ones(len(tree)), counts=None, hessians=None)


def _of_averaged(stored: OnnxTrees, reached: list[np.ndarray], twin: Any, records: FittedCandidates) -> StoredSums:
    """Some converters divide each leaf by the number of trees, and of two classes store only the second's share."""
    own = DecisionTrees(twin).trees
    width = own[0].values.shape[-1]
    ours, theirs = (np.abs(tree.values[tree.is_leaf][..., -1]).mean() for tree in (own[0], stored.trees[0]))
    scale = len(stored.trees) if ours > np.sqrt(len(stored.trees)) * theirs else 1
    if stored.outputs != width and (stored.outputs, width) != (1, 2):
        return StoredSums(unread=OTHER_RECIPE)
    shares = [scale * tree.values[:, None] for tree in stored.trees]
    trees = [
        replace(tree, values=values if stored.outputs == width else 1 - values)
        for tree, values in zip(stored.trees, shares, strict=True)
    ]
    return read_means(twin, trees, reached, records)


def _of_catboost(
    stored: OnnxTrees, reached: list[np.ndarray], own: CatBoostTrees, records: FittedCandidates
) -> StoredSums:
    """Of two classes, it stores the one margin for the second, and its negative for the first."""
    if stored.outputs < own.outputs:
        return StoredSums(unread=OTHER_RECIPE)
    trees = [replace(tree, values=tree.values[:, -own.outputs :]) for tree in stored.trees]
    return read_catboost_values(own, trees, reached, stored.is_stripped, records)


def _of_boosted(stored: OnnxTrees, reached: list[np.ndarray], twin: Any, records: FittedCandidates) -> StoredSums:
    boosting = boosting_of(twin, records)
    if boosting is None:
        return StoredSums(unread=_OTHER_RULE.format(type(twin).__name__))
    has_other_columns = max(tree.features.max() for tree in stored.trees) >= np.shape(records.inputs)[1]
    if has_other_columns or stored.outputs != len(boosting.start):
        return StoredSums(unread=OTHER_RECIPE)
    return read_boosting(_with_stored_trees(boosting, stored, reached, twin), records)


def _with_stored_trees(boosting: Boosting, stored: OnnxTrees, reached: list[np.ndarray], twin: Any) -> Boosting:
    outputs = stored.outputs
    trees = [replace(tree, values=tree.values[:, at % outputs]) for at, tree in enumerate(stored.trees)]
    start = stored.start
    if isinstance(ensemble := ensemble_of(twin), LightGbmTrees):
        trees = [with_category_l2(tree, ensemble.category_l2) for tree in trees]
        trees[:outputs] = map(less_start, trees, boosting.start - start)
        start = boosting.start
    noise = cover_noise(1, len(trees)) if stored.is_stripped else None
    return replace(boosting, trees=trees, reached=reached, start=start, precision=SINGLE, cover_noise=noise)
