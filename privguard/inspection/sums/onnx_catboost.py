"""CatBoost's trees in ONNX, which have lost their leaves' weights."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from privguard.frameworks.ensembles.base import Tree
from privguard.frameworks.ensembles.catboost import CatBoostTrees
from privguard.inspection.equations.systems import Equations, StoredSums, leaf_equations
from privguard.inspection.sums import catboost
from privguard.inspection.sums.forests import TOO_MANY
from privguard.inspection.sums.records import FittedCandidates
from privguard.inspection.sums.stripped import rounding_error, stripped_equations


class _Exported(CatBoostTrees):
    """A model's settings with other trees. Their covers are only what the candidates lead one to expect."""

    def __init__(self, model: Any, trees: Sequence[Tree], reached: Sequence[np.ndarray], is_stripped: bool) -> None:
        super().__init__(model)
        self._trees = list(trees)
        self._reached = reached
        self._is_stripped = is_stripped

    @cached_property
    def rounds(self) -> list[Tree]:
        return self._trees

    @property
    def outputs(self) -> int:
        return int(self._trees[0].values.shape[1])

    def apply(self, inputs: Any) -> Iterator[np.ndarray]:
        return (leaves for leaves in self._reached for _ in range(self.outputs))

    def cells(self) -> Iterator[np.ndarray]:
        return (np.arange(len(tree)) for tree in self._trees)

    @property
    def is_stripped(self) -> bool:
        return self._is_stripped

    @property
    def step(self) -> float:
        return rounding_error(np.concatenate([tree.values.ravel() for tree in self._trees])) * 12**0.5


def read_catboost_values(
    own: CatBoostTrees,
    trees: Sequence[Tree],
    reached: Sequence[np.ndarray],
    is_stripped: bool,
    records: FittedCandidates,
) -> StoredSums:
    """For `trees`, one for each round, that were grown as the model's `own` were."""
    if unread := catboost.why_values_are_unread(own, records):
        return StoredSums(unread=unread)
    by_class = own.model.get_all_params().get("class_weights", ())
    weights = records.one_hot @ by_class if len(by_class) == records.one_hot.shape[1] else np.ones(len(records))
    weights *= own.root_cover() / weights.sum()
    trees = [
        replace(tree, covers=np.bincount(leaves, weights, len(tree)))
        for tree, leaves in zip(trees, reached, strict=True)
    ]
    by_round = catboost.sums_by_round(_Exported(own.model, trees, reached, is_stripped), records, with_values=True)
    _, balances, is_whole = catboost.first_sums((([], its) for _, its in by_round), records, is_exact=not is_stripped)
    if is_stripped:
        equations = stripped_equations([], balances, 0, 0, records.share)
    else:
        equations = Equations(*leaf_equations(balances), "exact", catboost.ROUNDING, records.share)
    return StoredSums([equations], None if is_whole else TOO_MANY)
