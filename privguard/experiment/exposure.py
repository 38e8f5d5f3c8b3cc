"""The most exposed real records, chosen from references alone."""

import math

import numpy as np

from privguard.attacks.membership import References
from privguard.attacks.membership.moments import Moments
from privguard.experiment.game import GIVEN, Game

_SHARE = 0.01
_FEWEST = 100
_ENOUGH_TRIALS = 1600  # of non-members, to decide an ordinary limit at 1% FPR


def _count(game: Game) -> int:
    records = int(game.typical.sum())
    return min(max(math.ceil(_SHARE * records), _FEWEST), records)


def playing_pairs(game: Game) -> list[int]:
    """A given model has only tens of non-members among the most exposed, so references play the target too."""
    pairs: list[int] = list(dict.fromkeys(game.pair.tolist()))
    if not game.is_given:
        return pairs
    outside = [_count(game) * (~game.member[game.pair == pair]).mean(axis=1).sum() for pair in pairs]
    return pairs[: max(int(np.searchsorted(np.cumsum(outside), _ENOUGH_TRIALS)) + 1, 2)]


def most_exposed(game: Game, references: References) -> np.ndarray:
    """A mask of the records whose signal differs most between references that did and did not train on them."""
    chosen = np.zeros_like(game.typical)
    if len(references):
        moments = Moments.of(references.phi, references.member)
        gap = (moments.mean_in - moments.mean_out) / np.hypot(moments.sd_in, moments.sd_out)
        rows = np.flatnonzero(game.typical)
        chosen[rows[np.argsort(-gap[rows], kind="stable")[: _count(game)]]] = True
    return chosen


def exposed_trials(game: Game, models: References) -> np.ndarray:
    """[model, record]. A model's own pair has no say in which records it is attacked on."""
    trials = np.zeros_like(game.member)
    for pair in playing_pairs(game):
        trials[game.pair == pair] = most_exposed(game, models.without_pair(GIVEN).without_pair(pair))
    return trials
