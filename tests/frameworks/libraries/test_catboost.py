import catboost
import numpy as np

from privguard.models.formats import model_bytes

QUIET = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}


def test_a_cbm_file_is_the_one_that_catboost_saves(tmp_path):
    x = np.random.default_rng(0).normal(size=(100, 3))
    model = catboost.CatBoostClassifier(3, **QUIET).fit(x, x[:, 0] > 0)
    model.save_model(tmp_path / "model.cbm")
    assert model_bytes(model, "x.cbm") == (tmp_path / "model.cbm").read_bytes()
