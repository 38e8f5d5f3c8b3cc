"""The most exposed real records, chosen for each attack from references alone."""

from collections.abc import Sequence

import numpy as np

from privguard.attacks.membership import Attack, References
from privguard.attacks.membership.moments import Moments
from privguard.game.game import GIVEN, Game
from privguard.report.schema import exposed_count

_ENOUGH_TRIALS = 1600  # of non-members, to decide an ordinary limit at 1% FPR


def _count(game: Game) -> int:
    return exposed_count(int(game.typical.sum()))


def _outside(game: Game, models: np.ndarray | Sequence[int]) -> float:
    """The non-member trials that one record gives on these models."""
    return float((~game.member[models]).mean(axis=1).sum())


def playing_pairs(game: Game) -> list[int]:
    """A given model has only tens of non-members among the most exposed, so other models play the target too."""
    pairs: list[int] = list(dict.fromkeys(game.pair.tolist()))
    if not game.is_given or game.attacks_canaries:
        return pairs
    if len(game.further_targets):
        return [GIVEN]
    outside = [_count(game) * _outside(game, game.pair == pair) for pair in pairs]
    return pairs[: max(int(np.searchsorted(np.cumsum(outside), _ENOUGH_TRIALS)) + 1, 2)]


def most_exposed(game: Game, attack: Attack, references: References, count: int | None = None) -> np.ndarray:
    """A mask of the records whose signal differs most between references that did and did not train on them.

    It is the attack's own signal where any of the references has that, and otherwise phi.
    """
    chosen = np.zeros_like(game.typical)
    if not len(references):
        return chosen
    signals = [attack.signal(model) for model in references.models]
    known = [signal for signal in signals if signal is not None]
    if known:
        moments = Moments.of(np.stack(known), references.member[[signal is not None for signal in signals]])
    else:
        moments = Moments.of(references.phi, references.member)
    gap = (moments.mean_in - moments.mean_out) / np.hypot(moments.sd_in, moments.sd_out)
    rows = np.flatnonzero(game.typical)
    ties = np.random.default_rng(0).random(len(rows))  # the members of an audit come first
    chosen[rows[np.lexsort((ties, -gap[rows]))[: count or _count(game)]]] = True
    return chosen


def dilution(game: Game, played: np.ndarray) -> float:
    """How many times as many records an attack is measured on, if only those models `played` the target."""
    wanted = min(_count(game) * _outside(game, np.isin(game.pair, playing_pairs(game))), _ENOUGH_TRIALS)
    return max(wanted / _outside(game, played) / _count(game), 1)


def exposed_trials(game: Game, attack: Attack, models: References, played: np.ndarray) -> np.ndarray:
    """[model, record], for the models that `played`. A model's own pair has no say in which records it is attacked on.

    An attack that is too costly for every model is measured on more records, so that it has as many trials.
    """
    count = round(_count(game) * dilution(game, played))
    trials = np.zeros_like(game.member)
    for pair in np.unique(game.pair[played]):
        trials[game.pair == pair] = most_exposed(game, attack, models.without_pair(GIVEN).without_pair(pair), count)
    return trials
