"""Whom a split point names: it is one member's own value, or lies between the values of two neighbouring members.

Extra trees draw theirs between a node's two extreme members, at a whole number of steps from the lower.

A match raises the odds of those who hold the values, and lowers the odds of the candidates between them. It is
weighed against its chance, which is high on a column of whole numbers. No membership is used.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logit

_PRECISIONS = (1e-13, 1.2e-7)  # of arithmetic in float64, and of values that passed through float32
_REACH = (12, 128)  # the fewest and the most distinct values that are tried on each side
_ROUNDS = 20
_LEAST_UNEXPLAINED = 0.01  # the share of the split points that is always put down to unknown records
_SUREST = 1 - 1e-4
_RANDOM_STEPS = 2**31 - 1  # scikit-learn's RAND_R_MAX


@dataclass(frozen=True, eq=False)
class SplitPoints:
    """Points that were made by one rule. Each was chosen within a *node*: among some records' values of one column."""

    nodes: np.ndarray  # [entry], numbered from 0
    rows: np.ndarray  # [entry], the candidate
    values: np.ndarray  # [entry], finite
    node_of: np.ndarray  # [point]
    at: np.ndarray  # [point]
    spacing: np.ndarray  # [point], the least distance between two values of its column
    in_answers: bool  # the answers jump there
    fraction: np.ndarray | float = 0.5  # how far each lies from the lower value to the higher
    drawn: float = 0.9  # the share of the members that they were chosen among
    are_random: bool = False  # drawn between the node's extremes


class Unread(NamedTuple):
    """A part whose split points cannot be matched, since its inputs are unknown."""

    name: str


class _Matches(NamedTuple):
    """Ways to explain the points. `lower` and `upper` index a `_Values`, and are equal for a member's own value."""

    point: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    ratio: np.ndarray  # the likelihood of the point if that is its cause, over its likelihood by chance


class _Values:
    """The distinct values of each node, in order. `sampled` is each candidate's chance of having had a say."""

    def __init__(self, points: SplitPoints, sampled: float) -> None:
        distinct, rank = np.unique(points.values, return_inverse=True)
        keys = points.nodes.astype(np.int64) * len(distinct) + rank
        keys, self.of_entry, holders = np.unique(keys, return_inverse=True, return_counts=True)
        self.nodes = keys // len(distinct)
        self.values = distinct[keys % len(distinct)]
        self._keys = self.nodes + 1j * self.values  # complex numbers sort by one part and then the other
        self.log_absent = holders * np.log1p(-sampled)
        self.present = -np.expm1(self.log_absent)

    def spans(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which of the nodes have several values, and where the first and the last of those are."""
        first = np.searchsorted(self.nodes, nodes)
        last = np.searchsorted(self.nodes, nodes, side="right") - 1
        varied = np.flatnonzero(last > first)
        return varied, first[varied], last[varied]

    def position(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._keys, nodes + 1j * values)

    def nearest(self, nodes: np.ndarray, values: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        above = self.position(nodes, values).clip(first, last)
        below = np.maximum(above - 1, first)
        return np.where(np.abs(self.values[above] - values) <= np.abs(self.values[below] - values), above, below)


def log_ratios(points: SplitPoints, records: int, share: float) -> np.ndarray:
    """[record]: of member to non-member, where that `share` of the candidates are members."""
    if not (len(points.at) and len(points.rows)):
        return np.zeros(records)
    share = float(np.clip(share, 1e-3, 1 - 1e-3))
    sampled = share * points.drawn
    values = _Values(points, sampled)
    reach = int(np.clip(5 / sampled, *_REACH))
    explanations = [_extremes(points, values, reach)] if points.are_random else _explanations(points, values, reach)
    named, passed_over = _posterior(explanations, len(points.at), len(values.values))
    if points.are_random:  # members lie between the extremes too
        passed_over[:] = 0
    had_a_say = sampled * (named / values.present + 1 - named - passed_over)
    chance = had_a_say + (1 - had_a_say) * (share - sampled) / (1 - sampled)
    evidence = np.where(named + passed_over > 1e-9, logit(chance.clip(1 - _SUREST, _SUREST)) - logit(share), 0)
    return np.bincount(points.rows, evidence[values.of_entry], records)


def _explanations(points: SplitPoints, values: _Values, reach: int) -> list[_Matches]:
    """One for each rule that may have made the points: an own value or a point between two, at each precision."""
    point, first, last = values.spans(points.node_of)
    node, at = points.node_of[point], points.at[point]
    above = values.position(node, at)

    start, end = np.maximum(above - reach, first), np.minimum(above + reach, last)
    so_far = values.present.cumsum()
    density = (so_far[end] - so_far[start]) / (values.values[end] - values.values[start])

    def matches(which: np.ndarray, lower: np.ndarray, upper: np.ndarray, prior: np.ndarray) -> list[_Matches]:
        low, high = values.values[lower], values.values[upper]
        error = np.abs(low + fraction[which] * (high - low) - at[which])
        found = []
        for precision in _PRECISIONS:
            tolerance = precision * np.maximum(np.abs(low), np.abs(high))
            chance = np.minimum(np.maximum(2 * tolerance, points.spacing[point[which]] / 2) * density[which], 1)
            fits = error <= tolerance
            found.append(_Matches(point[which][fits], lower[fits], upper[fits], prior[fits] / chance[fits]))
        return found

    fraction = np.broadcast_to(points.fraction, points.at.shape)[point]
    own = values.nearest(node, at, first, last)

    which, back = np.nonzero(
        (np.arange(reach) < (above - first)[:, None]) & ((above <= last) & (fraction > 0))[:, None]
    )
    lower = above[which] - 1 - back
    mirrored = values.values[lower] + (at[which] - values.values[lower]) / fraction[which]
    upper = values.nearest(node[which], mirrored, above[which], last[which])
    absent = values.log_absent.cumsum()
    are_neighbours = values.present[lower] * values.present[upper] * np.exp(absent[upper - 1] - absent[lower])
    return matches(np.arange(len(point)), own, own, values.present[own]) + matches(which, lower, upper, are_neighbours)


def _extremes(points: SplitPoints, values: _Values, reach: int) -> _Matches:
    """The pairs of a low and a high value from which a whole number of steps leads to the point."""
    point, first, last = values.spans(points.node_of)
    above = values.position(points.node_of[point], points.at[point])
    inward = np.arange(reach // 2)
    is_low, is_high = inward < (above - first)[:, None], inward <= (last - above)[:, None]
    which, up, down = np.nonzero(is_low[:, :, None] & is_high[:, None, :])
    lower, upper, at = first[which] + up, last[which] - down, points.at[point[which]]
    low, high = values.values[lower], values.values[upper]
    steps = (at - low) / (high - low) * _RANDOM_STEPS
    tolerance = 2 * np.finfo(float).eps * _RANDOM_STEPS * (1 + np.abs(at) / (high - low))
    fits = np.abs(steps - steps.round()) <= tolerance
    which, lower, upper = which[fits], lower[fits], upper[fits]
    absent = np.append(0, values.log_absent.cumsum())
    none_beyond = np.exp(absent[lower] - absent[first[which]] + absent[last[which] + 1] - absent[upper + 1])
    prior = values.present[lower] * values.present[upper] * none_beyond
    return _Matches(point[which], lower, upper, prior / np.minimum(2 * tolerance[fits], 1))


def _posterior(explanations: list[_Matches], points: int, values: int) -> tuple[np.ndarray, np.ndarray]:
    """For each value, the chance that it is behind a point, and that it lies between two that are.

    How many of the points each rule made, and how many none did, is estimated by expectation-maximisation.
    """
    ratios = np.stack([*(np.bincount(found.point, found.ratio, points) for found in explanations), np.ones(points)])
    weights = np.full(len(ratios), 1 / len(ratios))
    for _ in range(_ROUNDS):
        weights *= ratios @ (1 / (weights @ ratios)) / points
        weights[-1] = max(weights[-1], _LEAST_UNEXPLAINED)
    totals = weights @ ratios
    named = np.zeros(values)
    edges = np.zeros(values + 1)
    for weight, found in zip(weights, explanations, strict=False):
        chances = weight * found.ratio / totals[found.point]
        apart = chances * (found.upper > found.lower)
        named += np.bincount(found.lower, chances, values) + np.bincount(found.upper, apart, values)
        edges += np.bincount(found.lower + 1, apart, values + 1) - np.bincount(found.upper, apart, values + 1)
    named = np.minimum(named, 1)
    return named, edges[:-1].cumsum().clip(0, 1 - named)
