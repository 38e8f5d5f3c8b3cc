"""Getting many models' replies at the least cost: from the cache, or trained wherever there is room."""

import hashlib
import math
import platform
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from privguard.errors import blame
from privguard.queries import Arrays, Query, Replies
from privguard.training.job import Advance, Job
from privguard.training.recipe import Recipe
from privguard.training.run.cache import Cache
from privguard.training.run.cluster import Cluster
from privguard.training.run.local import Local
from privguard.training.run.orders import Order, Outcome, Workload

_WEIGHTS = "weights"


class Plannable(Workload, Protocol):
    """A workload that can say how it is best run."""

    def fingerprint(self) -> str | None:
        """Of the model and its records, or None if what it trains must not be cached."""

    def stack_height(self, recipe: Recipe, gpu_bytes: int) -> int: ...

    def trains_in_threads(self, recipe: Recipe) -> bool: ...


@cache
def source_digest() -> str:
    """Of privguard's own files, which can change within one version."""
    package = Path(__file__).parents[2]
    files = sorted(package.glob("**/*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@cache
def _software() -> str:
    libraries = [version(name) for name in ("torch", "torchvision", "opacus", "scikit-learn", "numpy", "scipy")]
    return f"{platform.python_version()} {libraries} {source_digest()}"


class Runner:
    """Use it in a `with` block. `cacheable` is false for a model that cannot be fingerprinted."""

    def __init__(
        self, workload: Plannable, store: Cache | None, scheduler: str | None = None, device: str = "auto"
    ) -> None:
        self._workload = workload
        identity = workload.fingerprint() if store else None
        self.cacheable = identity is not None
        self._store = store if self.cacheable else None
        if self._store:
            self._store.prepare()
        self._executor = Cluster(scheduler, workload, device) if scheduler else Local(workload)
        self.device = self._executor.device
        self._common = f"{_software()} {identity} {self.device}" if self._store else ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.close()
        if self._store:
            self._store.prune()

    @property
    def can_be_copied(self) -> bool:
        """Whether another process of this machine can take a copy, and work beside this one."""
        return self.device == "cpu" and not (isinstance(self._executor, Cluster) or self._executor.has_processes)

    def stacks(self, recipe: Recipe) -> bool:
        """Whether several models train at little more than the cost of one."""
        return self._workload.stack_height(recipe, self._executor.gpu_bytes) > 1

    def _key(self, recipe: Recipe, job: Job) -> str:
        text = f"{self._common} {recipe!r} {job.seed} "
        return hashlib.sha256(text.encode() + job.members.astype(np.int64).tobytes()).hexdigest()

    def untrained(self, recipe: Recipe, jobs: Sequence[Job], queries: Sequence[Query]) -> int:
        """How many of the models the cache has neither the replies nor the weights of."""
        if not (store := self._store):
            return len(jobs)
        keys = (self._key(recipe, job) for job in jobs)
        return sum(not (store.has(key, _WEIGHTS) or all(store.has(key, q.name) for q in queries)) for key in keys)

    def _stored(self, key: str, name: str) -> Arrays | None:
        return self._store.get(key, name) if self._store else None

    def _keep(self, key: str, outcome: Outcome) -> None:
        if not self._store:
            return
        for query, reply in outcome.replies.items():
            self._store.put(key, query.name, reply)
        if outcome.weights:
            self._store.put(key, _WEIGHTS, outcome.weights)

    @property
    def workers(self) -> int:
        return self._executor.workers

    def replies(self, recipe: Recipe, jobs: Sequence[Job], queries: Sequence[Query], advance: Advance) -> list[Replies]:
        """For each job's model, its reply to each query. `advance` hears only of models that are trained."""
        keys = [self._key(recipe, job) for job in jobs]
        found = [{query: reply for query in queries if (reply := self._stored(key, query.name))} for key in keys]
        orders: list[Order] = []
        models_of_order: list[list[int]] = []
        untrained = []
        for index, replies in enumerate(found):
            lacking = [query for query in queries if query not in replies]
            if lacking and (weights := self._stored(keys[index], _WEIGHTS)):
                orders.append(Order(recipe, [jobs[index]], lacking, [weights]))
                models_of_order.append([index])
            elif lacking:
                untrained.append(index)
        share = math.ceil(len(untrained) / self._executor.workers)
        height = min(self._workload.stack_height(recipe, self._executor.gpu_bytes), share)
        for start in range(0, len(untrained), max(height, 1)):
            stack = untrained[start : start + height]
            orders.append(Order(recipe, [jobs[index] for index in stack], list(queries)))
            models_of_order.append(stack)
        running = self._executor.run(orders, self._workload.trains_in_threads(recipe), advance)
        with blame(f"Training {self._workload.name} failed"), closing(running):
            for order, outcomes in running:
                for index, outcome in zip(models_of_order[order], outcomes, strict=True):
                    found[index] |= outcome.replies
                    self._keep(keys[index], outcome)
        return found
