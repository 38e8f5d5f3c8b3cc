"""The worked example of docs/contributing.md."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from sklearn.neighbors import NearestCentroid

import privguard
from privguard.models import FORMATS, LEARNERS


@pytest.fixture
def records(monkeypatch):
    """With more values than records, the class means give their members away."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    LEARNERS.append(import_module("centroids").CentroidLearner)
    FORMATS.append(import_module("centroids").CentroidFile())
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=1600)
    yield (rng.normal(size=(1600, 400)) + 0.2 * rng.normal(size=(4, 400))[y]).astype(np.float32), y
    LEARNERS.pop()
    FORMATS.pop()


def test_a_new_family_is_compared(records):
    report = privguard.compare(*records, model="centroids", models=8, attack="lira", progress=False)
    assert [point.defense for point in report.points] == ["none", "output-noise:scale=0.3"]
    assert report.point("none").accuracy.low > 0.8
    assert report.point("none").typical.auc.low > 0.7


def test_a_new_family_is_trained_saved_and_audited(records, tmp_path):
    x, y = records
    privguard.train(x[:1200], y[:1200], model="centroids", out=tmp_path, progress=False)
    oracle = NearestCentroid().fit(x[:1200], y[:1200])
    assert (privguard.load(tmp_path).predict(x[1200:]) == oracle.predict(x[1200:])).mean() > 0.9
    assert privguard.audit(tmp_path, attack="lira", progress=False).point().typical.auc.low > 0.6

    np.save(tmp_path / "means.npy", oracle.centroids_)
    sides = (x[:1200], y[:1200]), (x[1200:], y[1200:])
    report = privguard.audit(tmp_path / "means.npy", *sides, models=4, progress=False)
    assert report.point().accuracy.value == pytest.approx(oracle.score(x[1200:], y[1200:]), abs=0.01)
    assert report.point().typical.auc.low > 0.6
    assert all(check.passed for check in report.checks)
