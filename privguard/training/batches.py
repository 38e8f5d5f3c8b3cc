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
    persons = job.persons if recipe.privacy.unit == "person" else None
    for steps in np.array_split(np.arange(recipe.steps), recipe.epochs):
        if persons is None:
            yield poisson_batches(job.members, recipe.privacy.sample_rate, len(steps), rng)
        else:
            yield _person_batches(job.members, persons, recipe.privacy.sample_rate, len(steps), rng)


def _person_batches(
    members: np.ndarray, persons: np.ndarray, rate: float, count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """A coin for each person, and one record at random of each who is drawn (Charles et al. 2024)."""
    order = np.argsort(persons, kind="stable")
    _, starts, sizes = np.unique(persons[order], return_index=True, return_counts=True)
    drawn = poisson_batches(np.arange(len(starts)), rate, count, rng)
    return [members[order[starts[batch] + rng.integers(sizes[batch])]] for batch in drawn]


def poisson_batches(members: np.ndarray, rate: float, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """A binomial count, then a uniform subset, is a coin for each record."""
    return [rng.choice(members, size, replace=False) for size in rng.binomial(len(members), rate, count)]
