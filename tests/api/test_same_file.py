"""A file that fails the gate goes in, and a file of the same format that passes comes out."""

import shlex
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from catboost import CatBoostClassifier
from sklearn.metrics import roc_auc_score

import privguard
from privguard.errors import InputError
from privguard.releasing.search import frontier, tree_settings
from privguard.training.run.runner import Runner
from tests.models.formats.onnx_exports import export
from tests.production import predict, predict_each

pytestmark = pytest.mark.usefixtures("no_plots")

LIMITS = ["--max-tpr", "40%", "--fpr", "10%"]
QUICK = {"label": "default", "progress": False}


@pytest.fixture(autouse=True)
def _small_search(monkeypatch):
    monkeypatch.setattr(frontier, "_SPREAD", 4)
    monkeypatch.setattr(frontier, "_NEARBY", 1)
    monkeypatch.setattr(tree_settings, "_LEAVES", 100)


def loans(count, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, 3)), columns=["income", "debt", "savings"])
    table["region"] = pd.Categorical(rng.choice(["north", "south", "west"], count))
    margin = 2 * table["debt"] - table["income"] + (table["region"] == "west")
    table["default"] = (margin + rng.logistic(size=count) > 0).astype(int)
    table.loc[rng.random(count) < 0.1, "savings"] = np.nan
    return table


def save_lightgbm(x, y):
    lightgbm.LGBMClassifier(n_estimators=40, min_child_samples=5, verbose=-1).fit(x, y).booster_.save_model("model.txt")
    return "model.txt"


def save_xgboost(x, y):
    xgboost.XGBClassifier(n_estimators=40, enable_categorical=True).fit(x, y).save_model("model.json")
    return "model.json"


def save_catboost(x, y):
    options = {"cat_features": ["region"], "verbose": 0, "allow_writing_files": False}
    CatBoostClassifier(40, learning_rate=0.5, **options).fit(x, y).save_model("model.cbm")
    return "model.cbm"


def save_onnx(x, y):
    model = lightgbm.LGBMClassifier(verbose=-1).fit(x.to_numpy(), y)
    return export(model, x.shape[1], Path()).name


def command_after(words, printed):
    return shlex.split(printed.split(words)[1].split("privguard ")[1].splitlines()[0])


@pytest.mark.parametrize("save", [save_lightgbm, save_xgboost, save_catboost, save_onnx])
def test_the_command_that_a_failed_gate_prints_gives_a_file_that_passes(save, run):
    members, others = (loans(1500, seed).drop(columns=["region"] if save is save_onnx else []) for seed in (0, 1))
    file = save(members.drop(columns="default"), members["default"])
    members.to_csv("train.csv", index=False)
    others.to_csv("test.csv", index=False)
    records = ["--members", "train.csv", "--non-members", "test.csv", "--label", "default"]
    factory = {save_xgboost: "xgboost:XGBClassifier", save_onnx: "lightgbm:LGBMClassifier"}.get(save)
    recipe = ["--model", factory] if factory else []
    code, printed = run("audit", file, *records, *recipe, *LIMITS)
    assert code == 1, printed

    code, printed = run(*command_after("NEXT", printed), "--out", "out", "--models", 8)
    assert code == 0, printed
    shipped = Path("out/export", file)
    inputs = others.drop(columns="default")
    answers = predict(shipped, inputs)
    np.testing.assert_allclose(answers, privguard.load("out").predict_proba(inputs), atol=1e-5)
    assert roc_auc_score(others["default"], answers[:, 1]) > 0.85
    assert [run("gate", "out/audit", *LIMITS, "--artifact", path)[0] for path in (shipped, shipped.parent)] == [0, 0]
    assert run("gate", "out/audit", *LIMITS, "--artifact", file)[0] == 2
    shipped.write_bytes(Path(file).read_bytes())
    assert run("gate", "out/audit", *LIMITS, "--artifact", "out")[0] == 2


def test_it_says_what_the_winner_cost_and_its_further_commands_run(run):
    members = loans(3000).assign(sex=np.resize(["f", "m"], 3000))
    save_lightgbm(members.drop(columns=["default", "sex"]), members["default"])
    members.to_csv("train.csv", index=False)
    options = ["--label", "default", "--model", "model.txt", "--by", "sex", "--models", 8, "--out", "out"]
    code, printed = run("release", "train.csv", *options, *LIMITS)
    assert code == 0, printed
    assert "min_child_samples from 5 to" in printed
    assert "Where sex is f, it loses" in printed

    for words, has_epsilon in [("With a guarantee", True), ("held-out records too", False)]:
        code, said = run(*command_after(words, printed), "--out", "out")
        assert code == 0, said
        assert (privguard.load("out").manifest.stated_epsilon is not None) == has_epsilon
        assert lightgbm.Booster(model_file="out/export/model.txt").feature_name() == list(members)[:4]
    assert privguard.read_report("out/audit").route == "recipe"


def test_a_leaky_refit_does_not_pass():
    model = lightgbm.LGBMClassifier(n_estimators=40, min_child_samples=5, verbose=-1)
    bundle = privguard.train(loans(1500), model=model, refit=True, max_tpr="40%", fpr="10%", **QUICK)
    assert bundle.verdict.outcome == "fail"


@pytest.mark.parametrize(("save", "named"), [(save_lightgbm, True), (save_lightgbm, False), (save_onnx, True)])
def test_the_exports_outputs_mean_what_the_originals_did(save, named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = loans(600).drop(columns="region")
    inputs = table.drop(columns="default") if named else table.drop(columns="default").to_numpy()
    file = save(inputs, table["default"])
    table["default"] = table["default"].map({1: "defaulted", 0: "repaid"})  # sorted, they are the other way round
    privguard.train(table, model=file, out="out", **QUICK)
    before, after = predict_each([(file, inputs), (f"out/export/{file}", inputs)])
    assert np.corrcoef(before[:, 1], after[:, 1])[0, 1] > 0.8


@pytest.mark.parametrize("defense", ["none", "dp-trees:epsilon=8"])
@pytest.mark.parametrize("save", [save_lightgbm, save_xgboost])
def test_the_export_takes_the_originals_categories_and_lists_none_that_few_have(save, defense, run):
    def with_categories(table, names):
        branch = np.resize([10, 20, 30], len(table))
        table = table.assign(employer=names, branch=branch, default=table["default"] | (branch == 20))
        return table.astype({"employer": "category", "branch": "category", "default": int})

    old = with_categories(loans(600), [f"Old trader {row}" for row in range(600)])
    new = with_categories(loans(3000, 1), [f"New trader {row}" if row % 2 else "Newcorp" for row in range(3000)])
    file = save(old.drop(columns="default"), old["default"])
    new.to_csv("new.csv", index=False)
    bundle = privguard.train("new.csv", model=file, defense=defense, out="out", **QUICK)
    assert "Newcorp" in bundle.encode(new)["employer"].cat.categories if defense == "none" else bundle.manifest.encoder
    stored = Path("out/export", file).read_text()
    assert "trader" not in stored and ",".join(map(str, b"trader")) not in stored
    answers = predict(Path("out/export", file), new.drop(columns="default"))
    assert answers[new["branch"] == 20, 1].mean() > 0.85


def test_an_original_that_is_not_a_model_of_these_records_is_refused(run):
    table = loans(3000).drop(columns="region")
    inputs = table.drop(columns="default")
    save_lightgbm(inputs.to_numpy(), table["default"])
    with pytest.raises(InputError, match="by their order"):
        privguard.train(table[["debt", "income", "savings", "default"]], model="model.txt", **QUICK)
    privguard.train(loans(3000, 1).drop(columns="region"), model="model.txt", refit=True, **QUICK)

    price = np.exp(10 + table["debt"])
    lightgbm.LGBMRegressor(n_estimators=20, verbose=-1).fit(inputs, np.log(price)).booster_.save_model("price.txt")
    with pytest.raises(InputError, match="such as its logarithm"):
        privguard.train(inputs.assign(default=price), model="price.txt", **QUICK)


def test_declared_classes_cannot_turn_an_export_round(run):
    table = loans(3000)
    save_lightgbm(table.drop(columns="default"), table["default"])
    Path("schema.toml").write_text("classes = [1, 0]")
    with pytest.raises(InputError, match=r"outputs of model\.txt are 0, 1"):
        privguard.train(table, model="model.txt", defense="dp-trees:epsilon=8", schema_file="schema.toml", **QUICK)


def test_a_monotone_xgboost_file_gives_a_monotone_export_that_can_be_audited(run):
    table = loans(1000).drop(columns="region")
    inputs = table.drop(columns="default")
    model = xgboost.XGBClassifier(n_estimators=30, monotone_constraints={"debt": 1, "income": -1})
    model.fit(inputs, table["default"]).save_model("model.json")
    assert privguard.train(table, model="model.json", **QUICK).model.monotone_constraints == (-1, 1, 0)

    privguard.train(table, model=model, format="xgboost", refit=True, out="out", **QUICK)
    assert privguard.audit("out/export/model.json", table, models=0, attack="loss", **QUICK).point().typical.auc


def test_the_rate_and_penalty_are_read_from_an_xgboost_file(tmp_path):
    table = loans(600).drop(columns="region")
    given = {"learning_rate": 0.07, "reg_lambda": 12, "max_depth": 3, "n_estimators": 20}
    xgboost.XGBClassifier(**given).fit(table.drop(columns="default"), table["default"]).save_model(tmp_path / "m.json")
    found = privguard.train(table, model=tmp_path / "m.json", **QUICK).model.get_params()
    assert {name: found[name] for name in given} == given


@pytest.mark.parametrize("command", ["train", "release"])
@pytest.mark.parametrize(
    "options",
    [
        ["--model", "mlp", "--defense", "none", "--format", "lightgbm"],
        ["--defense", "dp-trees:tpr=40%", "--format", "catboost"],
        ["--model", "forest", "--defense", "none", "--format", "huggingface"],
    ],
)
def test_a_format_that_cannot_hold_the_model_is_refused_before_any_training(command, options, run, monkeypatch):
    monkeypatch.setattr(Runner, "replies", lambda *_: pytest.fail("it trained"))
    monkeypatch.setattr("privguard.releasing.train.fit_bundle", lambda *_: pytest.fail("it trained"))
    loans(1500).to_csv("train.csv", index=False)
    code, printed = run(command, "train.csv", "--label", "default", *options, *LIMITS)
    assert (code, options[-1] in printed.lower().replace(" ", "")) == (2, True), printed


def test_a_file_with_other_classes_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = loans(600)
    save_lightgbm(table.drop(columns="default"), table["default"])
    with pytest.raises(InputError, match="scores 2 classes, and the records have 3"):
        privguard.train(table.assign(default=table.index % 3), model="model.txt", **QUICK)
