"""A model that is neither a classifier nor a regressor of one number is refused by its kind, before any training."""

import json
import zipfile
from copy import deepcopy

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skl2onnx
import skops.io
import torch
import xgboost
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.cluster import DBSCAN, KMeans
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest, RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.neighbors import KernelDensity, LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM
from sklearn.utils import all_estimators
from torch import nn

import privguard
from privguard.auditing.target import open_target
from privguard.data.kinds import ASSESSED, KindError
from privguard.errors import InputError
from privguard.models.kinds import check_estimator
from privguard.models.learners.estimators import EstimatorLearner
from privguard.models.learners.networks import NetworkLearner
from privguard.models.pretrained.heads import check_head
from privguard.progress import Progress
from privguard.settings.audit import AuditSettings

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 6)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int)
NUMBERS, GRADES = X[:, :2] + 5, RNG.integers(3, size=(600, 2))
IMAGES = RNG.random((600, 3, 8, 8), np.float32)
QUERIES = np.arange(600) // 10
CAT = {"iterations": 2, "verbose": False, "allow_writing_files": False, "thread_count": 1}


@pytest.fixture(autouse=True)
def _no_training(monkeypatch):
    for learner, method in [(EstimatorLearner, "fit"), (NetworkLearner, "fit"), (NetworkLearner, "fit_together")]:
        monkeypatch.setattr(learner, method, lambda *_: pytest.fail("a model was trained"))


def sides(x, y):
    return (x[:300], y[:300]), (x[300:], y[300:])


def refused(kind, command, *arguments, **options):
    with pytest.raises(InputError, match=kind) as error:
        command(*arguments, **options, progress=False)
    assert ASSESSED in str(error.value)


def refused_for_training(kind, factory, x, y, tmp_path):
    refused(kind, privguard.compare, x, y, model=factory, models=4, defense="none")
    refused(kind, privguard.train, x, y, model=factory, out=tmp_path / "bundle")


UNSUPERVISED = [
    (KMeans(2), "a clusterer"),
    (DBSCAN(), "a clusterer"),
    (GridSearchCV(make_pipeline(StandardScaler(), KMeans(2)), {}, cv=2), "KMeans is a clusterer"),
    (GaussianMixture(2), "a density estimator"),
    (KernelDensity(), "a density estimator"),
    (IsolationForest(n_estimators=3), "an outlier detector"),
    (OneClassSVM(), "an outlier detector"),
    (LocalOutlierFactor(), "an outlier detector"),
    (StandardScaler(), "a transformer"),
    (make_pipeline(StandardScaler(), PCA(2), "passthrough"), "PCA is a transformer"),
]


@pytest.mark.parametrize(("design", "kind"), UNSUPERVISED)
def test_an_unsupervised_estimator_is_named_before_any_label_is_asked_for(design, kind, run, tmp_path):
    pd.DataFrame(X).add_prefix("x").to_csv("rows.csv", index=False)
    skops.io.dump(deepcopy(design).fit(X), "model.skops")
    code, said = run("audit", "model.skops", "--members", "rows.csv")
    assert (code, kind in said, ASSESSED in said) == (2, True, True), said
    refused_for_training(kind, lambda: design, "rows.csv", None, tmp_path)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_of_scikit_learns_estimators_just_the_classifiers_and_the_regressors_of_one_number_are_taken():
    for name, kind in all_estimators():
        try:
            estimator = kind()
        except TypeError:  # it wraps another
            continue
        if name == "SelfTrainingClassifier":
            estimator = kind(LogisticRegression())
        if (is_classifier(estimator) or is_regressor(estimator)) and not name.startswith("MultiTask"):
            check_estimator(estimator)
        else:
            with pytest.raises(KindError):
                check_estimator(estimator)


def test_a_classifier_of_the_users_own_needs_no_tags():
    class Own(BaseEstimator):
        predict = predict_proba = fit_transform = None

    check_estimator(make_pipeline(KMeans(), Own()))


BOOSTERS = [
    (lightgbm.LGBMRanker(n_estimators=2, verbose=-1), Y, {"group": [10] * 60}, "a ranker"),
    (xgboost.XGBRanker(n_estimators=2), Y, {"qid": QUERIES}, "a ranker"),
    (catboost.CatBoostRanker(**CAT), Y, {"group_id": QUERIES}, "a ranker"),
    (xgboost.XGBRegressor(n_estimators=2, objective="survival:cox"), NUMBERS[:, 0], {}, "a survival model"),
    (catboost.CatBoostRegressor(loss_function="Cox", **CAT), NUMBERS[:, 0], {}, "a survival model"),
    (catboost.CatBoostRegressor(loss_function="MultiRMSE", **CAT), NUMBERS, {}, "a multi-output regressor"),
    (catboost.CatBoostRegressor(objective="MultiQuantile:alpha=0.1,0.9", **CAT), X[:, 0], {}, "a multi-output"),
    (xgboost.XGBRegressor(objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]), X[:, 0], {}, "a multi-output"),
]


@pytest.mark.parametrize(("design", "y", "fitting", "kind"), BOOSTERS)
def test_a_booster_is_named_by_its_objective(design, y, fitting, kind, tmp_path):
    model = deepcopy(design).fit(X, y, **fitting)
    for target in (model, make_pipeline(StandardScaler(), model), getattr(model, "_Booster", model)):
        refused(kind, privguard.audit, target, X)
    refused_for_training(kind, lambda: design, X, Y, tmp_path)


def test_so_is_its_file(tmp_path):
    for (design, y, fitting, kind), name in zip(BOOSTERS, ["model.txt", "model.json", "model.cbm"], strict=False):
        model = deepcopy(design).fit(X, y, **fitting)
        getattr(model, "_Booster", model).save_model(tmp_path / name)
        refused(kind, privguard.audit, tmp_path / name, X)
    bounds = {"label_lower_bound": NUMBERS[:, 0], "label_upper_bound": NUMBERS[:, 0] + 1}
    booster = xgboost.train({"objective": "survival:aft"}, xgboost.DMatrix(X, **bounds), 2)
    refused("a survival model", privguard.audit, booster, X)


@pytest.mark.parametrize(
    ("design", "y", "kind"),
    [
        (RandomForestRegressor(3), NUMBERS, "a multi-output regressor"),
        (make_pipeline(StandardScaler(), Ridge()), NUMBERS, "a multi-output regressor"),
        (MultiOutputRegressor(Ridge()), NUMBERS, "a multi-output regressor"),
        (xgboost.XGBRegressor(n_estimators=2), NUMBERS, "a multi-output regressor"),
        (RandomForestClassifier(3), GRADES, "more than two classes in an output"),
        (MultiOutputClassifier(LogisticRegression()), GRADES, "more than two classes in an output"),
    ],
)
def test_several_outputs_are_refused_whether_all_of_their_labels_are_given_or_one(design, y, kind, tmp_path):
    model = deepcopy(design).fit(X[:300], y[:300])
    for labels in (y, y[:, 0]):
        refused(kind, privguard.audit, model, *sides(X, labels))
    refused_for_training(kind, lambda: design, X, y, tmp_path)


class Returning(nn.Linear):
    def __init__(self, pack):
        super().__init__(6, 2)
        self.pack = pack

    def forward(self, x):
        return self.pack(super().forward(x))


def autoencoder():
    return nn.Sequential(nn.Linear(6, 3), nn.Linear(3, 6))


NETWORKS = [
    (autoencoder, X, "an autoencoder"),
    (lambda: nn.Conv2d(3, 3, 3, padding=1), IMAGES, "an autoencoder"),
    (lambda: nn.Linear(6, 16), X, "an embedding network"),
    (lambda: nn.Conv2d(3, 2, 1), IMAGES, "segmentation"),
    (lambda: nn.Conv2d(3, 2, 1), IMAGES.transpose(0, 2, 3, 1), "segmentation"),
    (lambda: Returning(lambda scores: {"logits": scores}), X, "returns a dict"),
    (lambda: Returning(lambda scores: (scores, scores)), X, "returns a tuple"),
]


@pytest.mark.parametrize(("make", "x", "kind"), NETWORKS)
def test_a_network_is_named_by_what_it_returns_whatever_labels_it_is_given(make, x, kind, tmp_path):
    torch.manual_seed(0)
    for y in (GRADES[:, 0] % 2, np.array(["no", "yes"])[Y], NUMBERS[:, 0], GRADES % 2):
        refused(kind, privguard.audit, make(), *sides(x, y))
    refused_for_training(kind, make, x, Y, tmp_path)


def test_the_labels_of_such_networks_name_them_too():
    refused("autoencoder", privguard.audit, autoencoder(), X[:300], X[300:])
    refused("autoencoder", privguard.audit, autoencoder(), *sides(X, X))
    refused("segmentation", privguard.audit, nn.Conv2d(3, 2, 1), *sides(IMAGES, IMAGES[:, 0] > 0.5))


def test_an_autoencoder_is_no_classifier_even_if_its_highest_output_is_always_a_label():
    module = nn.Linear(6, 6, bias=False)
    module.weight.data = torch.eye(6)
    refused("an autoencoder", privguard.audit, module, *sides(X + np.float32([40, 0, 0, 0, 0, 0]), Y))


def test_a_classifier_may_have_outputs_that_no_record_needs():
    module = nn.Linear(6, 6, bias=False)
    module.weight.data = torch.zeros(6, 6).index_put((torch.arange(2), torch.tensor(0)), torch.tensor([-1.0, 1]))
    members, non_members = sides(X, Y)
    settings = AuditSettings.gather(None, {"target": module, "members": members, "non_members": non_members})
    assert open_target(settings, Progress(False)).model.dataset.classes == tuple("012345")


@pytest.mark.parametrize(
    ("design", "y", "kind"),
    [
        (KMeans(2), None, "a clusterer"),
        (OneClassSVM(), None, "an outlier detector"),
        (PCA(2), None, "a transformer"),
        (Ridge(), NUMBERS, "a multi-output regressor"),
        (RandomForestRegressor(3), NUMBERS, "a multi-output regressor"),
    ],
)
def test_an_estimators_onnx_file(design, y, kind, tmp_path):
    file = tmp_path / "model.onnx"
    file.write_bytes(skl2onnx.to_onnx(deepcopy(design).fit(X, y), X[:1]).SerializeToString())
    refused(kind, privguard.audit, file, *sides(X, NUMBERS[:, 0]), model=Ridge)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("make", "x", "kind"), [*NETWORKS[:4], (NETWORKS[-1][0], X, "2 outputs")])
def test_a_networks_onnx_file(make, x, kind, tmp_path):
    torch.manual_seed(0)
    torch.onnx.export(make(), torch.from_numpy(x[:100]), tmp_path / "model.onnx", dynamo=False)
    refused(kind, privguard.audit, tmp_path / "model.onnx", *sides(x, GRADES[:, 0] % 2), model=make)


@pytest.mark.parametrize(
    ("file", "content", "kind"),
    [
        ("config.json", {"architectures": ["BertForMaskedLM"]}, "masked language modelling"),
        ("config.json", {"architectures": ["LlamaForTokenClassification"]}, "token classification"),
        ("config.json", {"architectures": ["BartForConditionalGeneration"]}, "sequence-to-sequence"),
        ("config.json", {"architectures": ["SegformerForSemanticSegmentation"]}, "segmentation"),
        ("config.json", {"architectures": ["BertModel"]}, "an embedding model"),
        ("adapter_config.json", {"task_type": "TOKEN_CLS"}, "token classification"),
    ],
)
def test_a_hugging_face_folder_is_named_before_its_public_model_is_asked_for(file, content, kind, tmp_path):
    (tmp_path / file).write_text(json.dumps(content))
    refused(kind, privguard.audit, tmp_path, X)


@pytest.mark.parametrize("name", ["BartForSequenceClassification", "ViTForImageClassification", "MyOwnBert"])
def test_a_classifiers_folder_is_not(name, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"architectures": [name]}))
    check_head(tmp_path / "config.json")


def test_the_files_of_keras_and_tensorflow(tmp_path):
    (tmp_path / "model.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(100))
    (tmp_path / "model.tflite").write_bytes(b"\x1c\0\0\0TFL3")
    (tmp_path / "saved_model.pb").write_bytes(b"\x08\x01")
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("config.json", "{}")
    for path in (tmp_path, *tmp_path.iterdir()):
        refused("Keras or TensorFlow.*--predictions", privguard.audit, path, X)
