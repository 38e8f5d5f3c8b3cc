import sys

import catboost
import lightgbm
import numpy as np
import pytest
import xgboost
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as with_sampler
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import privguard
from privguard import InputError
from privguard.frameworks.cloning import blank, configured
from privguard.frameworks.libraries import as_estimator
from privguard.models.formats import read_model

QUICK = {"label": "income", "models": 4, "attack": ["lira", "joint"], "progress": False}
NUMBERS = ["age", "hours", "savings"]


class Split:
    def __init__(self, table, folder):
        table = table.assign(town=table["town"] + (table.index % 3).astype(str))
        self.files = folder / "train.csv", folder / "test.csv"
        table[:500].to_csv(self.files[0], index=False)
        table[500:900].to_csv(self.files[1], index=False)
        x = table.drop(columns="income").astype({"job": "category", "town": "category"})
        y = (table["income"] == "low").astype(int)
        self.train, self.test, self.watched = ((x[rows], y[rows]) for rows in np.s_[:500, 500:900, 900:])

    def audit(self, target, **options):
        return privguard.audit(target, *self.files, **QUICK | options)


@pytest.fixture(scope="module")
def split(people, tmp_path_factory):
    return Split(people(1200), tmp_path_factory.mktemp("split"))


@pytest.fixture
def no_trial(monkeypatch):
    """A file is first loaded in another process, which takes a second. Sound files need not all go through that."""
    for library in ("lightgbm", "xgboost"):
        monkeypatch.setattr(f"privguard.frameworks.libraries.{library}.try_loading", lambda *_: None)


def figures(report):
    point = report.point()
    assert all(check.passed for check in report.checks)
    return point.typical, point.file, point.utility, point.recipe.get("rounds")


def light(split, **parameters):
    model = lightgbm.LGBMClassifier(n_estimators=15, verbose=-1, n_jobs=1, min_data_per_group=10, **parameters)
    return model.fit(*split.train)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"class_weight": "balanced", "reg_lambda": 3, "num_leaves": 7},
        {"class_weight": {0: 1, 1: 4}, "subsample": 0.7, "subsample_freq": 1, "random_state": 0},
        {"scale_pos_weight": 3, "reg_alpha": 1, "colsample_bytree": 0.6},
    ],
)
def test_a_lightgbm_file_gives_its_recipe_back(split, parameters, tmp_path, no_trial):
    model = light(split, **parameters)
    model.booster_.save_model(tmp_path / "model.bin")
    found = read_model(tmp_path / "model.bin", trusted=False).get_params()
    for name, value in (parameters | {"n_estimators": 15, "min_data_per_group": 10}).items():
        assert found[name] == (pytest.approx(value, rel=0.05) if not isinstance(value, str) else value)
    assert (found["class_weight"] is None) == ("class_weight" not in parameters)


def test_lightgbm_has_the_same_figures_live_as_a_booster_and_from_its_file(split, tmp_path):
    model = light(split, class_weight="balanced")
    model.booster_.save_model(tmp_path / "model.txt")
    live = split.audit(model)
    assert live.point().unread is None
    assert live.point().file.auc.low > 0.9
    assert figures(live) == figures(split.audit(model.booster_)) == figures(split.audit(tmp_path / "model.txt"))


def test_weights_for_each_record_cannot_be_recovered(split, tmp_path, no_trial):
    model = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1)
    model.fit(*split.train, sample_weight=split.train[0]["age"].clip(1) ** 2).booster_.save_model(tmp_path / "m.txt")
    with pytest.raises(InputError, match=r"weights.*--train-fn"):
        split.audit(tmp_path / "m.txt")


def test_a_file_cannot_make_the_references_write_files_or_call_hosts(split, tmp_path, no_trial):
    text = light(split).booster_.model_to_string().replace("[machines: ]", "[machines: 127.0.0.1:1]")
    text = text.replace("[num_machines: 1]", "[num_machines: 2]")
    assert "[machines: 127.0.0.1:1]" in text and "[num_machines: 2]" in text
    (tmp_path / "m.txt").write_text(text)
    assert not {"machines", "num_machines"} & read_model(tmp_path / "m.txt", trusted=False).get_params().keys()


def extreme(**parameters):
    return xgboost.XGBClassifier(enable_categorical=True, max_depth=4, learning_rate=0.2, n_jobs=1, **parameters)


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_an_xgboost_file_asks_for_its_recipe_and_then_matches_the_live_model(split, suffix, tmp_path, no_trial):
    model = extreme(early_stopping_rounds=5).fit(*split.train, eval_set=[split.watched], verbose=False)
    file = tmp_path / f"model.{suffix}"
    model.save_model(file)
    with pytest.raises(InputError, match=r"learning_rate.*--model.*--train-fn"):
        split.audit(file)
    with pytest.raises(InputError, match="trees of depth 4"):
        split.audit(file, model=xgboost.XGBClassifier(max_depth=3))
    live = figures(split.audit(model))
    assert live[-1] == {"stored": model.best_iteration + 6, "used": model.best_iteration + 1}
    assert live == figures(split.audit(file, model=extreme(early_stopping_rounds=5)))


def test_a_live_xgboost_booster_knows_its_parameters(split):
    matrix = xgboost.DMatrix(*split.train, enable_categorical=True)
    booster = xgboost.train({"objective": "binary:logistic", "max_depth": 4, "eta": 0.2}, matrix, 20)
    assert figures(split.audit(booster)) == figures(split.audit(extreme(n_estimators=20).fit(*split.train)))


def test_a_booster_that_stopped_early_still_answers_with_every_round(split, tmp_path):
    train, watched, test = (
        xgboost.DMatrix(*part, enable_categorical=True) for part in (split.train, split.watched, split.test)
    )
    options = {"evals": [(watched, "watched")], "early_stopping_rounds": 10, "verbose_eval": False}
    booster = xgboost.train({"objective": "binary:logistic"}, train, 100, **options)
    booster.save_model(tmp_path / "model.ubj")
    found = read_model(tmp_path / "model.ubj", trusted=False)
    assert np.allclose(found.predict_proba(split.test[0])[:, 1], booster.predict(test))


@pytest.mark.parametrize("library", ["xgboost", "catboost", "lightgbm"])
def test_a_bare_booster_keeps_its_own_loss(split, library):
    x, y = split.train[0][NUMBERS], split.train[0]["age"] + split.train[1]
    if library == "xgboost":
        booster = xgboost.train({"objective": "reg:quantileerror", "quantile_alpha": 0.9}, xgboost.DMatrix(x, y), 30)
    elif library == "catboost":
        options = {"loss_function": "Quantile:alpha=0.9", "learning_rate": 0.3, "allow_writing_files": False}
        booster = catboost.train(catboost.Pool(x, y), options, iterations=30, verbose=False)
    else:
        options = {"objective": "quantile", "alpha": 0.9, "learning_rate": 0.3, "verbose": -1}
        booster = lightgbm.train(options, lightgbm.Dataset(x, y), 30)
    again = configured(blank(as_estimator(booster)), (), seed=0).fit(x, y)
    assert (again.predict(x) > y).mean() > 0.8
    assert np.abs(again.predict(x) - as_estimator(booster).predict(x)).mean() < 0.05 * y.std()


def test_catboost_is_audited_live_and_from_its_file_and_writes_nothing(split, tmp_path, monkeypatch):
    model = catboost.CatBoostClassifier(40, cat_features=["job", "town"], verbose=0, train_dir=str(tmp_path / "log"))
    model.fit(*split.train, eval_set=split.watched, early_stopping_rounds=5).save_model(tmp_path / "model.cbm")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    live, stored = split.audit(model), split.audit(tmp_path / "model.cbm")
    assert figures(live) == figures(stored)
    assert live.point().utility["roc_auc"].value == pytest.approx(
        roc_auc_score(split.test[1], model.predict_proba(split.test[0])[:, 1])
    )
    assert "one_hot_max_size" in live.point().unread
    assert not list((tmp_path / "work").iterdir())


@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMClassifier(n_estimators=500, early_stopping_rounds=3, verbose=-1),
        make_pipeline(StandardScaler(), xgboost.XGBClassifier(n_estimators=500, early_stopping_rounds=3)),
        with_sampler(SMOTE(), catboost.CatBoostClassifier(500, learning_rate=0.5, early_stopping_rounds=3)),
    ],
)
def test_a_booster_that_is_set_to_stop_early_needs_no_evaluation_set(people, model):
    table = people(1000)[[*NUMBERS, "income"]]
    point = privguard.compare(table, model=model, defense="none", **QUICK | {"attack": "lira"}).point()
    assert point.recipe["rounds"]["used"] < 60
    assert point.accuracy.low > 0.65


@pytest.mark.parametrize("suffix", ["txt", "json"])
def test_a_stripped_copy_opens_in_its_own_library(split, suffix, tmp_path, no_trial):
    model = light(split) if suffix == "txt" else extreme(n_estimators=10).fit(*split.train)
    (model.booster_ if suffix == "txt" else model).save_model(tmp_path / f"a.{suffix}")
    privguard.strip(tmp_path / f"a.{suffix}", out=tmp_path / f"b.{suffix}")
    if suffix == "txt":
        risks = lightgbm.Booster(model_file=tmp_path / "b.txt").predict(split.test[0])
    else:
        risks = xgboost.Booster(model_file=tmp_path / "b.json").inplace_predict(split.test[0])
    assert 0 < np.abs(risks - model.predict_proba(split.test[0])[:, 1]).max() < 0.005


def test_damaged_and_unknown_files_and_missing_extras_say_what_to_do(split, run, monkeypatch, tmp_path):
    text = light(split).booster_.model_to_string()
    files = {
        "cut.txt": (text[: len(text) // 2], "cut short"),
        "wrong.txt": (text.replace("split_feature=", "split_feature=9", 1), "damaged"),
        "cut.json": ('{"learner":{"attributes":', "Cannot open"),
        "cut.cbm": ("CBM1 and no more", "cut.cbm"),
        "cut.onnx": ("text", "Cannot open"),
        "model.h5": ("HDF", "no kind that privguard knows"),
        "whole.txt": (text, "pip install 'privguard[lightgbm]'"),
    }
    for name, (content, message) in files.items():
        (tmp_path / name).write_text(content)
        if name == "whole.txt":
            monkeypatch.setitem(sys.modules, "lightgbm", None)
        code, printed = run("audit", name, "--members", split.files[0], "--label", "income")
        assert code == 2
        assert message in printed
