"""The membership game: which records are set aside, which are canaries, and which model gets which."""

from dataclasses import dataclass, field, replace

import numpy as np

from privguard.data import Dataset
from privguard.data import units as find_units
from privguard.data.identity import check_units, exact_twins
from privguard.errors import InputError
from privguard.game.canaries import pick_canaries, plant
from privguard.tasks import Task
from privguard.training.job import Job

_ASIDE_SHARE, _MOST_ASIDE = 0.2, 10_000
GIVEN = -1
"""The pair of a model that the user trained, and of any further targets. None of them serves as a reference."""


@dataclass(frozen=True, eq=False)
class Game:
    """All masks are [record]. If a model is given, it comes first and is the only one in `targets`."""

    dataset: Dataset  # as trained on, with the canaries planted
    task: Task
    member: np.ndarray  # [model, record]
    pair: np.ndarray  # [model]; the models of a pair share no record
    seeds: list[int]  # by model
    units: np.ndarray  # records of one unit share every coin
    alone: np.ndarray  # records with no twin, of a person with no other row
    typical: np.ndarray  # the real records that the attacks are graded on
    aside: np.ndarray  # no model trains on these: the population, and the encoder's statistics
    validation: np.ndarray  # what early stopping reads
    canaries: dict[str, np.ndarray] = field(default_factory=dict)  # by kind
    singles: np.ndarray | None = None  # records with no twin, where twins lie on both sides as a rule

    @property
    def is_given(self) -> bool:
        return bool(self.pair[0] == GIVEN)

    @property
    def targets(self) -> np.ndarray:
        """The indices of the models that play the target."""
        return np.arange(1 if self.is_given else len(self.member))

    @property
    def references(self) -> np.ndarray:
        return np.flatnonzero(self.pair != GIVEN)

    @property
    def further_targets(self) -> np.ndarray:
        """Beside a given model, those that are trained like its references and attacked as it is."""
        return np.flatnonzero(self.pair == GIVEN)[1:]

    @property
    def canary(self) -> np.ndarray:
        return np.any([np.zeros_like(self.aside), *self.canaries.values()], axis=0)

    @property
    def attacks_canaries(self) -> bool:
        """Those beside a given language model only carry secrets. They are not known to bound its most exposed."""
        return bool(self.canaries) and not (self.is_given and self.dataset.is_language)

    @property
    def trained(self) -> np.ndarray:
        """[target, record]: the real records that each target trained on."""
        return self.member[self.targets] & ~self.canary

    @property
    def unseen(self) -> np.ndarray:
        """[target, record]: the real records that each target neither trained on nor stopped on."""
        held_out = ~self.member[self.targets] & ~self.canary
        return held_out if self.is_given else held_out & ~self.validation

    @property
    def size(self) -> int:
        """The expected number of records that a model of a dealt game trains on."""
        return int((~self.aside).sum()) // 2

    def jobs(self, models: np.ndarray | None = None) -> list[Job]:
        """For the models with those indices, and by default for all that can serve as references."""
        models = self.references if models is None else models
        return [Job(np.flatnonzero(self.member[at]), self.seeds[at]) for at in models]

    def references_of_first(self) -> tuple[np.ndarray, np.ndarray]:
        """The `member` [model, scored record] and `pair` of the models that the first target is attacked with."""
        others = self.pair != self.pair[0]
        return self.member[others][:, ~self.aside], self.pair[others]

    def by_persons(self) -> "Game":
        """As a guarantee per person sees it. Whoever has a record that nobody else has is no other person's twin."""
        persons = self.dataset.groups
        if persons is None or not self.dataset.is_language:
            return self
        holdings = np.unique(np.column_stack([exact_twins(self.dataset), persons]), axis=0)
        return replace(self, alone=np.isin(persons, holdings[is_alone(holdings[:, 0]), 1]))

    def first(self, models: int) -> "Game":
        return replace(self, member=self.member[:models], pair=self.pair[:models], seeds=self.seeds[:models])


def is_alone(units: np.ndarray) -> np.ndarray:
    return np.bincount(units)[units] == 1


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


def deal(dataset: Dataset, task: Task, models: int, seed: int) -> Game:
    """A game in which every model plays the target in turn."""
    units = find_units(dataset)
    check_units(units, dataset.group)
    rng = np.random.default_rng([seed, 0])
    order = rng.permutation(units.max() + 1)
    set_aside = min(_ASIDE_SHARE * len(dataset), _MOST_ASIDE)
    aside = _first_units(order, units, set_aside)
    canaries = pick_canaries(dataset, ~aside, rng)
    return Game(
        dataset=plant(dataset, task, canaries, rng),
        task=task,
        member=flip_coins(units, models, seed) & ~aside,
        pair=np.arange(models) // 2,
        seeds=model_seeds(models, seed),
        units=units,
        alone=is_alone(units),
        typical=~aside & ~np.any(list(canaries.values()), axis=0),
        aside=aside,
        validation=_first_units(order[np.isin(order, units[aside])], units, set_aside / 2),
        canaries=canaries,
    )
