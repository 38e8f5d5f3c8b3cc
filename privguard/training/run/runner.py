"""Getting many models' answers at the least cost: from the cache, or trained wherever there is room."""

import hashlib
import math
import platform
from collections.abc import Collection, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch

from privguard.data import Dataset
from privguard.data import fingerprint as data_fingerprint
from privguard.errors import blame
from privguard.models import Model
from privguard.training.fleet import Trained, build_network, stack_height, train_together, trains_in_threads
from privguard.training.job import Advance, Corpus, Job
from privguard.training.modules import is_stock, seeded
from privguard.training.probes import PROBES
from privguard.training.recipe import Recipe
from privguard.training.run.cache import Cache
from privguard.training.run.cluster import Cluster
from privguard.training.run.fingerprint import fingerprint
from privguard.training.run.local import Local
from privguard.training.run.orders import Arrays, Order, Outcome, one_thread


@cache
def _software() -> str:
    """The libraries' versions, and privguard's own training code, which can change within one version."""
    package = Path(__file__).parents[2]
    digest = hashlib.sha256(platform.python_version().encode())
    for name in ("torch", "torchvision", "opacus", "scikit-learn", "numpy", "scipy"):
        digest.update(version(name).encode())
    for file in sorted(
        [*package.glob("training/**/*.py"), *package.glob("models/*.py"), package / "attacks/membership/answers.py"]
    ):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def _corpus_fingerprint(corpus: Corpus) -> str:
    content = data_fingerprint(Dataset("", corpus.features, corpus.labels, ()))
    types = corpus.features.dtypes.astype(str).tolist() if isinstance(corpus.features, pd.DataFrame) else None
    return f"{content} {types} {corpus.classes} {hashlib.sha256(corpus.validation.tobytes()).hexdigest()}"


def _identity(model: Model, corpus: Corpus) -> str | None:
    """None for a user's training function, since what it reads cannot be known."""
    if model.train_fn:
        return None
    behaviour = None
    if model.is_network and not is_stock(model.sample):  # a second line of defense, behind reading its code
        with seeded(0, torch.device("cpu")), one_thread(), torch.no_grad():
            behaviour = deepcopy(model.sample).float().train()(corpus.x[:4].cpu())
    return fingerprint(model.source, model.sample, model.class_values, behaviour)


_MOST_KEPT_WEIGHTS = 2_000_000


@dataclass(frozen=True, eq=False)
class Work:
    model: Model
    corpus: Corpus

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def device(self) -> torch.device:
        return self.corpus.device

    def on(self, device: torch.device) -> "Work":
        return Work(self.model, replace(self.corpus, device=device))

    def carry_out(self, order: Order, advance: Advance = lambda _: None) -> list[Outcome]:
        return carry_out(self.model, self.corpus, order, advance)


def carry_out(model: Model, corpus: Corpus, order: Order, advance: Advance = lambda _: None) -> list[Outcome]:
    if order.weights is None:
        fleet = train_together(model, corpus, order.recipe, order.jobs, advance)
    else:
        fleet = []
        for job, weights in zip(order.jobs, order.weights, strict=True):
            module = build_network(model, order.recipe, job, corpus.device)
            module.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
            fleet.append(Trained(module, np.arange(corpus.classes)))
    return [
        Outcome(
            {probe: PROBES[probe](trained.asker(corpus), corpus) for probe in order.probes},
            _weights(model, trained) if order.weights is None else None,
        )
        for trained in fleet
    ]


def _weights(model: Model, trained: Trained) -> Arrays | None:
    """Estimators are not kept, since storing one takes a pickle. Nor is what a user's own loop returned."""
    if not model.is_network or model.train_fn:
        return None
    state = trained.model.state_dict()
    # A buffer left out of the state_dict would not come back.
    whole = all(name in state for name, _ in trained.model.named_buffers())
    if not whole or sum(value.numel() for value in state.values()) > _MOST_KEPT_WEIGHTS:
        return None
    return {name: value.cpu().numpy() for name, value in state.items()}


class Runner:
    """Use it in a `with` block. `cacheable` is false for a model that cannot be fingerprinted."""

    def __init__(
        self, model: Model, corpus: Corpus, store: Cache | None, scheduler: str | None = None, device: str = "auto"
    ) -> None:
        self._model, self._corpus = model, corpus
        identity = _identity(model, corpus) if store else None
        self.cacheable = identity is not None
        self._store = store if self.cacheable else None
        if self._store:
            self._store.prepare()
        self._place = Cluster(scheduler, Work(model, corpus), device) if scheduler else Local(Work(model, corpus))
        self.device = self._place.device
        self._common = f"{_software()} {identity} {_corpus_fingerprint(corpus)} {self.device}" if self._store else ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._place.close()

    def _key(self, recipe: Recipe, job: Job) -> str:
        text = f"{self._common} {recipe!r} {job.seed} "
        return hashlib.sha256(text.encode() + job.members.astype(np.int64).tobytes()).hexdigest()

    def untrained(self, recipe: Recipe, jobs: Sequence[Job], probes: Collection[str]) -> int:
        """How many of the models the cache has neither the answers nor the weights of."""
        if not (store := self._store):
            return len(jobs)
        keys = (self._key(recipe, job) for job in jobs)
        return sum(not (store.has(key, "weights") or all(store.has(key, probe) for probe in probes)) for key in keys)

    def _stored(self, key: str, name: str) -> Arrays | None:
        return self._store.get(key, name) if self._store else None

    def answers(self, recipe: Recipe, jobs: Sequence[Job], probes: Collection[str], advance: Advance) -> list[Arrays]:
        """For each job's model, its result for each probe. `advance` hears only of models that are trained."""
        keys = [self._key(recipe, job) for job in jobs]
        found: list[Arrays] = [{} for _ in jobs]
        for key, own in zip(keys, found, strict=True):
            for probe in probes:
                own |= self._stored(key, probe) or {}
        orders, served, new = [], [], []
        for index, own in enumerate(found):
            if lacking := [probe for probe in probes if probe not in own]:
                if weights := self._stored(keys[index], "weights"):
                    orders.append(Order(recipe, [jobs[index]], lacking, [weights]))
                    served.append([index])
                else:
                    new.append(index)
        height = min(stack_height(self._model, recipe, self._corpus), math.ceil(len(new) / self._place.lanes))
        for start in range(0, len(new), max(height, 1)):
            served.append(new[start : start + height])
            orders.append(Order(recipe, [jobs[index] for index in served[-1]], list(probes)))
        threads = trains_in_threads(self._model, recipe, self._corpus)
        with (
            blame(f"Training {self._model.name} failed"),
            closing(self._place.run(orders, threads, advance)) as finished,
        ):
            for order, outcomes in finished:
                for index, outcome in zip(served[order], outcomes, strict=True):
                    found[index] |= outcome.answers
                    if self._store:
                        for probe, answer in outcome.answers.items():
                            self._store.put(keys[index], probe, {probe: answer})
                        if outcome.weights:
                            self._store.put(keys[index], "weights", outcome.weights)
        return found
