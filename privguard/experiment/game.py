"""The membership game: which records are set aside, which are canaries, and which model gets which."""

from dataclasses import dataclass

import numpy as np

from privguard.data import Dataset
from privguard.data import units as find_units
from privguard.errors import InputError
from privguard.experiment.canaries import pick_canaries, plant

_ASIDE_SHARE, _MOST_ASIDE = 0.2, 10_000
MIN_UNITS = 100


@dataclass(frozen=True, eq=False)
class Game:
    """All masks are [record]."""

    member: np.ndarray  # [model, record]; models 2k and 2k + 1 are a pair
    dataset: Dataset  # as trained on, with the canaries planted
    units: np.ndarray  # records of one unit share every coin
    aside: np.ndarray  # no model trains on these: the population, and the encoder's statistics
    validation: np.ndarray  # the part of `aside` that early stopping reads, and accuracy does not
    canaries: dict[str, np.ndarray]  # by kind

    @property
    def canary(self) -> np.ndarray:
        return np.any(list(self.canaries.values()), axis=0)

    @property
    def pair(self) -> np.ndarray:
        return np.arange(len(self.member)) // 2

    @property
    def typical(self) -> np.ndarray:
        return ~self.aside & ~self.canary

    @property
    def size(self) -> int:
        """The expected number of records that a model trains on."""
        return int((~self.aside).sum()) // 2


def check_models(models: int, least: int) -> None:
    if models % 2 or models < least:
        raise InputError(f"--models must be an even number of at least {least}, not {models}: models come in pairs.")


def flip_coins(units: np.ndarray, models: int, seed: int, share: float = 0.5) -> np.ndarray:
    """member [model, record]. For each pair, each unit flips its own fair coin to pick the model that gets it.

    Each pair has its own stream, so asking for more models leaves the earlier ones as they were. With a
    `share` under a half, some units go to neither model.
    """
    draws = [np.random.default_rng([seed, 1, pair]).random(units.max() + 1) for pair in range(models // 2)]
    return np.stack([side for draw in draws for side in (draw < share, draw >= 1 - share)])[:, units]


def model_seeds(models: int, seed: int) -> list[int]:
    return [int(np.random.default_rng([seed, 2, model]).integers(2**63)) for model in range(models)]


def _first_units(order: np.ndarray, units: np.ndarray, records: float) -> np.ndarray:
    """A mask of the records of the first units in `order`, up to `records` records."""
    sizes = np.bincount(units)[order]
    order, sizes = order[sizes <= records], sizes[sizes <= records]
    return np.isin(units, order[sizes.cumsum() <= records])


def check_units(units: np.ndarray) -> None:
    if units.max() + 1 < MIN_UNITS:
        raise InputError(
            f"Too few records: {units.max() + 1} distinct ones (identical rows, and rows of one person, count "
            f"once). Measuring leakage takes at least {MIN_UNITS}, and about 1,000 for tight intervals."
        )


def deal(dataset: Dataset, models: int, seed: int) -> Game:
    units = find_units(dataset)
    check_units(units)
    rng = np.random.default_rng([seed, 0])
    order, set_aside = rng.permutation(units.max() + 1), min(_ASIDE_SHARE * len(dataset), _MOST_ASIDE)
    aside = _first_units(order, units, set_aside)
    validation = _first_units(order[np.isin(order, units[aside])], units, set_aside / 2)
    canaries = pick_canaries(dataset, ~aside, rng)
    member = flip_coins(units, models, seed) & ~aside
    return Game(member, plant(dataset, canaries, rng), units, aside, validation, canaries)
