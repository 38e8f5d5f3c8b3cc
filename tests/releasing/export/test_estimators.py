from dataclasses import replace

import numpy as np
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from xgboost import Booster, XGBClassifier, XGBRegressor

from privguard.errors import InputError
from privguard.frameworks.libraries.xgboost import XgBoost
from privguard.frameworks.random_maps import SameMap
from privguard.models.formats import model_bytes, read_model
from privguard.releasing.export import exported, exporter_named, output_names
from privguard.tasks.logits import softmax
from tests.production import predict, predict_each
from tests.releasing.export.exporting import answers, check, trained, written

TEXTS = ["job", "town"]


@pytest.fixture(scope="module")
def table(people):
    table = people(400)
    return table.assign(age=table.age.mask(table.index % 7 == 0))


def pipeline(*steps):
    return make_pipeline(make_column_transformer((OneHotEncoder(), TEXTS), ("passthrough", ["hours"])), *steps)


def test_production_gets_the_bundles_answers_from_raw_columns(table, tmp_path):
    drawn = RBFSampler(n_components=8, gamma=0.01).fit(np.zeros((1, 13)))
    cases = [
        ("lightgbm", LGBMClassifier(n_estimators=5), "income", "coarsen+strip"),
        ("lightgbm", LGBMClassifier(n_estimators=5), "job", "none"),
        ("lightgbm", LGBMRegressor(n_estimators=5), "hours", "none"),
        ("xgboost", XGBClassifier(enable_categorical=True, n_estimators=8), "income", "none"),
        ("xgboost", XGBClassifier(enable_categorical=True, n_estimators=5), "job", "coarsen+strip"),
        ("xgboost", XGBRegressor(enable_categorical=True, n_estimators=5), "hours", "none"),
        ("catboost", CatBoostClassifier(5, cat_features=TEXTS), "income", "none"),
        ("catboost", CatBoostRegressor(5, cat_features=[*TEXTS, "income"]), "hours", "none"),
        ("skops", pipeline(LGBMClassifier(n_estimators=5)), "income", "coarsen+strip"),
        ("skops", pipeline(SameMap(FrozenEstimator(drawn)), LogisticRegression()), "income", "none"),
    ]
    rows = table.assign(town=table.town.replace("town A", "elsewhere"))
    asked, expected = [], []
    for at, (name, model, label, defense) in enumerate(cases):
        check(exporter_named(name), table, defense, label=label, model=model)
        bundle, held_out = trained(table, label=label, model=model, defense=defense)
        if (name, label) == ("xgboost", "income"):
            bundle.model.get_booster().best_iteration = 5
        asked.append((written(exporter_named(name), bundle, held_out, tmp_path / str(at)), rows.drop(columns=label)))
        expected.append(answers(bundle, asked[-1][1]))
        assert output_names(bundle) == ([] if label == "hours" else sorted(set(table[label])))
    for given, wanted in zip(predict_each(asked), expected, strict=True):
        assert np.ptp(wanted, axis=0).all()
        np.testing.assert_allclose(given, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("xgboost", XGBClassifier(n_estimators=3)),
        ("catboost", CatBoostClassifier(3, loss_function="MultiLogloss")),
        ("skops", RandomForestClassifier(3)),
    ],
)
def test_several_labels_are_exported_too(name, model):
    inputs = np.random.default_rng(0).normal(size=(200, 4))
    bundle, held_out = trained(inputs, (inputs[:, :3] > 0).astype(int), model=model, task="multilabel")
    assert bundle.predict_proba(inputs).shape == (200, 3)
    assert exported(exporter_named(name), bundle, held_out)


def test_production_cannot_import_privguard(tmp_path):
    (tmp_path / "model.skops").write_bytes(model_bytes(FunctionTransformer(softmax), "model.skops"))
    with pytest.raises(AssertionError, match="Production has no privguard"):
        predict(tmp_path / "model.skops", None)


@pytest.mark.parametrize(
    ("name", "model", "defense", "reason"),
    [
        ("lightgbm", LGBMClassifier(), "top-k", "top-k changes the answers"),
        ("skops", LGBMClassifier(), "output-noise", "output-noise changes the answers"),
        ("lightgbm", pipeline(LGBMClassifier()), "none", "Pipeline's other steps. Use --format skops"),
        ("catboost", LGBMClassifier(), "none", "not one of that library's"),
        ("xgboost", XGBClassifier(), "none", "which columns are categories"),
        ("xgboost", XGBClassifier(enable_categorical=True, missing=0), "none", "0 means missing"),
        ("lightgbm", "mlp", "none", "Use --format onnx"),
        ("skops", "mlp", "none", "no scikit-learn estimator"),
        ("skops", "forest", "none", "privguard's encoder"),
        ("skops", pipeline(FunctionTransformer(softmax), LogisticRegression()), "none", "privguard.tasks"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_before_training(table, name, model, defense, reason):
    with pytest.raises(InputError, match=reason):
        check(exporter_named(name), table, defense, label="income", model=model)


def test_a_model_that_would_misread_the_originals_table_is_refused(table):
    def exporter_for(inputs):
        fitted = LGBMClassifier(n_estimators=1, verbose=-1).fit(inputs.astype(dict.fromkeys(TEXTS, "category")), y)
        return exporter_named("lightgbm", fitted)

    inputs, y = table.drop(columns="income"), table.income
    options = {"label": "income", "model": LGBMClassifier()}
    check(exporter_for(inputs), table, **options)
    with pytest.raises(InputError, match="another order"):
        check(exporter_for(inputs.iloc[:, ::-1]), table, **options)
    with pytest.raises(InputError, match="knows ' "):
        check(exporter_for(inputs.assign(job=" " + inputs.job)), table, **options)


@pytest.mark.parametrize(
    ("name", "model"), [("lightgbm", LGBMClassifier(n_estimators=3)), ("xgboost", XGBClassifier(n_estimators=3))]
)
def test_a_boosters_file_follows_from_the_bundles_own_file(table, tmp_path, name, model):
    bundle, _ = trained(table.drop(columns=TEXTS), label="income", model=model)
    (tmp_path / "stored.skops").write_bytes(bundle.files()["estimator.skops"])
    stored = replace(bundle.predictor, model=read_model(tmp_path / "stored.skops", trusted=True))
    assert exporter_named(name).write(replace(bundle, predictor=stored)) == exporter_named(name).write(bundle)


@pytest.mark.parametrize("given", [{}, {"max_depth": 2, "subsample": 0.7, "monotone_constraints": (1, 0, -1)}])
def test_xgboosts_file_shows_the_recipe_that_trains_it_again(table, tmp_path, given):
    inputs, labels = table[["age", "hours", "savings"]], table.income == "high"
    bundle, held_out = trained(inputs, labels, model=XGBClassifier(n_estimators=3, **given))
    opened = read_model(written(exporter_named("xgboost"), bundle, held_out, tmp_path), trusted=False)
    assert XgBoost().lost_recipe(opened) is None
    ours, theirs = (clone(model).fit(inputs, labels).predict_proba(inputs) for model in (opened, bundle.model))
    np.testing.assert_array_equal(ours, theirs)
    XGBClassifier(n_estimators=1).fit(inputs, labels, xgb_model=opened).save_model(tmp_path / "further.json")
    assert XgBoost().lost_recipe(XgBoost().wrapped(Booster(model_file=tmp_path / "further.json")))
