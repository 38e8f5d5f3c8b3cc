import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import privguard
from privguard.frameworks.cloning import blank, configured

X, Y = make_classification(600, random_state=0)


@pytest.mark.parametrize("seed", [7, None])
@pytest.mark.parametrize("wrap", [lambda step: step, make_union])
def test_references_keep_the_targets_random_feature_map(seed, wrap):
    target = make_pipeline(wrap(RBFSampler(random_state=seed)), LogisticRegression()).fit(X[:300], Y[:300])
    for reference_seed in (1, 2):
        reference = configured(blank(target), (), reference_seed).fit(X[300:], Y[300:])
        np.testing.assert_array_equal(reference[0].transform(X), target[0].transform(X))


def test_only_a_seed_that_was_left_open_differs_between_references():
    assert [configured(RandomForestClassifier(random_state=5), (), seed).random_state for seed in (1, 2)] == [5, 5]
    assert [configured(RandomForestClassifier(), (), seed).random_state for seed in (1, 2)] == [1, 2]


def test_no_command_writes_records_to_a_pipelines_memory(tmp_path):
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[:300], Y[:300])
    model.memory = str(tmp_path)
    options = {"models": 4, "attack": "loss", "no_cache": True, "progress": False}
    privguard.audit(model, (X[:300], Y[:300]), (X[300:], Y[300:]), **options)
    privguard.compare(X, Y, model=model, defense="none", **options)
    privguard.train(X, Y, model=model, progress=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "booster", [XGBClassifier(n_estimators=5), LGBMClassifier(n_estimators=5, objective="multiclass", verbose=-1)]
)
def test_references_of_a_booster_may_miss_the_third_class(booster):
    y = np.where(np.arange(600) == 3, 2, Y)
    booster.fit(X[:300], y[:300])
    report = privguard.audit(booster, (X[:300], y[:300]), (X[300:], y[300:]), models=4, attack="lira", progress=False)
    assert report.references == 4
    assert report.point().accuracy.value == pytest.approx(booster.score(X[300:], y[300:]))
