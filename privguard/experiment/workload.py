"""A learner and its records, in the form that the runner takes."""

import hashlib
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from privguard.data import Dataset
from privguard.data import fingerprint as data_fingerprint
from privguard.errors import InputError, is_out_of_memory
from privguard.experiment.size_limits import joint_need
from privguard.inspection.queries import Sums
from privguard.memory import MEMORY_REMEDY, room_for
from privguard.models import Learner, Predictor
from privguard.models.base import Batched, Rebuildable
from privguard.models.learners.estimator_predictors import EstimatorPredictor
from privguard.queries import Arrays, Candidates, Query, Replies
from privguard.settings.run import CachedSettings
from privguard.training.job import Advance, Corpus, choose_device
from privguard.training.pieces import halving
from privguard.training.recipe import Recipe
from privguard.training.run.cache import Cache
from privguard.training.run.fingerprint import fingerprint
from privguard.training.run.orders import Order, Outcome
from privguard.training.run.runner import Plannable, Runner


def ask(predictor: Predictor, queries: list[Query], corpus: Corpus, members: int, seconds: float = 0) -> Replies:
    """`members` is how many of the records the model trained on, and `seconds` how long that took."""
    records = Candidates(
        corpus.features, corpus.labels, members, corpus.aside, seconds=seconds, device=str(corpus.device)
    )
    # Histogram boosting starts OpenMP's threads for each tree. On a busy machine they spin while one waits for a core.
    with threadpool_limits(1, "openmp") if isinstance(predictor, EstimatorPredictor) else nullcontext():
        for query in queries:
            records.replies[query] = _reply(query, predictor, records)
    return records.replies


def _reply(query: Query, predictor: Predictor, records: Candidates) -> Arrays:
    """The model is trained by now, so its training must not get the blame for a lack of memory."""
    try:
        return query.ask(predictor, records)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        stage = "The joint attack" if query == Sums() else f"Querying a trained model ({query.name})"
        raise InputError(f"{stage} ran out of memory on {len(records.labels):,} records. {MEMORY_REMEDY}") from error


@dataclass(frozen=True, eq=False)
class LearnerWorkload:
    learner: Learner
    corpus: Corpus

    @property
    def name(self) -> str:
        return self.learner.name

    @property
    def device(self) -> torch.device:
        return self.corpus.device if self.learner.uses_gpu else torch.device("cpu")

    def on(self, device: torch.device) -> "LearnerWorkload":
        return LearnerWorkload(self.learner, replace(self.corpus, device=device))

    def carry_out(self, order: Order, advance: Advance = lambda _: None) -> list[Outcome]:
        learner, corpus = self.learner, self.corpus
        started = time.monotonic()
        models = self.models(order, advance)
        seconds = (time.monotonic() - started) / len(models)
        solves = Sums() in order.queries
        with room_for(joint_need(learner, corpus.features, corpus.task, order.recipe) if solves else 0):
            trained = zip(models, order.jobs, strict=True)
            replies = [ask(model, order.queries, corpus, len(job.members), seconds) for model, job in trained]
        if order.weights or not isinstance(learner, Rebuildable):
            return [Outcome(reply, None) for reply in replies]
        return [Outcome(reply, learner.weights(model)) for model, reply in zip(models, replies, strict=True)]

    def models(self, order: Order, advance: Advance) -> list[Predictor]:
        learner, corpus = self.learner, self.corpus
        if order.weights is not None and isinstance(learner, Rebuildable):
            pairs = zip(order.jobs, order.weights, strict=True)
            return [learner.rebuild(corpus, order.recipe, job, weights) for job, weights in pairs]
        if isinstance(learner, Batched):
            fit = partial(learner.fit_together, corpus, order.recipe)
            stacks = halving(lambda jobs: fit(order.jobs[jobs], advance), len(order.jobs))
            return [model for stack in stacks for model in stack]
        return [learner.fit(corpus, order.recipe, job, advance) for job in order.jobs]

    def fingerprint(self) -> str | None:
        """None for a user's training function, since what it reads cannot be known."""
        corpus = self.corpus
        model = None if self.learner.train_fn else fingerprint(*self.learner.identity(corpus))
        if model is None:
            return None
        features = corpus.features.to_frame() if isinstance(corpus.features, pd.Series) else corpus.features
        content = data_fingerprint(Dataset("", features, corpus.labels, ()))
        form = type(corpus.features), features.dtypes.tolist() if isinstance(features, pd.DataFrame) else None
        roles = [corpus.validation, corpus.aside, *([] if corpus.groups is None else [corpus.groups])]
        return f"{model} {content} {form} {corpus.task} {[hashlib.sha256(one.tobytes()).hexdigest() for one in roles]}"

    def stack_height(self, recipe: Recipe, gpu_bytes: int) -> int:
        return self.learner.stack_height(self.corpus, recipe, gpu_bytes) if isinstance(self.learner, Batched) else 1

    def trains_in_threads(self, recipe: Recipe) -> bool:
        return not isinstance(self.learner, Batched) or self.learner.trains_in_threads(self.corpus, recipe)


def local_device(settings: CachedSettings) -> torch.device:
    """On a cluster, --device is for the workers."""
    return choose_device("cpu" if settings.scheduler else settings.device)


def cache_of(settings: CachedSettings) -> Cache | None:
    return None if settings.no_cache else Cache.at(settings.cache_dir, settings.cache_size)


def start_runner(learner: Learner, corpus: Corpus, settings: CachedSettings, note: Callable[[str], None]) -> Runner:
    return runner_for(LearnerWorkload(learner, corpus), settings, note)


def runner_for(workload: Plannable, settings: CachedSettings, note: Callable[[str], None]) -> Runner:
    store = cache_of(settings)
    runner = Runner(workload, store, settings.scheduler, settings.device)
    if store and not runner.cacheable:
        note(
            f"{workload.name} or its training depends on something that cannot be fingerprinted, "
            "so its models are not cached."
        )
    return runner
