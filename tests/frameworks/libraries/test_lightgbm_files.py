import json

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.datasets import make_classification

from privguard import InputError
from privguard.models.formats import read_model

X, Y = make_classification(300, random_state=0)


@pytest.fixture(scope="module")
def model():
    return LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1).fit(X, Y)


def test_a_file_with_windows_line_ends_opens(model, tmp_path):
    (tmp_path / "model.txt").write_text(model.booster_.model_to_string(), newline="\r\n")
    np.testing.assert_array_equal(read_model(tmp_path / "model.txt", False).predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("style", [{}, {"indent": 4, "sort_keys": True}])
def test_the_json_dump_is_refused_by_name(model, style, tmp_path):
    (tmp_path / "model.json").write_text(json.dumps(model.booster_.dump_model(), **style))
    with pytest.raises(InputError, match=r"dump_model.*save_model"):
        read_model(tmp_path / "model.json", False)
