"""Which records each step sees. Both trainers draw their batches here, from a job's members alone."""

from collections.abc import Iterator

import numpy as np

from privguard.training.job import Job
from privguard.training.recipe import Recipe


def epochs(recipe: Recipe, job: Job) -> Iterator[list[np.ndarray]]:
    """For each epoch, the record indices of each step. Every job takes the same number of steps."""
    rng = job.rng("batches")
    if recipe.privacy is None:
        for _ in range(recipe.epochs):
            yield np.array_split(rng.permutation(job.members), recipe.steps_per_epoch)
        return
    for steps in np.array_split(np.arange(recipe.privacy.steps), recipe.epochs):
        # Poisson sampling: a binomial count, then a uniform subset, is a coin for each record.
        sizes = rng.binomial(len(job.members), recipe.privacy.sample_rate, len(steps))
        yield [rng.choice(job.members, size, replace=False) for size in sizes]
