import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import privguard

MODELS = [
    RandomForestClassifier(3, min_samples_leaf=35, class_weight={0: 1, 1: 3}),
    GradientBoostingClassifier(n_estimators=3, subsample=0.5),
    HistGradientBoostingClassifier(max_iter=3),
    LGBMClassifier(n_estimators=3, subsample=0.7, subsample_freq=1, verbose=-1),
    XGBClassifier(n_estimators=3, scale_pos_weight=4),
    make_pipeline(StandardScaler(), LogisticRegression()),
]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("copies", [0, 30])
def test_copies_of_a_few_members_show_in_the_file(model, copies):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 4))
    y = (x[:, 0] + rng.normal(size=2000) > 0.5).astype(int)
    rows = np.r_[:1000, np.repeat(np.arange(25), copies)]
    sides = (x[:1000], y[:1000]), (x[1000:], y[1000:])
    report = privguard.audit(model.fit(x[rows], y[rows]), *sides, models=6, attack="loss", progress=False)
    [check] = [check for check in report.checks if check.name == "all training rows given"]
    assert check.passed == (copies == 0)
