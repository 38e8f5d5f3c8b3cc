import numpy as np
import pytest

from privguard.training.batches import epochs
from privguard.training.job import Job
from privguard.training.recipe import NetworkRecipe
from tests.training.helpers import one_step


def test_batches_are_poisson_at_the_plans_rate_and_no_step_is_lost():
    recipe = one_step(rate=0.13, steps=1003).but(epochs=7)
    batches = [rows for epoch in epochs(recipe, Job(np.arange(100, 300), 0)) for rows in epoch]
    taken = np.array([np.isin(np.arange(100, 300), rows) for rows in batches])
    assert len(batches) == 1003
    assert taken.sum() == sum(map(len, batches))
    assert taken.mean() == pytest.approx(0.13, rel=0.02)
    assert taken.sum(axis=1).var() == pytest.approx(200 * 0.13 * 0.87, rel=0.15)
    assert taken.sum(axis=0).var() == pytest.approx(1003 * 0.13 * 0.87, rel=0.3)


def test_each_person_is_drawn_at_the_rate_however_many_records_they_have():
    persons = np.random.default_rng(0).permutation(np.repeat(np.arange(20), np.arange(1, 21)))
    plan = {"sample_rate": 0.2, "steps": 4000, "noise_multiplier": 1, "clip": 1, "delta": 1e-5, "epsilon": 1}
    recipe = NetworkRecipe(size=20, epochs=1, privacy=plan | {"accountant": "prv", "unit": "person"})
    [batches] = epochs(recipe, Job(np.arange(len(persons)), 0, persons))
    counts = np.stack([np.bincount(persons[rows], minlength=20) for rows in batches])
    assert counts.max() == 1
    assert counts.mean(axis=0) == pytest.approx(0.2, abs=0.025)
    assert len(np.unique(np.concatenate(batches))) == len(persons)
