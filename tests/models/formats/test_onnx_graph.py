import numpy as np
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import clone, is_classifier
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from xgboost import XGBClassifier

from privguard.models.formats.onnx_runtime import OnnxModel
from tests.models.formats.onnx_exports import export

SIZE = {"n_estimators": 12, "max_depth": 3}
QUIET = {"verbose": -1, "n_jobs": 1}
CAT = CatBoostClassifier(**SIZE, verbose=0, thread_count=1, allow_writing_files=False)


@pytest.mark.parametrize(
    ("design", "classes", "likely"),
    [
        (LGBMClassifier(**SIZE, **QUIET), 2, LGBMClassifier),
        (LGBMRegressor(**SIZE, **QUIET), 0, LGBMRegressor),
        (XGBClassifier(**SIZE, n_jobs=1), 3, LGBMClassifier),
        (CAT, 2, LGBMClassifier),
        (CAT, 3, LGBMClassifier),
        (GradientBoostingRegressor(**SIZE), 0, LGBMRegressor),
        (RandomForestClassifier(**SIZE, random_state=0), 2, RandomForestClassifier),
        (RandomForestRegressor(**SIZE, random_state=0), 0, RandomForestRegressor),
        (LogisticRegression(), 2, LogisticRegression),
        (Ridge(), 0, Ridge),
        (GaussianNB(), 2, type(None)),
    ],
)
def test_a_graph_suggests_the_kind_and_the_size_of_its_model(design, classes, likely, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 4))
    y = x[:, 0] + rng.normal(size=500)
    model = clone(design).fit(x, np.digitize(y, [0, 1][: classes - 1]) if classes else y)
    found = OnnxModel(export(model, 4, tmp_path)).likely_estimator()
    assert type(found) is likely
    if "max_depth" in design.get_params():
        assert found.get_params().items() >= SIZE.items()
        assert is_classifier(found) == bool(classes)
