import numpy as np
import pytest
from scipy.special import softmax

from privguard.tasks import Classification

TWO = Classification(("no", "yes"))


@pytest.mark.parametrize(("lift", "useless"), [(1.0, False), (0.0, True), (-1.0, True)])
def test_a_risk_that_never_crosses_a_half_is_of_use_if_it_ranks_the_records(lift, useless):
    rng = np.random.default_rng(0)
    labels = (rng.random(3000) < 0.03).astype(int)
    scores = TWO.scores(rng.normal(-6, 1, 3000) + lift * labels, "logits")
    assert not TWO.decide(scores).any()
    assert bool(TWO.fault(scores, TWO.decide(scores), labels)) == useless
    assert TWO.fault(scores * [0, 1e-6], TWO.decide(scores), labels)


def test_a_class_that_the_model_never_saw_gets_the_least():
    task = Classification(tuple("abc"))
    outputs = np.array([[0.2, 0.8], [0.9, 0.1]])
    for kind in ("probabilities", "logits"):
        assert task.scores(outputs, kind, np.array([2, 0])).argsort().tolist() == [[1, 2, 0], [1, 0, 2]]


def test_the_log_of_a_zero_is_a_fair_output():
    scores = TWO.scores(np.array([[0, -np.inf], [np.log(0.3), np.log(0.7)]]), "logits")
    assert np.isfinite(scores).all()
    np.testing.assert_allclose(softmax(scores, axis=1), [[1, 0], [0.3, 0.7]], atol=0.02)
