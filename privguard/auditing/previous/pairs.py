"""Pairs of references that differ as two releases do, in the form that the runner takes."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from privguard.auditing.previous.comparison import Compared
from privguard.auditing.previous.releases import changed
from privguard.experiment.workload import LearnerWorkload
from privguard.game.game import flip_coins, model_seeds
from privguard.training.job import Advance, Job
from privguard.training.recipe import Recipe
from privguard.training.run.orders import Order, Outcome

_FEW = 0.05  # of a reference's members. Up to that, as many change as in the releases, and beyond it the same share.


@dataclass(frozen=True, eq=False)
class PairWorkload:
    """Each job is a pair. Its members are indices into the old release's records, followed by the new one's."""

    sides: tuple[LearnerWorkload, ...]
    recipes: tuple[Recipe, ...]
    shares_seed: bool

    @property
    def name(self) -> str:
        return self.sides[-1].name

    @property
    def device(self) -> torch.device:
        return self.sides[-1].device

    def on(self, device: torch.device) -> "PairWorkload":
        return replace(self, sides=tuple(side.on(device) for side in self.sides))

    def fingerprint(self) -> str | None:
        each = [side.fingerprint() for side in self.sides]
        return f"{each} {self.recipes!r} {self.shares_seed}" if all(each) else None

    def stack_height(self, recipe: Recipe, gpu_bytes: int) -> int:
        return min(side.stack_height(own, gpu_bytes) for side, own in zip(self.sides, self.recipes, strict=True))

    def trains_in_threads(self, recipe: Recipe) -> bool:
        return all(side.trains_in_threads(own) for side, own in zip(self.sides, self.recipes, strict=True))

    def carry_out(self, order: Order, advance: Advance = lambda _: None) -> list[Outcome]:
        [query] = order.queries
        assert isinstance(query, Compared)
        corpora = [side.corpus for side in self.sides]
        count = len(corpora[0].labels)
        models = []
        for at, (side, recipe) in enumerate(zip(self.sides, self.recipes, strict=True)):
            jobs = [self._job(job, at, count) for job in order.jobs]
            models.append(side.models(Order(recipe, jobs, []), advance))
        members = (np.isin(np.arange(2 * count), job.members).reshape(2, count) for job in order.jobs)
        pairs = zip(zip(*models, strict=True), members, strict=True)
        return [Outcome({query: query.of(pair, corpora, member)}, None) for pair, member in pairs]

    def _job(self, pair: Job, side: int, count: int) -> Job:
        assert pair.seed is not None
        seed = model_seeds(2, pair.seed)[0 if self.shares_seed else side]
        return Job(pair.members[pair.members // count == side] % count, seed)


def reference_ratio(member: np.ndarray) -> float:
    """Of a reference's size to its release's. Each record must be left out of half of them, to calibrate on."""
    return min(0.5 / float(member.mean(axis=1).max()), 1)


def deal_pairs(
    member: np.ndarray, persons: np.ndarray, usable: np.ndarray, counts: np.ndarray, pairs: int, seed: int
) -> np.ndarray:
    """member [pair, old or new, record]. `counts` persons are added and removed, and only `usable` records are dealt.

    The old models of an even pair and of the next share no record. Asking for more leaves the earlier pairs as they
    were.
    """
    share = reference_ratio(member) * float(member[0].mean())
    olds = flip_coins(persons, pairs + pairs % 2, seed, share)[:pairs] & usable
    in_release = len(np.unique(persons[member[0]]))
    in_reference = share * len(np.unique(persons))
    wanted = np.ceil(np.minimum(counts, in_reference * np.maximum(counts / in_release, _FEW))).astype(int)
    news = olds.copy()
    for at, (old, new) in enumerate(zip(olds, news, strict=True)):
        rng = np.random.default_rng([seed, 10, at])
        for pool, count in zip((usable & ~old, old), wanted, strict=True):
            new ^= pool & np.isin(persons, rng.permutation(np.unique(persons[pool]))[:count])
    return np.stack([olds, news], axis=1)


def with_the_real_changes(dealt: np.ndarray, member: np.ndarray) -> np.ndarray:
    """Pairs [pair, old or new, record] that differ by those of the really changed records that they were `dealt`."""
    return np.asarray(dealt[:, :1] & ~changed(member))


def pair_jobs(member: np.ndarray, seed: int, shuffles: bool = False) -> list[Job]:
    """For `member` [pair, old or new, record]. If it `shuffles`, each model gets its records in an order of its own."""
    jobs = [Job(np.flatnonzero(pair), own) for pair, own in zip(member, model_seeds(len(member), seed), strict=True)]
    return [replace(job, members=job.rng("order").permutation(job.members)) for job in jobs] if shuffles else jobs
