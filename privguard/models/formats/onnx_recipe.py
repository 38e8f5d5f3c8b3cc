"""Holding an ONNX file of trees against its recipe, which the file does not show and so may be the wrong one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from privguard.data import Features
from privguard.data.values import is_text
from privguard.frameworks.contents import contents
from privguard.frameworks.ensembles import ensemble_of
from privguard.frameworks.ensembles.base import TreeEnsemble
from privguard.frameworks.ensembles.onnx import OnnxTrees
from privguard.frameworks.stages import fed_steps
from privguard.inspection.equations.misfit import are_off_alike
from privguard.inspection.sums.onnx import OTHER_RECIPE, held_out_share, read_as_exported
from privguard.inspection.sums.steps import MOST_UNREAD
from privguard.models.base import Predictor
from privguard.models.formats.onnx_runtime import OnnxPredictor
from privguard.models.formats.onnx_trees import ExportedLearner, OnnxTreesPredictor, candidates
from privguard.models.learners.estimators import EstimatorLearner
from privguard.models.trees.recognition import ignores_rounding
from privguard.models.trees.strip import grid_factor, stripped
from privguard.tasks import ScoreKind

_SAME_FEATURE = 1e-3  # what float32 may leave of a step's arithmetic
_MOST_OTHER_FEATURES = 0.01  # of a column's values, which may have fallen on the other side of a bin's edge
_MOST_LARGER = 1.25
_MOST_LARGER_BY_CHANCE = 2  # in rounds, where a random hold-out stops the training
_SMALL_LEAVES = 0.05  # a quantile
_MOST_SMALLER_LEAVES = 3
_PLUMBING = 300  # values such as shapes, indices and settings
_PLUMBING_BY_COLUMN = 20
_COPIES = 6  # that a converter may make of each category, and of each value in a step


@dataclass(frozen=True, eq=False)
class Members:
    inputs: Features
    labels: np.ndarray
    persons: np.ndarray


class _Leaves(Predictor):
    """The trees alone, which take the graph's features and answer with the leaves that those reach."""

    kind: ScoreKind = "logits"

    def outputs(self, inputs: Features) -> np.ndarray:
        return np.column_stack(list(self.model.apply(np.asarray(inputs))))


def with_trees_read(
    learner: EstimatorLearner, predictor: OnnxPredictor, twin: Predictor, members: Members
) -> tuple[EstimatorLearner, OnnxPredictor]:
    """`twin` is the learner's model of the `members`. The learner then coarsens and strips as the file shows."""
    *steps, (last, _) = fed_steps(twin.model, members.inputs)
    ensemble = ensemble_of(last)
    if ensemble is None:
        return learner, predictor
    trees = OnnxTrees(predictor.model.tree_attributes, grown_like=ensemble)
    read = OnnxTreesPredictor(**vars(replace(predictor, twin=twin)), trees=trees)
    factor = grid_factor(ensemble, trees.trees[trees.outputs :] or trees.trees) if trees.is_stripped else 0
    learner = replace(learner, strips=factor)
    if ensemble.is_boosted:  # a forest's shares are fractions that give its counts away, so references keep theirs
        learner = ExportedLearner(**vars(learner))
    if steps:
        columns = _exact_columns(read, members.inputs)
        if columns is None:
            return learner, replace(read, unread="the steps before its trees are not those of --model")
        read = replace(read, exact_columns=columns)
        is_coarsened = ignores_rounding(_Leaves(trees, read.task), last, read.features(members.inputs), members.persons)
        learner = replace(learner, coarsens=is_coarsened)
    unread = trees.unread or _surplus(read, [step for step, _ in steps], members)
    unread = unread or _unlike(read, ensemble, members, factor)
    return learner, replace(read, unread=unread)


def _exact_columns(read: OnnxTreesPredictor, inputs: Features) -> tuple[int, ...] | None:
    """Those of numbers that the twin's steps give, or None unless the graph gives the same."""
    ours, theirs = read.twins_features(inputs), read.features(inputs)
    if ours.shape != theirs.shape:
        return None
    columns = np.flatnonzero(~np.isnan(ours).all(axis=0))
    differ = ~np.isclose(np.nan_to_num(ours), np.nan_to_num(theirs), _SAME_FEATURE, _SAME_FEATURE)[:, columns]
    return None if (differ.mean(axis=0) > _MOST_OTHER_FEATURES).any() else tuple(columns.tolist())


def _surplus(read: OnnxTreesPredictor, steps: list[Any], members: Members) -> str | None:
    """What the graph holds beside its trees, if that is more than the recipe's steps and the categories explain."""
    inputs, free = members.inputs, MOST_UNREAD * len(members.labels)
    categories = sum(column.nunique() for _, column in getattr(inputs, "items", tuple)() if is_text(column))
    plumbing = _PLUMBING + _PLUMBING_BY_COLUMN * np.prod(inputs.shape[1:]) + _COPIES * categories
    for count, usual in ((_fractions, _PLUMBING_BY_COLUMN), (np.size, plumbing)):
        found: dict[str, int] = {}
        for place, values in read.contents():
            found[place] = found.get(place, 0) + count(values)
        if sum(found.values()) > free + usual + _COPIES * sum(count(values) for _, values in contents(steps)):
            place = max(found, key=found.__getitem__)
            return f"no attack reads the {found[place]:,} values in its {place}, which --model does not explain"
    return None


def _fractions(values: Any) -> int:
    """How many are no whole numbers, and so are no codes."""
    return int((abs(values - np.round(values)) > 0).sum()) if values.dtype.kind == "f" else 0


def _unlike(read: OnnxTreesPredictor, ensemble: TreeEnsemble, members: Members, factor: float) -> str | None:
    """Larger trees would leak more than the references do, and another rule for their values would blunt the attack."""
    inputs, labels, twin = members.inputs, members.labels, read.twin
    *_, (last, seen) = fed_steps(twin.model, inputs)
    rounds = read.trees.rounds * ensemble.outputs / len(ensemble.trees)
    leaves, small = np.divide(_size(read.trees, read.features(inputs)), _size(ensemble, seen))
    most_rounds = _MOST_LARGER_BY_CHANCE if held_out_share(last, len(labels)) else _MOST_LARGER
    if rounds > most_rounds or leaves > _MOST_LARGER or small < 1 / _MOST_SMALLER_LEAVES:
        return OTHER_RECIPE
    alike = stripped(twin.model, factor) if factor else twin.model
    ours = read_as_exported(alike, candidates(twin, inputs, labels, len(labels))).parts
    theirs = read.sums(inputs, labels, len(labels)).parts
    return OTHER_RECIPE if ours and theirs and not are_off_alike(ours[0], theirs[0]) else None


def _size(ensemble: TreeEnsemble, inputs: Any) -> tuple[float, float]:
    """The leaves that a tree's members reach, and the members in a small leaf."""
    counts = [np.unique(leaves, return_counts=True)[1] for leaves in ensemble.apply(inputs)]
    small = np.quantile(np.concatenate(counts), _SMALL_LEAVES)
    return float(np.mean(list(map(len, counts)))) + 1, float(small)
