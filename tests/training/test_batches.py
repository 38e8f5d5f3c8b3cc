import numpy as np
import pytest

from privguard.training.batches import epochs
from privguard.training.job import Job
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
