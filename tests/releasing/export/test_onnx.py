import sys
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import LinearSVC
from torch import nn

import privguard
from privguard import InputError
from privguard.auditing.target import open_target
from privguard.data import match_names
from privguard.models.formats.onnx_runtime import OnnxModel
from privguard.progress import Progress
from privguard.releasing.export import exporter_named
from privguard.releasing.export.onnx.graph import Graph, declared, session_of
from privguard.releasing.export.onnx.spellings import patterns
from privguard.settings.audit import AuditSettings
from tests import production
from tests.releasing.export.exporting import answers, check, trained, written

NUMBERS, TEXTS = ["age", "weekly hours", "stamp"], ["job", "town"]
JOBS = ["clerk", "cook", "nurse", "pilot", "sea captain", "vet"]


def table(rows=400, label="two", seed=0):
    """It has gaps, decimals that fall on thresholds, and numbers that a float32 cannot hold."""
    rng = np.random.default_rng(seed)
    job = rng.integers(len(JOBS), size=rows)
    frame = pd.DataFrame(
        {
            "age": rng.integers(180, 700, rows) / 10,
            "job": np.array(JOBS, object)[job],
            "weekly hours": rng.integers(0, 60, rows),
            "town": rng.choice(["Ely", "Rye", "Wye"], rows).astype(object),
            "stamp": 1.7e9 + rng.integers(50, size=rows),
        }
    )
    signal = (frame["age"] - 44) / 15 + 2 * (job % 2) - 1 + (frame["stamp"] - 1.7e9 - 25) / 15 + rng.normal(size=rows)
    for name in ("age", "job"):
        frame.loc[rng.random(rows) < 0.1, name] = np.nan
    labels = {
        "two": {"y": np.where(signal > 0, "yes", "no")},
        "three": {"y": np.digitize(signal, [-1, 1]) + 1},
        "number": {"y": 100 + 10 * signal},
        "several": {"y": (signal > 0).astype(int), "z": (signal > 1).astype(int)},
    }
    return frame.assign(**labels[label])


def odd_rows(columns, largest):
    """With gaps in every column, unknown and respelled categories, and extreme values."""
    rng = np.random.default_rng(1)
    frame = table(300, seed=1)[columns]
    odd = {name: [np.nan, 0, -largest, largest, 1e4] for name in NUMBERS}
    odd |= {"job": [np.nan, "?", "judge", "COOK", " Sea_Captain.", "vets"], "town": [np.nan, "ely", "Elm"]}
    for name in columns:
        changes = pd.Series(rng.choice(np.array(odd[name], object), len(frame)))
        frame[name] = frame[name].astype(object).mask(rng.random(len(frame)) < 0.2, changes).infer_objects()
    return frame


def exported_from(data, folder, original=None, **options):
    exporter = exporter_named("onnx", original)
    options = {"label": [name for name in data if name in ("y", "z")]} | options
    check(exporter, data, **{"model": "random-boosting"} | options)
    bundle, records = trained(data, **options)
    return bundle, written(exporter, bundle, records, folder)


def pipeline(last, encoder=None, **options):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    texts = encoder or OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(make_column_transformer((numbers, NUMBERS), (texts, TEXTS), **options), last)


def own_network(in_features, num_classes):
    return nn.Sequential(nn.Linear(in_features, num_classes), nn.Softmax(dim=1))


LIGHT = {"n_estimators": 8, "verbose": -1, "min_data_per_group": 5, "cat_smooth": 1, "min_child_samples": 5}
XG = {"n_estimators": 8, "enable_categorical": True}
FOREST = RandomForestClassifier(8)
IMPUTED = make_pipeline(SimpleImputer(strategy="most_frequent"), OrdinalEncoder())
FEW_TREES = "hyperparameter:n_estimators=8"
MODELS = {
    "lightgbm": ("two", {"model": lightgbm.LGBMClassifier(**LIGHT, sigmoid=2), "defense": "coarsen+strip"}),
    "lightgbm of three": ("three", {"model": lightgbm.LGBMClassifier(**LIGHT)}),
    "lightgbm of counts": ("number", {"model": lightgbm.LGBMRegressor(**LIGHT, objective="poisson")}),
    "lightgbm of several": ("several", {"model": lightgbm.LGBMClassifier(**LIGHT)}),
    "xgboost": ("two", {"model": xgboost.XGBClassifier(**XG), "defense": "coarsen+strip"}),
    "xgboost of a number": ("number", {"model": xgboost.XGBRegressor(**XG)}),
    "sparse xgboost": ("three", {"model": pipeline(xgboost.XGBClassifier(n_estimators=8), sparse_threshold=1)}),
    "catboost": ("three", {"model": pipeline(catboost.CatBoostClassifier(8))}),
    "histogram": ("three", {"model": HistGradientBoostingClassifier(max_iter=8, categorical_features=TEXTS)}),
    "scaled forest": ("two", {"model": pipeline(FOREST, IMPUTED)}),
    "logistic": ("three", {"model": pipeline(LogisticRegression(), OneHotEncoder(drop="first", min_frequency=45))}),
    "margins": ("two", {"model": pipeline(LinearSVC())}),
    "ridge": ("number", {"model": pipeline(Ridge())}),
    "forest": ("several", {"model": "forest", "defense": FEW_TREES}),
    "boosting": ("number", {"model": "boosting", "defense": "hyperparameter:max_iter=8"}),
    "mlp": ("three", {"model": "mlp", "epochs": 2}),
    "mlp of a number": ("number", {"model": "mlp", "epochs": 2}),
    "mlp of several": ("several", {"model": "mlp", "epochs": 2}),
    "own network": ("two", {"model": own_network, "epochs": 2}),
    "dp-trees": ("two", {"defense": "dp-trees:epsilon=8"}),
    "dp-trees of a number": ("number", {"defense": "dp-trees:epsilon=8"}),
}


@pytest.mark.trains
@pytest.mark.filterwarnings("ignore")
def test_production_gets_the_bundles_answers_on_odd_rows(tmp_path):
    asked, expected = [], []
    for name, (label, options) in MODELS.items():
        bundle, file = exported_from(table(1500 if "dp-" in name else 400, label), tmp_path / name, **options)
        onnx.checker.check_model(file, full_check=True)
        rows = odd_rows(["age", "job", "weekly hours", "town", "stamp"], 1e300 if bundle.manifest.encoder else 1e30)
        asked.append((file, rows.assign(weekly_hours=rows["weekly hours"])))  # as LightGBM calls it
        expected.append(answers(bundle, rows))
    for name, theirs, ours in zip(MODELS, production.predict_each(asked), expected, strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=1e-5, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    "model",
    [FOREST, HistGradientBoostingRegressor(max_iter=8), lightgbm.LGBMClassifier(**LIGHT), xgboost.XGBClassifier(**XG)],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_at_thresholds_and_gaps_go_the_models_way_in_float32(model, dtype, tmp_path):
    """It trains on even tenths, so the odd tenths lie at its thresholds."""
    rng = np.random.default_rng(0)
    x = np.where(rng.random((400, 2)) < 0.1, np.nan, rng.integers(30, size=(400, 2)) * 2 / 10).astype(dtype)
    y = rng.normal(size=400) if hasattr(model, "quantile") else rng.integers(2, size=400)
    linear = (Ridge() if y.dtype.kind == "f" else LogisticRegression()).fit(np.nan_to_num(x), y)
    original = saved(skl2onnx.to_onnx(linear, np.ones((1, 2), np.float32)), tmp_path)
    bundle, records = trained(pd.DataFrame(x, columns=["a", "b"]).assign(y=y), label="y", model=model)
    file = written(exporter_named("onnx", original), bundle, records, tmp_path)
    rows = np.where(rng.random((500, 2)) < 0.1, np.nan, rng.integers(60, size=(500, 2)) / 10).astype(dtype)
    theirs = pd.DataFrame(onnxruntime.InferenceSession(file).run(None, {"X": rows.astype(np.float32)})[-1])
    np.testing.assert_allclose(
        theirs, answers(bundle, pd.DataFrame(rows, columns=["a", "b"])).reshape(500, -1), atol=1e-5
    )


WORDS = st.text("aAbé _.-+10", min_size=1, max_size=4).filter(lambda word: word.strip(" _."))


@given(st.lists(WORDS, min_size=1, max_size=5, unique_by=str.strip), st.lists(WORDS, max_size=20))
def test_text_is_matched_as_the_bundle_matches_it(names, others):
    cells = others + [change(name) for name in names for change in (str, str.upper, " {} ".format, "{}.".format)]
    graph = Graph()
    matches = graph.add("Concat", *(graph.add("RegexFullMatch", "x", pattern=one) for one in patterns(names)), axis=1)
    content = graph.to_bytes([declared("x", object, [1])], [(declared("y", bool, [len(names)]), matches)])
    [found] = session_of(content).run(None, {"x": np.array(cells, object)[:, None]})
    assert [row.argmax() if row.any() else None for row in found] == match_names(cells, names)


@pytest.mark.parametrize(
    "defense", ["temperature:t=3", "rounding:decimals=2", "top-k:k=2", "label-only", "top-k:k=2+temperature+rounding"]
)
def test_an_output_defense_is_in_the_file(defense, tmp_path):
    data = table(label="three")
    bundle, file = exported_from(data, tmp_path, model="logistic", epochs=3, defense=defense)
    session = onnxruntime.InferenceSession(file)
    feed = {name: data[[name]].to_numpy(float) for name in NUMBERS}
    labels, chances = session.run(None, feed | {name: data[[name]].fillna("").to_numpy(object) for name in TEXTS})
    np.testing.assert_allclose(chances, bundle.predict_proba(data), atol=1e-5)
    np.testing.assert_array_equal(labels, bundle.predict(data))


def saved(model, folder):
    (folder / "original.onnx").write_bytes(model.SerializeToString())
    return OnnxModel(folder / "original.onnx")


def by_matrix(x, y):
    model = lightgbm.LGBMClassifier(**LIGHT).fit(x.to_numpy(), y)
    return onnxmltools.convert_lightgbm(model, initial_types=[("rows", FloatTensorType([None, 2]))])


def numbered(x, y):
    model = xgboost.XGBClassifier(n_estimators=5).fit(x.to_numpy(), y == "yes")
    return onnxmltools.convert_xgboost(model, initial_types=[("rows", FloatTensorType([None, 2]))])


def by_column(x, y):
    encoder = make_column_transformer((StandardScaler(), ["age", "weekly hours"]), (OneHotEncoder(), ["town"]))
    model = make_pipeline(encoder, LogisticRegression()).fit(x, y)
    return skl2onnx.to_onnx(model, x[:1].astype({"age": np.float32, "town": object}), options={"zipmap": False})


@pytest.mark.parametrize("convert", [by_matrix, numbered, by_column])
@pytest.mark.parametrize("options", [{"model": lightgbm.LGBMClassifier(**LIGHT)}, {"model": "logistic", "epochs": 30}])
def test_the_originals_serving_code_does_not_change(convert, options, tmp_path):
    data = table().dropna()[["age", "weekly hours", *["town"] * (convert is by_column), "y"]]
    x = data.drop(columns="y")
    original = convert(x[x.columns[::-1]] if convert is by_column else x, data["y"])
    original.doc_string = "a secret"
    bundle, file = exported_from(data, tmp_path, saved(original, tmp_path), **options)
    old, new = (onnxruntime.InferenceSession(one) for one in (original.SerializeToString(), file))
    for part in ("get_inputs", "get_outputs"):
        before, after = ([(one.name, one.type, one.shape[1:]) for one in getattr(its, part)()] for its in (old, new))
        assert before == after
    feed = (
        {"rows": x.to_numpy(np.float32)}
        if "town" not in x
        else {
            "age": x[["age"]].to_numpy(np.float32),
            "weekly_hours": x[["weekly hours"]].to_numpy(),
            "town": x[["town"]].to_numpy(object),
        }
    )
    (old_labels, old_chances), (labels, chances) = old.run(None, feed), new.run(None, feed)
    assert list(pd.DataFrame(chances)) == list(pd.DataFrame(old_chances))
    assert set(labels) == set(old_labels)
    np.testing.assert_allclose(pd.DataFrame(chances), bundle.predict_proba(x), atol=1e-5)
    np.testing.assert_array_equal(np.isin(labels, [1] if convert is numbered else ["yes"]), bundle.predict(x) == "yes")
    assert b"secret" not in file.read_bytes()


class OwnImages(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(8 * 8 * 3, 2)

    def forward(self, images):
        return self.dense(images.permute(0, 3, 1, 2).flatten(1))


@pytest.mark.parametrize("model", ["cnn", OwnImages])
def test_a_network_takes_raw_pixels_and_its_file_names_no_path(model, tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=120)
    images = (rng.integers(128, size=(120, 8, 8, 3)) + 128 * y[:, None, None, None]).astype(np.uint8)
    bundle, records = trained(images, y, model=model, epochs=5)
    file = written(exporter_named("onnx"), bundle, records, tmp_path)
    pixels = images.transpose(0, 3, 1, 2) if model == "cnn" else images
    for count in (1, 7):
        chances = onnxruntime.InferenceSession(file).run(None, {"input": pixels[:count]})[1]
        np.testing.assert_allclose(chances, bundle.predict_proba(images[:count]), atol=1e-5)
    for secret in (".py", sys.prefix, str(Path(__file__).parent), "OwnImages"):
        assert secret.encode() not in file.read_bytes()


class OfOneSize(nn.Linear):
    def forward(self, records):
        return super().forward(records.reshape(len(records), -1))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"model": "mlp", "defense": "output-noise"}, "output-noise cannot"),
        ({"model": "mlp", "defense": "memguard"}, "memguard cannot"),
        ({"model": "mlp", "text": "town"}, "texts in 'town'"),
        ({"model": "mlp", "dated": True}, "dates in day"),
        ({"model": lambda in_features: OfOneSize(in_features, 2)}, "a trial of it fails"),
        ({"model": pipeline(make_pipeline(FunctionTransformer(abs), FOREST))}, "its FunctionTransformer"),
        (
            {
                "model": pipeline(catboost.CatBoostClassifier(5), IMPUTED).set_params(
                    catboostclassifier=catboost.CatBoostRegressor(5, loss_function="Poisson")
                ),
                "number": True,
            },
            "answers otherwise",
        ),
        ({"model": catboost.CatBoostClassifier(5, cat_features=["town"]), "drop": ["job"]}, "--format catboost"),
        (
            {
                "model": lightgbm.LGBMClassifier(**LIGHT),
                "defense": "hyperparameter:boosting_type=dart",
                "margins": True,
            },
            "gives margins",
        ),
    ],
)
def test_what_onnx_cannot_hold_is_refused_before_training(options, reason, tmp_path):
    options, original = dict(options), None
    data = table(label="number" if options.pop("number", False) else "two")
    if options.pop("dated", False):
        data["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(len(data)) % 50, "D")
    if options.pop("margins", False):
        data = data.dropna()[["age", "weekly hours", "y"]]
        x = data.drop(columns="y").to_numpy(np.float32)
        original = saved(skl2onnx.to_onnx(LinearSVC().fit(x, data["y"]), x[:1]), tmp_path)
    with pytest.raises(InputError, match=reason):
        check(exporter_named("onnx", original), data, label="y", **options)


def test_an_audit_opens_the_export(tmp_path):
    data = table(800).rename(columns={"weekly hours": "weekly-hours"})
    design = lightgbm.LGBMClassifier(**LIGHT)
    bundle, records = trained(data, label="y", model=design)
    file = written(exporter_named("onnx"), bundle, records, tmp_path)
    options = {"label": "y", "model": design, "models": 4, "attack": "lira", "progress": False}
    point = privguard.audit(file, data[:400], data[400:], **options).point()
    assert point.accuracy.value == pytest.approx(np.mean(bundle.predict(data[400:]) == data["y"][400:]))


def test_an_audit_gives_raw_pixels_to_a_file_that_takes_them(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=240)
    images = (rng.integers(128, size=(240, 8, 8, 3)) + 128 * y[:, None, None, None]).astype(np.uint8)
    bundle, records = trained(images, y, model="cnn", epochs=5)
    file = written(exporter_named("onnx"), bundle, records, tmp_path)
    sides = {"members": (images[:120], y[:120]), "non_members": (images[120:], y[120:])}
    target = open_target(AuditSettings.gather(None, {"target": file, "model": "cnn", **sides}), Progress(shown=False))
    chances = target.model.predictor.answers(target.model.inputs)
    np.testing.assert_allclose(chances, bundle.predict_proba(images), atol=1e-4)
