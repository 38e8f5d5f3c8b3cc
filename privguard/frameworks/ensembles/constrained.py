"""Boosting under monotone constraints, or with gradient-based one-side sampling (GOSS; Ke et al. 2017)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from privguard.frameworks.ensembles.base import Boosting, Tree

_ROUNDING = 1e-6
_FEWEST_SPLITS = 3


class Monotone(NamedTuple):
    """A split on a constrained column bounds the values of the leaves that later splits make below it."""

    signs: np.ndarray  # [column]: 1 where the margin must rise, -1 where it must fall, and 0 elsewhere
    is_basic: bool = True  # the bound lies halfway between its two children's values, and is otherwise a node's value


class Goss(NamedTuple):
    """Each tree takes the members with the largest gradients, and a sample of the others that is weighted up."""

    top: float  # both are shares of all the members
    other: float


@dataclass(frozen=True, eq=False)
class ConstrainedBoosting(Boosting):
    """Unless its method `is_basic`, inner nodes have the values that they had as leaves, if the file keeps those."""

    monotone: Monotone | None = None
    goss: Goss | None = None


def kept_signs(trees: Sequence[Tree], columns: int) -> tuple[int, ...]:
    """For each column, 1 if every split on it leaves no leaf on its right below one on its left, -1 for the reverse."""
    splits, rising, falling = np.zeros((3, columns), int)
    for tree in trees:
        low, high = tree.values.copy(), tree.values.copy()
        for level in reversed(tree.splits):
            left, right = tree.left[level], tree.right[level]
            low[level], high[level] = np.minimum(low[left], low[right]), np.maximum(high[left], high[right])
            is_ordered = ~np.isnan(tree.thresholds[level])
            np.add.at(splits, tree.features[level], 1)
            np.add.at(rising, tree.features[level], is_ordered & (high[left] <= low[right] + _ROUNDING))
            np.add.at(falling, tree.features[level], is_ordered & (high[right] <= low[left] + _ROUNDING))
    signs = (rising == splits).astype(int) - (falling == splits)
    return tuple((signs * (splits >= _FEWEST_SPLITS)).tolist())


def monotone(setting: Any, names: Sequence[Any], is_basic: bool = True) -> Monotone | None:
    """From signs in a list, in a text or by name, for columns of those `names`. Any that it leaves out are free."""
    if isinstance(setting, Mapping):
        setting = [setting.get(name, 0) for name in names]
    elif isinstance(setting, str):
        setting = [sign for sign in setting.strip("()[]").split(",") if sign.strip()]
    signs = np.array([] if setting is None else setting, int)
    return Monotone(np.r_[signs, np.zeros(len(names), int)][: len(names)], is_basic) if signs.any() else None
