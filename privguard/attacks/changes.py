"""Membership inference across two releases: who was added, and who was removed.

Each attack on one model has a form for two (Chen et al. 2021; Jagielski et al. 2023), and keeps its name. None is told
which records changed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from privguard.attacks.membership import Attack
from privguard.attacks.membership.joint import Joint, JointGaussian
from privguard.attacks.membership.lira import Lira, LiraOffline
from privguard.attacks.membership.loss import LossAttack
from privguard.attacks.membership.moments import Moments
from privguard.attacks.membership.split_points import SplitPointAttack
from privguard.queries import Arrays

_PRIOR_PAIRS = 4  # a record's spread over all references counts as this many pairs' differences
_FREEDOM = 4  # of Student's t. Differences have long tails, and a Gaussian would accuse every outlier.
_MEDIAN_DEVIATIONS = 0.6745  # of a Gaussian's absolute value
_TINY = 1e-300
_CLOSEST = 1e-6  # that two releases are taken to be, as a share of the spread between unrelated models


@dataclass(frozen=True, eq=False)
class Pair:
    """What an attacker sees of two releases."""

    phi: np.ndarray  # [old or new, record]
    read: Arrays  # among them, scores from their split points and their sums, by the names of `_READ`

    @property
    def difference(self) -> np.ndarray:
        return np.asarray(self.phi[1] - self.phi[0])

    @property
    def distance(self) -> float:
        return float(np.abs(self.difference).mean())


class ChangeScores(NamedTuple):
    attack: Attack
    view: str | None
    needs_files: bool
    values: np.ndarray  # [added or removed, record]


@dataclass(frozen=True, eq=False)
class Calibration:
    """What pairs of references show of each record."""

    old: Moments
    new: Moments
    spread: np.ndarray  # [record], of its difference where it did not change, on no particular scale

    @classmethod
    def of(cls, pairs: Sequence[Pair], member: np.ndarray, are_alike: bool) -> Self:
        """`member` is [pair, old or new, record]. Models that `are_alike` serve as references for both sides."""
        phi = np.stack([pair.phi for pair in pairs])
        if are_alike:
            old = new = Moments.of(np.concatenate(phi), np.concatenate(member))
        else:
            old, new = (Moments.of(phi[:, side], member[:, side]) for side in (0, 1))
        unchanged = member[:, 0] == member[:, 1]
        squares = _relative(np.stack([pair.difference for pair in pairs]) ** 2 * unchanged)
        prior = _relative(phi[:, 1].var(axis=0))
        variance = (squares.sum(axis=0) + _PRIOR_PAIRS * prior) / (unchanged.sum(axis=0) + _PRIOR_PAIRS)
        return cls(old, new, np.sqrt(variance + _CLOSEST))


def _relative(values: np.ndarray) -> np.ndarray:
    return values / (values.mean(axis=-1, keepdims=True) + _TINY)


# What is read from two files: whether it takes them, and whether it is about each release or about the change.
_READ: dict[str, tuple[Attack, bool, bool]] = {
    "split points": (SplitPointAttack(), False, True),
    "stored split points": (SplitPointAttack(), True, True),
    "sums": (Joint(), True, True),
    "linear change": (Joint(), False, False),
    "linear filter": (JointGaussian(), False, False),
    "change": (Joint(), True, False),
    "filter": (JointGaussian(), True, False),
}


def change_scores(pair: Pair, calibration: Calibration | None) -> Iterator[ChangeScores]:
    """Releases that give the same answers tell nothing of a change, and all their scores are tied."""
    both_ways = np.stack([pair.difference, -pair.difference])
    yield ChangeScores(LossAttack(), None, False, both_ways)
    if calibration:
        yield ChangeScores(LiraOffline(), None, False, both_ways / calibration.spread)
        sides = (pair.phi[0], calibration.old), (pair.phi[1], calibration.new)
        ratios = np.stack([_entered(*sides[0], *sides[1]), _entered(*sides[1], *sides[0])])
        yield ChangeScores(Lira(), None, False, ratios if pair.distance else both_ways)
    for name in filter(pair.read.__contains__, _READ):
        values, (attack, needs_files, is_of_each) = pair.read[name], _READ[name]
        view = "+".join(["each"] * is_of_each + ["files"] * needs_files) or None
        yield ChangeScores(attack, view, needs_files, _from_each(values) if is_of_each else values)


def _from_each(ratios: np.ndarray) -> np.ndarray:
    """From those of membership [old or new, record]: in one release alone, against being in both or in neither."""
    if np.array_equal(*ratios):
        return np.zeros_like(ratios)
    return np.asarray(ratios[::-1] - np.logaddexp(0, ratios.sum(axis=0)))


def _log_density(residuals: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.asarray(-np.log(scale) - (_FREEDOM + 1) / 2 * np.log1p((residuals / scale) ** 2 / _FREEDOM))


def _entered(first: np.ndarray, before: Moments, second: np.ndarray, after: Moments) -> np.ndarray:
    """The log-likelihood ratio that the `second` release has a record and the `first` has not.

    How closely one release follows the other is read from the two themselves, since it depends on their seeds.
    """
    inside, outside = (first - before.mean_in) / before.sd_in, before.above_out(first)
    as_member, as_outsider = (second - after.mean_in) / after.sd_in, after.above_out(second)
    apart = max(float(np.median(np.abs(as_member - inside))) / _MEDIAN_DEVIATIONS, _CLOSEST)
    correlation = max(1 - apart**2 / 2, 0)
    free = np.sqrt(1 - correlation**2)
    stayed_in = _log_density(as_member - correlation * inside, free) - np.log(after.sd_in)
    stayed_out = _log_density(as_outsider - correlation * outside, free) - np.log(after.sd_out)
    # The errors of the references' two means cancel for a record that stays on its side, and not for this one.
    entered = _log_density(as_member - correlation * outside, np.sqrt(1 - correlation**2 / 2)) - np.log(after.sd_in)
    was_in = _log_density(first - before.mean_in, before.sd_in) - _log_density(first - before.mean_out, before.sd_out)
    return np.asarray(entered - np.logaddexp(stayed_in + was_in, stayed_out))
