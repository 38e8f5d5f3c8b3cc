import numpy as np
from scipy.special import softmax

from privguard.tasks.logits import log_odds


def test_phi_is_the_log_odds_and_does_not_saturate():
    logits, labels = np.random.default_rng(0).normal(size=(20, 3)), np.arange(20) % 3
    p = softmax(logits, axis=1)[np.arange(20), labels]
    np.testing.assert_allclose(log_odds(logits, labels), np.log(p / (1 - p)))
    assert log_odds(np.float32([[900, 0], [901, 0]]), np.zeros(2, int)).tolist() == [900, 901]
