import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from privguard.evaluation.cost import Cost
from privguard.evaluation.subgroups import subgroups
from privguard.evaluation.utility import Scoring
from privguard.tasks import Classification


def test_the_interval_is_that_of_the_paired_differences():
    rng = np.random.default_rng(0)
    labels, units = rng.integers(2, size=4000), np.arange(4000)
    before = np.eye(2)[labels] + rng.normal(size=(4000, 2))
    after = before + 0.1 * rng.normal(size=(4000, 2))
    is_second = units % 2 == 1
    after[is_second] = before[is_second]
    groups = pd.Series(np.where(is_second, "second", "first"), name="half")
    scoring = Scoring.choose(Classification(("no", "yes")), labels, "accuracy", [subgroups(groups)])
    old, new = (scoring.outcomes(labels, softmax(one, axis=1), one.argmax(axis=1), units) for one in (before, after))

    cost = Cost.of(scoring, old, new, units)

    differences = (before.argmax(axis=1) == labels) * 1.0 - (after.argmax(axis=1) == labels)
    assert cost.loss.value == pytest.approx(differences.mean())
    assert cost.loss.high - cost.loss.low == pytest.approx(2 * 1.96 * differences.std() / np.sqrt(4000), rel=0.35)
    assert cost.by_group["half", "first"].value == pytest.approx(2 * differences.mean())
    assert cost.by_group["half", "second"].value == 0
