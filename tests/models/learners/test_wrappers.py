import numpy as np
import pytest
import skops.io
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

import privguard

WRAPPERS = {
    "sigmoid": CalibratedClassifierCV,
    "isotonic": lambda frozen: CalibratedClassifierCV(frozen, method="isotonic"),
    "tuned": lambda frozen: TunedThresholdClassifierCV(frozen, cv="prefit", refit=False),
    "fixed": lambda frozen: FixedThresholdClassifier(frozen, threshold=0.3),
}


def records(rows, width):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, width))
    return x, (x[:, 0] + rng.normal(size=rows) > 1).astype(int)


def audit(model, x, y, members, **options):
    sides = (x[:members], y[:members]), (x[members : 2 * members], y[members : 2 * members])
    return privguard.audit(model, *sides, progress=False, **options)


@pytest.mark.parametrize("name", WRAPPERS)
def test_references_train_a_frozen_model_again(name, tmp_path):
    x, y = records(1700, 8)
    forest = RandomForestClassifier(15, random_state=0).fit(x[:600], y[:600])
    model = WRAPPERS[name](FrozenEstimator(forest)).fit(x[1200:], y[1200:])
    skops.io.dump(model, tmp_path / "model.skops")
    report = audit(tmp_path / "model.skops", x, y, 600, models=4, attack=["lira", "joint"])
    assert all(check.passed for check in report.checks)
    assert report.point().accuracy.value == pytest.approx(model.score(x[600:1200], y[600:1200]))
    assert report.point().typical.references.auc.low > 0.7
    assert report.point().file.auc.low > report.point().typical.auc.high


def test_smote_does_not_keep_a_linear_model_from_a_verdict():
    def report(x, y, members, **options):
        model = make_pipeline(SMOTE(random_state=0), LogisticRegression(C=0.001)).fit(x[:members], y[:members])
        return audit(model, x, y, members, models=8, **options)

    narrow = report(*records(8000, 4), 4000, attack=["lira", "rmia", "joint"])
    assert privguard.gate(narrow, max_tpr="10%", max_exposed_tpr="20%", queries_only=True)
    assert privguard.gate(report(*records(1000, 600), 500), max_tpr="10%", queries_only=True).outcome == "fail"
