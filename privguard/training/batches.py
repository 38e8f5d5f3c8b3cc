"""Which records each step sees. Both trainers draw their batches here, from a job's members alone."""

from collections.abc import Iterator

import numpy as np

from privguard.training.job import Job
from privguard.training.recipe import NetworkRecipe


def epochs(recipe: NetworkRecipe, job: Job) -> Iterator[list[np.ndarray]]:
    """For each epoch, the record indices of each step. Every job takes the same number of steps."""
    rng = job.rng("batches")
    if recipe.privacy is None:
        for _ in range(recipe.epochs):
            yield np.array_split(rng.permutation(job.members), recipe.steps_per_epoch)
        return
    for steps in np.array_split(np.arange(recipe.steps), recipe.epochs):
        yield poisson_batches(job.members, recipe.privacy.sample_rate, len(steps), rng)


def poisson_batches(members: np.ndarray, rate: float, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """A binomial count, then a uniform subset, is a coin for each record."""
    return [rng.choice(members, size, replace=False) for size in rng.binomial(len(members), rate, count)]
