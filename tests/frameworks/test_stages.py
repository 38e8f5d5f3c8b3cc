import numpy as np
import pandas as pd
import pytest
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFE
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from privguard.frameworks.stages import stages

SEEN = []


class Witness(ClassifierMixin, BaseEstimator):
    """Notes the inputs that it is given after fitting."""

    def fit(self, x, y):
        self.classes_ = np.unique(y)
        self.coef_ = np.arange(x.shape[1])
        return self

    def transform(self, x):
        SEEN.append(np.asarray(x))
        return np.asarray(x) + 1

    def predict_proba(self, x):
        return np.abs(np.sin(self.transform(x)[:, [0, -1]]))

    def predict(self, x):
        return self.predict_proba(x).argmax(axis=1)


def scaled():
    return make_pipeline(StandardScaler(), "passthrough", Witness())


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(make_column_transformer((scaled(), ["b", "a"]), ("drop", "c"), remainder=Witness()), scaled()),
        make_pipeline(make_union(PCA(2), scaled()), Witness()),
        make_sampling_pipeline(MinMaxScaler(), RandomUnderSampler(), PCA(2), Witness()),
        GridSearchCV(scaled(), {"standardscaler__with_mean": [False]}),
        CalibratedClassifierCV(scaled(), cv=2),
        FixedThresholdClassifier(scaled()),
        VotingClassifier([("a", scaled()), ("b", make_pipeline(PCA(2), Witness()))], voting="soft"),
        StackingClassifier([("a", scaled())], scaled(), passthrough=True),
        BaggingClassifier(scaled(), 3, max_features=2),
        RFE(Witness()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_input_that_a_part_gets_is_a_stage(model):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4)), columns=list("abcd"))
    model.fit(table, np.arange(40) % 2)
    SEEN.clear()
    model.predict_proba(table)
    given = list(SEEN)
    views = [np.asarray(view) for view in stages(model, table)]
    assert given
    assert all(len(view) == 40 for view in views)
    for inputs in given:
        assert any(view.shape == inputs.shape and np.allclose(view, inputs) for view in views)
