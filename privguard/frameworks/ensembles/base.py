"""What every adapter says of its library's trees."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

SINGLE = 2.0**-24  # the precision of a float32

Splitter = Literal["best", "random", "histogram"]
"""A threshold is the best or a random one among its node's members, or else the edge of a bin of all members."""


@dataclass(frozen=True, eq=False)
class Tree:
    """Its arrays are [node]. The root is first, and a leaf's children are -1."""

    left: np.ndarray
    right: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray  # NaN for a split on categories
    values: np.ndarray  # only the leaves' are used; a forest's are [node, label, class]
    gains: np.ndarray  # or the impurities that they follow from
    covers: np.ndarray  # what TreeSHAP weighs a node by: its members' count, weight or hessian
    counts: np.ndarray | None = None
    hessians: np.ndarray | None = None
    extra_l2: np.ndarray | float = 0  # a leaf's, beyond the penalty that all have
    weight: float = 1  # DART's factor on its values

    def __len__(self) -> int:
        return len(self.left)

    @property
    def is_leaf(self) -> np.ndarray:
        return self.left < 0

    @property
    def splits(self) -> list[np.ndarray]:
        """The inner nodes at each depth."""
        levels = []
        level = np.zeros(1, int)
        while len(level := level[self.left[level] >= 0]):
            levels.append(level)
            level = np.r_[self.left[level], self.right[level]]
        return levels

    @property
    def leaves(self) -> np.ndarray:
        """Those that can be reached. XGBoost also keeps the ones that it pruned."""
        nodes = np.concatenate([[0], *(side[level] for level in self.splits for side in (self.left, self.right))])
        return nodes[self.left[nodes] < 0]


@dataclass(frozen=True, eq=False)
class Boosting:
    """A leaf's value is `rate` times its gradients' sum, shrunk by `l1`, over its hessians' sum plus `l2`."""

    trees: Sequence[Tree]  # by round, and then by output, with the values that they add to the margin
    reached: Sequence[np.ndarray]  # each tree's leaf [record]
    start: np.ndarray  # the margins [output] before the first round
    rate: float
    weights: np.ndarray  # [class]
    l1: float = 0
    l2: float = 0
    curvature: float = 1  # the library's factor on the hessian
    subsample: np.ndarray | float = 1  # the chance that a tree drew a member, for all or [class]
    follows_rule: bool = True  # false where values are clamped or smoothed
    has_guessed_weights: bool = False
    precision: float = 0  # of its margins and labels, where they are single floats
    cover_noise: float | None = None  # if it was stripped: the variance of a cover's noise, as a share of the cover

    def of_output(self, output: int) -> "Boosting":
        its = slice(output, None, len(self.start))
        return replace(self, trees=self.trees[its], reached=self.reached[its], start=self.start[its])


class TreeEnsemble(ABC):
    """An estimator's trees. Reading their sums, reading their split points and stripping them all go through this."""

    estimator_class: ClassVar[Any]  # for `is_a`
    is_boosted: ClassVar[bool] = True
    dtype: ClassVar[type] = np.float64  # in which it compares values with thresholds
    has_whole_covers: ClassVar[bool] = True
    sums_per_leaf: ClassVar[int] = 2  # of a booster
    default_depth: ClassVar[int] = 0  # no limit
    default_rounds: ClassVar[int] = 100

    def __init__(self, model: Any) -> None:
        self.model = model

    # Its trees

    @cached_property
    def trees(self) -> list[Tree]:
        return self._read_trees()

    @abstractmethod
    def _read_trees(self) -> list[Tree]: ...

    @property
    @abstractmethod
    def outputs(self) -> int:
        """A booster's margins, or a forest's labels."""

    @abstractmethod
    def apply(self, inputs: Any) -> Iterable[np.ndarray]:
        """For each tree, the leaf [record] that the records reach."""

    def root_cover(self) -> float:
        """The first tree's. A library whose trees are slow to read can read that one alone."""
        return float(self.trees[0].covers[0])

    # How they were grown

    def boosting(self, inputs: Any, weights: np.ndarray, members: np.ndarray) -> Boosting | None:
        """None if its leaves follow another rule.

        `weights` [class] are what its `class_weight` suggests, and `members` [class] the counts to be expected.
        """
        return None

    @property
    def splitter(self) -> Splitter:
        return "histogram"

    def share_drawn(self, tree: Tree, members: int) -> float:
        """Of the members, by a tree whose splitter is not the histogram."""
        return 1 if tree.counts is None else float(tree.counts[0] / members)

    def encoded(self, inputs: Any) -> Any:
        """The inputs with the columns that the trees' `features` stand for."""
        return inputs

    def unused_edges(self, used: Mapping[int, set[float]]) -> Mapping[int, Iterable[float]]:
        """By column, the edges of bins that it stores besides the thresholds that its trees `used`."""
        return {}

    # Stripping

    @property
    def is_stripped(self) -> bool:
        """A real split has a gain, and a stripped tree of one leaf has a cover of 1."""
        splitting = [tree for tree in self.trees if tree.left[0] >= 0]
        if splitting:
            return not any(tree.gains.any() for tree in splitting)
        return bool(self.trees and self.trees[0].covers[0] == 1)

    @property
    def has_exact_sums(self) -> bool:
        return not self.is_stripped and has_covers(self.trees[0].covers)

    @property
    def unit(self) -> float:
        """What one member adds to a cover."""
        return 1

    @property
    def slope(self) -> float:
        """How far a booster's log-odds or prediction move with a leaf's value."""
        return 1

    @abstractmethod
    def write(self, trees: Sequence[Tree], step: float) -> None:
        """Put these trees' values and covers in the model, with no gains. A regressor's start is rounded to `step`."""

    def drop_statistics(self) -> None:  # noqa: B027
        """Remove what the model stores of its members beside its trees."""


def has_covers(covers: np.ndarray) -> bool:
    """Some files store 0 for every node, and some store 1."""
    return bool(covers.any() and (covers != 1).any())


def rounded(values: Any, step: float) -> np.ndarray:
    exact = np.asarray(values, np.float64)
    return np.round(exact / step) * step if step else exact


def constrains(setting: Any) -> bool:
    """Whether a setting, as a number, a text, a list or a table, has any value but zero."""
    values = list(setting.values()) if isinstance(setting, dict) else setting
    return bool(re.search("[1-9]", str(values)))


def starting_margins(margins: np.ndarray, trees: Sequence[Tree], reached: Sequence[np.ndarray]) -> np.ndarray:
    """[output]: the final margins less what the trees added. That is the same for every record, but for rounding."""
    start = margins.reshape(len(margins), -1).astype(np.float64)
    for index, (tree, leaves) in enumerate(zip(trees, reached, strict=True)):
        start[:, index % start.shape[1]] -= tree.values[leaves]
    return np.asarray(start.mean(axis=0))
