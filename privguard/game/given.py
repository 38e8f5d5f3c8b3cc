"""The game of an audit, in which the user's split stands for the target's coins.

A non-member with a twin among the members is a member in all but name, and counted as a non-member it would hide
a leak. Leaving out only that side would leave common members to face rare non-members. So both sides are
treated alike: such twins are all left out or, where they are most of the data, all counted.
"""

import math
from dataclasses import replace

import numpy as np

from privguard.data import Dataset
from privguard.data.identity import joined
from privguard.errors import InputError
from privguard.game.game import GIVEN, Game, flip_coins, is_alone, model_seeds
from privguard.tasks import task_of

_FEWEST_RECORDS = 20  # on each side
_IN_SHARE = 0.4  # of --models: how many references should have trained on each record
_MOST_LEFT_OUT = 0.5  # of the non-members
_FURTHER_SEEDS = 2**32  # above any seed of the user's


def check_sides(member: np.ndarray) -> None:
    if min(member.sum(), (~member).sum()) < _FEWEST_RECORDS:
        raise InputError(
            f"Too few records: {member.sum():,} members and {(~member).sum():,} non-members. An audit takes "
            f"{_FEWEST_RECORDS} of each, and 300 non-members to measure at 1% FPR."
        )


def _on_both_sides(ids: np.ndarray, member: np.ndarray) -> np.ndarray:
    return np.isin(ids, ids[member]) & np.isin(ids, ids[~member])


def split_units(dataset: Dataset, member: np.ndarray, twins: np.ndarray) -> np.ndarray:
    """The records that share their coins. Twins that the user's split parted are independent records."""
    own_number = len(twins) + np.arange(len(twins))
    return joined(np.where(_on_both_sides(twins, member), own_number, twins), dataset.groups)


def reference_share(member: np.ndarray) -> float:
    """A reference with more records than the target would overfit less, and understate its leak."""
    return min(float(member.mean()), 0.5)


def reference_coins(member: np.ndarray, units: np.ndarray, models: int, seed: int) -> np.ndarray:
    """member [reference, record]. Where references are small, there are more of them."""
    share = reference_share(member)
    count = 2 * math.ceil(models / 2 * max(1, _IN_SHARE / share))
    return flip_coins(units, max(count, 2), seed, share)[:count]


def with_further_targets(game: Game, count: int, seed: int) -> Game:
    """Their coins and seeds are their own, and asking for more leaves the earlier ones as they were."""
    if not count:
        return game
    seed += _FURTHER_SEEDS
    coins = flip_coins(game.units, count, seed, reference_share(game.member[0])) & ~game.validation
    return replace(
        game,
        member=np.vstack([game.member, coins]),
        pair=np.r_[game.pair, np.full(len(coins), GIVEN)],
        seeds=[*game.seeds, *model_seeds(len(coins), seed)],
    )


def given_game(
    dataset: Dataset,
    member: np.ndarray,
    twins: np.ndarray,
    coins: np.ndarray,
    pair: np.ndarray,
    seed: int,
    validation: np.ndarray | None = None,
    identical: np.ndarray | None = None,
) -> Game:
    """`coins` [reference, record] and `pair` [reference] are those of the references.

    `identical` are the twins without the near-copies, which a guarantee takes for records of their own.
    """
    nobody = np.zeros_like(member)
    shared_person = nobody if dataset.groups is None else _on_both_sides(dataset.groups, member)
    shared_twin = _on_both_sides(twins, member)
    twins_are_the_rule = shared_twin[~member].mean() > _MOST_LEFT_OUT
    *seeds, target_seed = model_seeds(len(coins) + 1, seed)
    return Game(
        dataset=dataset,
        task=task_of(dataset),
        member=np.vstack([member, coins]),
        pair=np.r_[GIVEN, pair],
        seeds=[target_seed, *seeds],
        units=split_units(dataset, member, twins),
        alone=is_alone(joined(twins if identical is None else identical, dataset.groups)),
        typical=~shared_person if twins_are_the_rule else ~shared_person & ~shared_twin,
        aside=nobody,
        validation=nobody if validation is None else validation,
        singles=is_alone(twins) if twins_are_the_rule else None,
    )
