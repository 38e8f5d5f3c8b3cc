import lightgbm
import numpy as np
import onnxmltools
import pytest
import skl2onnx
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx.common import data_types
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC

import privguard
from privguard import InputError
from privguard.auditing.target import open_target
from privguard.progress import Progress
from privguard.settings.audit import AuditSettings

QUICK = {"models": 4, "attack": ["lira", "joint"], "progress": False}


def saved(exported, folder):
    (folder / "model.onnx").write_bytes(exported.SerializeToString())
    return folder / "model.onnx"


def test_a_booster_with_categories_has_the_same_figures_on_answers(people, tmp_path):
    table = people(1600)
    x = table.drop(columns="income").astype({"job": "category", "town": "category"})
    design = lightgbm.LGBMClassifier(n_estimators=15, class_weight="balanced", verbose=-1)
    model = lightgbm.LGBMClassifier(**design.get_params()).fit(x[:800], table["income"][:800])
    file = saved(onnxmltools.convert_lightgbm(model, initial_types=[("x", FloatTensorType([None, 5]))]), tmp_path)
    sides = tmp_path / "a.csv", tmp_path / "b.csv"
    table[:800].to_csv(sides[0], index=False)
    table[800:].to_csv(sides[1], index=False)
    with pytest.raises(InputError, match=r"--model.*--train-fn"):
        privguard.audit(file, *sides, label="income", **QUICK)
    live = privguard.audit(model, *sides, label="income", **QUICK | {"attack": "lira"}).point()
    report = privguard.audit(file, *sides, label="income", model=design, **QUICK)
    assert report.point().typical.auc.value == pytest.approx(live.typical.auc.value, abs=0.002)
    assert report.point().utility["roc_auc"].value == pytest.approx(live.utility["roc_auc"].value, abs=0.002)
    assert report.point().unread is None
    assert report.searched


def test_a_pipeline_takes_its_columns_by_name(people, tmp_path):
    table = people(1200).rename(columns={"hours": "weekly hours"})[["age", "weekly hours", "job", "income"]]

    def design():
        encoder = make_column_transformer((OneHotEncoder(), ["job"]), (StandardScaler(), ["age", "weekly hours"]))
        return make_pipeline(encoder, LogisticRegression())

    model = design().fit(table.iloc[:600, :3], table["income"][:600])
    kinds = [data_types.FloatTensorType, data_types.FloatTensorType, data_types.StringTensorType]
    inputs = [(name, kind([None, 1])) for name, kind in zip(table, kinds, strict=False)]
    file = saved(skl2onnx.convert_sklearn(model, initial_types=inputs), tmp_path)
    point = privguard.audit(file, table[:600], table[600:], label="income", model=design, **QUICK).point()
    assert point.accuracy.value == pytest.approx(model.score(table.iloc[600:, :3], table["income"][600:]))


@pytest.mark.parametrize("kind", [LogisticRegression, Ridge])
def test_the_joint_attack_reaches_a_linear_model_that_a_function_trains(kind, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(700, 400)).astype(np.float32)
    y = x[:, 0] + rng.normal(size=700)
    y = y if kind is Ridge else (y > 0).astype(int)

    def train(_, x, y):
        return (Ridge(1000) if kind is Ridge else LogisticRegression(C=0.001, tol=1e-8)).fit(x, y)

    file = saved(skl2onnx.to_onnx(train(None, x[:350], y[:350]), x[:1]), tmp_path)
    point = privguard.audit(file, (x[:350], y[:350]), (x[350:], y[350:]), train_fn=train, **QUICK).point()
    assert point.typical.attacks["joint"].auc.low > 0.95


def exported(design, classes, names, folder):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3)).astype(np.float32)
    y = np.array(names)[np.digitize(x[:, 0] + rng.normal(size=400), [0.6, 1.2][: classes - 1])]
    model = clone(design).fit(x[:200], y[:200])
    file = saved(skl2onnx.to_onnx(model, x[:1]), folder)
    given = {"target": file, "members": (x[:200], y[:200]), "non_members": (x[200:], y[200:]), "model": design}
    return model, x, AuditSettings.gather(None, given)


@pytest.mark.parametrize("names", [[0, 1, 2], [1, 2, 3], ["a", "b", "c"]], ids=str)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("design", [SVC(), SVC(C=0.001), LinearSVC(), SGDClassifier(), GaussianNB()], ids=str)
def test_a_file_has_the_margins_and_the_labels_of_the_model_that_it_came_from(design, classes, names, tmp_path):
    model, x, settings = exported(design, classes, names, tmp_path)
    ours, theirs = (
        open_target(settings.model_copy(update=change), Progress(shown=False)).model.predictor
        for change in ({}, {"target": model, "model": None})
    )
    scores = ours.scores(x)
    np.testing.assert_allclose(scores, theirs.scores(x), atol=1e-3, rtol=1e-3)
    np.testing.assert_array_equal(model.classes_[ours.decisions(x, scores)], model.predict(x))


def test_margins_for_pairs_of_classes_are_refused(tmp_path):
    *_, settings = exported(SVC(decision_function_shape="ovo"), 3, [0, 1, 2], tmp_path)
    with pytest.raises(InputError, match="not one for each class"):
        open_target(settings, Progress(shown=False))
