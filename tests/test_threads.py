import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads
from threadpoolctl import threadpool_limits

from privguard.experiment.workload import ask
from privguard.models.learners.estimator_predictors import ClassifierPredictor
from privguard.queries import Plain
from privguard.training.job import CPU, Corpus
from tests.training.helpers import classes


@pytest.mark.trains
def test_an_estimator_answers_in_one_openmp_thread(monkeypatch):
    threads = []

    class Watchful(HistGradientBoostingClassifier):
        def predict_proba(self, x):
            threads.append(_openmp_effective_n_threads())
            return super().predict_proba(x)

    x, y = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 2
    model = Watchful(max_iter=2).fit(x, y)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with threadpool_limits(2, "openmp"):
        model.predict_proba(x)
        ask(ClassifierPredictor(model, classes(2)), [Plain()], Corpus(x, y, classes(2), np.arange(0), CPU), 30)
    assert threads == [2, 1]
