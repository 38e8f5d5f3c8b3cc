"""Damaged files are only ever loaded here. Nothing predicts with one, so a missed fault fails and does not crash."""

import json
import re
import zipfile

import numpy as np
import pytest
import skops.io
from imblearn.combine import SMOTETomek
from imblearn.over_sampling import SMOTENC
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from xgboost import XGBClassifier

from privguard.errors import InputError
from privguard.frameworks.damage import damaged_part
from privguard.frameworks.libraries.trial import try_loading
from privguard.models.formats.skops import load_skops

pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.integers(4, size=300), RNG.normal(size=(300, 3))])
Y = ((X[:, 0] == 2) | (X[:, 1] > 1)).astype(int)
TEXTS = [f"kind{kind:.0f} word{at % 7}" for at, kind in enumerate(X[:, 0])]
FAR = 10**8

MODELS = {
    "forest": (RandomForestClassifier(2, random_state=0), X),
    "boosting": (GradientBoostingClassifier(n_estimators=2), X),
    "histogram": (HistGradientBoostingClassifier(max_iter=2, categorical_features=[0]), X),
    "kd tree": (KNeighborsClassifier(algorithm="kd_tree"), X),
    "ball tree": (KNeighborsClassifier(algorithm="ball_tree"), X),
    "svc": (SVC(), X),
    "sparse svc": (SVC(), sparse.csr_matrix(X)),
    "k-means": (KMeans(2), X),
    "one-hot": (make_pipeline(OneHotEncoder(drop="first", min_frequency=9), LogisticRegression()), X.round()),
    "tf-idf": (make_pipeline(TfidfVectorizer(), LogisticRegression()), TEXTS),
    "samplers": (make_sampling_pipeline(SMOTENC([0]), SMOTETomek(), LogisticRegression()), X),
    "fixed threshold": (FixedThresholdClassifier(LogisticRegression(), threshold=0.2), X),
    "tuned threshold": (TunedThresholdClassifierCV(LogisticRegression()), X),
}


def fitted(name):
    model, inputs = MODELS[name]
    return model.fit(inputs, Y)


def reloaded(model, folder):
    skops.io.dump(model, folder / "model.skops")
    return load_skops(folder / "model.skops", trusted=False)


@pytest.mark.parametrize("name", MODELS)
def test_sound_files_load_without_trust(name, tmp_path):
    model = fitted(name)
    inputs = MODELS[name][1]
    np.testing.assert_array_equal(reloaded(model, tmp_path).predict(inputs), model.predict(inputs))


def tree_nodes(model):
    return np.ravel(model.estimators_)[-1].tree_.__getstate__()["nodes"]


def histogram_nodes(model):
    return model._predictors[0][0].nodes


@pytest.mark.parametrize(
    ("name", "array", "value"),
    [
        ("forest", lambda model: tree_nodes(model)["left_child"], FAR),
        ("forest", lambda model: tree_nodes(model)["right_child"], 0),
        ("forest", lambda model: tree_nodes(model)["right_child"], -1),
        ("forest", lambda model: tree_nodes(model)["feature"], 4),
        ("boosting", lambda model: tree_nodes(model)["feature"], -2),
        ("histogram", lambda model: histogram_nodes(model)["left"], 0),
        ("histogram", lambda model: histogram_nodes(model)["right"], FAR),
        ("histogram", lambda model: histogram_nodes(model)["feature_idx"], 4),
        ("histogram", lambda model: histogram_nodes(model)["bitset_idx"], FAR),
        ("histogram", lambda model: model._bin_mapper.is_categorical_, 0),
        ("kd tree", lambda model: model._tree.get_arrays()[1], FAR),
        ("kd tree", lambda model: model._tree.get_arrays()[2]["idx_end"], FAR),
        ("ball tree", lambda model: model._tree.get_arrays()[2]["is_leaf"][::-1], 0),
        ("ball tree", lambda model: model._y, 2),
        ("svc", lambda model: model._n_support, FAR),
        ("sparse svc", lambda model: model.support_vectors_.indices, FAR),
        ("sparse svc", lambda model: model.support_vectors_.indptr[1:], FAR),
        ("one-hot", lambda model: model[0]._n_features_outs, 1),
    ],
)
def test_a_wrong_index_is_refused(name, array, value, tmp_path):
    model = fitted(name)
    array(model)[0] = value
    with pytest.raises(InputError, match="damaged"):
        reloaded(model, tmp_path)


@pytest.mark.parametrize(
    ("name", "part", "attribute", "change"),
    [
        ("forest", None, "n_features_in_", lambda width: width - 1),
        ("forest", lambda model: model[0].tree_, "node_count", lambda count: count - 1),
        ("boosting", None, "estimators_", lambda trees: trees.T),
        ("histogram", None, "n_features_in_", lambda width: width - 1),
        ("kd tree", None, "_y", lambda labels: labels[:9]),
        ("svc", None, "_dual_coef_", lambda weights: weights[:, :1]),
        ("svc", None, "_intercept_", lambda intercepts: intercepts[:0]),
        ("svc", None, "support_vectors_", lambda vectors: vectors[:1]),
        ("k-means", None, "cluster_centers_", lambda centres: centres[:, :1]),
        ("tf-idf", lambda model: model[0], "vocabulary_", lambda words: words | {"kind0": FAR}),
    ],
)
def test_a_wrong_size_is_refused(name, part, attribute, change, tmp_path):
    model = fitted(name)
    owner = part(model) if part else model
    setattr(owner, attribute, change(getattr(owner, attribute)))
    with pytest.raises(InputError, match="damaged"):
        reloaded(model, tmp_path)


@pytest.mark.parametrize("field", ["split_indices", "right_children", "tree_info"])
def test_a_wrong_index_in_xgboost(field):
    booster = XGBClassifier(n_estimators=1).fit(X, Y).get_booster()
    assert not damaged_part(booster)
    saved = json.loads(booster.save_raw("json"))
    ensemble = saved["learner"]["gradient_booster"]["model"]
    (ensemble | ensemble["trees"][0])[field][0] = 4
    booster.load_model(bytearray(json.dumps(saved).encode()))
    assert damaged_part(booster)


def edited_lightgbm(folder, pattern, replacement):
    model = LGBMClassifier(n_estimators=9, verbose=-1).fit(X, Y, categorical_feature=[0])
    skops.io.dump(model, folder / "sound.skops")
    with zipfile.ZipFile(folder / "sound.skops") as sound, zipfile.ZipFile(folder / "bad.skops", "w") as bad:
        for name in sound.namelist():
            bad.writestr(name, re.sub(pattern, replacement, sound.read(name)))
    return folder / "bad.skops"


@pytest.mark.parametrize(
    "field", [b"split_feature", b"left_child", b"threshold", b"num_cat", b"num_tree_per_iteration"]
)
def test_a_wrong_index_in_lightgbm(field, tmp_path):
    with pytest.raises(InputError, match="do not fit"):
        load_skops(edited_lightgbm(tmp_path, field + rb"=\d", field + b"=8"), trusted=False)


def test_a_booster_that_crashes_its_parser_is_refused(tmp_path):
    with pytest.raises(InputError, match="crashes"):
        load_skops(edited_lightgbm(tmp_path, b"leaf_value=", b"LEAF_VALUE="), trusted=False)


def test_an_error_in_the_trial_is_passed_on_with_its_cause(tmp_path):
    with pytest.raises(InputError, match=r"as a skops file: FileNotFoundError: .*lost\.skops"):
        try_loading("import sys; open(sys.argv[1])", tmp_path / "lost.skops", "a skops file")
