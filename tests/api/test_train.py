import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from sklearn.ensemble import RandomForestClassifier
from torch import nn

import privguard
from privguard.defenses import DEFENSES, Defense
from privguard.defenses.dp_sgd import DpSgd
from privguard.training.dp import optimizer as private

pytestmark = pytest.mark.usefixtures("no_plots")

STORED = Path(__file__).parent.parent / "format-1"


def train(table, **options):
    return privguard.train(table, **{"label": "income", "progress": False} | options)


@pytest.mark.parametrize(
    ("model", "defense", "called_for"),
    [
        ("mlp", "early-stopping+memguard", ["label-only"]),
        ("mlp", "hamp", ["label-only"]),
        ("forest", "hyperparameter:max_depth=4:n_estimators=20+top-k:k=1", ["label-only", "split-points"]),
        ("boosting", "none", ["split-points"]),
    ],
)
def test_a_bundle_predicts_on_raw_rows_and_audits_itself(model, defense, called_for, people, tmp_path):
    table, new = people(1500), people(500, seed=1)
    live = train(table, model=model, defense=defense, out=tmp_path / "release")
    shutil.copytree(tmp_path / "release/bundle", tmp_path / "shipped")
    shipped = privguard.load(tmp_path / "shipped")
    assert (shipped.predict(new.iloc[:, ::-1]) == live.predict(new)).all()
    assert (shipped.predict(new) == new["income"]).mean() > 0.72
    assert shipped.predict(new.iloc[0]) == shipped.predict(new[:1].to_dict("records")) == shipped.predict(new)[:1]
    assert (shipped.predict_proba(new) == 0).any(axis=1).all() == ("top-k" in defense)
    attacks = ["lira", "rmia", *called_for]
    report = privguard.audit(tmp_path / "release", models=4, attack=attacks, progress=False, out=tmp_path / "audit")
    assert [check.name for check in report.checks if not check.passed] == []
    assert report.point().defense == defense
    limits = {"max_auc": 0.99, "artifact": tmp_path / "shipped"}
    assert privguard.gate(tmp_path / "audit", **limits, queries_only=True)
    # Whoever holds the bundle gets past its output defense.
    assert report.point().file.auc.value >= report.point().typical.auc.value - 0.02
    with pytest.raises(privguard.InputError, match="no private/ folder"):
        privguard.audit(tmp_path / "shipped", progress=False)


@pytest.mark.trains
def test_a_dp_bundle_comes_from_opacus_and_holds_nothing_outside_its_guarantee(people, tmp_path, monkeypatch):
    table, steps = people(6000), []
    table.loc[:3, "town"] = "Zyxwvut"
    table.loc[:3, "savings"] = 987654321
    add_noise = private._UnseededOptimizer.add_noise
    monkeypatch.setattr(private._UnseededOptimizer, "add_noise", lambda self: steps.append(add_noise(self)))
    first, second = (
        train(table, defense="dp-sgd:epsilon=3:epochs=4", seed=1234567, out=tmp_path / name) for name in "ab"
    )
    recipes = first.manifest.recipe, second.manifest.recipe
    assert len(steps) == sum(recipe.privacy.steps - recipe.calibration_steps for recipe in recipes)
    assert first.manifest.encoder != second.manifest.encoder
    assert 2.9 < first.manifest.privacy.epsilon <= 3
    assert sorted(file.name for file in (tmp_path / "a/bundle").iterdir()) == ["bundle.json", "weights.safetensors"]
    text = (tmp_path / "a/bundle/bundle.json").read_text().lower()
    assert not any(word in text for word in ("zyxwvut", "1234567", "seed"))
    assert (first.predict(table) == table["income"]).mean() > 0.72

    plain = nn.Sequential(
        nn.Flatten(), nn.Linear(first.manifest.encoder.shape[0], 128), nn.ReLU(), nn.Dropout(0), nn.Linear(128, 2)
    )
    plain.load_state_dict(safetensors.torch.load_file(tmp_path / "a/bundle/weights.safetensors"))
    np.testing.assert_allclose(
        plain(torch.tensor(first.encode(table))).softmax(1).detach(), first.predict_proba(table), atol=1e-6
    )
    assert pd.read_csv(tmp_path / "a/private/rows.csv")["role"].value_counts(normalize=True)[
        "non-member"
    ] == pytest.approx(0.2, abs=0.04)
    audited = privguard.audit(tmp_path / "a", models=4, attack="loss", progress=False)
    assert audited.point().epsilon == first.manifest.privacy.epsilon

    shutil.rmtree(tmp_path / "a/bundle")
    shutil.copytree(tmp_path / "b/bundle", tmp_path / "a/bundle")
    with pytest.raises(privguard.InputError, match="another bundle"):
        privguard.audit(tmp_path / "a", progress=False)


@pytest.mark.trains
def test_a_rare_class_must_be_declared_under_dp(people, tmp_path):
    table = people(1500)
    table.loc[0, "income"] = "rare"
    with pytest.raises(privguard.InputError, match=r"rare.*--schema-file"):
        train(table, defense="dp-sgd:epsilon=8:epochs=5")
    schema = (
        'classes = ["low", "rare", "high", "absent"]\n[columns]\nAge = { range = [0, '
        '100] }\njob = { values = ["cook"] }'
    )
    (tmp_path / "schema.toml").write_text(schema)
    manifest = train(table, defense="dp-sgd:epsilon=8:epochs=5", schema_file=tmp_path / "schema.toml").manifest
    assert manifest.classes == ["low", "rare", "high", "absent"]
    assert (manifest.encoder.columns[0].center, manifest.encoder.columns[2].values) == (50, ("cook",))


@pytest.mark.trains
def test_a_claim_per_person_needs_one_row_per_person(people, tmp_path):
    table, options = (
        people(4000).assign(person=np.arange(4000) // 2),
        {"group": "person", "defense": "dp-sgd:epsilon=8:epochs=3"},
    )
    with pytest.raises(privguard.InputError, match="no guarantee per person"):
        train(table, **options)
    assert train(table, **options, one_row_per_person=True, out=tmp_path).manifest.privacy.unit == "person"
    assert ((pd.read_csv(tmp_path / "private/rows.csv")["role"] == "unused") == np.arange(4000) % 2).all()


@pytest.mark.parametrize(
    ("defense", "cause"),
    [
        ("dp-sgd:epsilon=1,8", "one model"),
        ("dp-sgd:epsilon=8+early-stopping", "outside dp-sgd's guarantee"),
        ("dp-sgd:epsilon=8+memguard", "outside dp-sgd's guarantee"),
        ("dp-sgd:epsilon=1:delta=0.5", "delta of 0.5"),
        ("weight-decay:strength=1000", "one class"),
    ],
)
def test_what_should_not_be_released_is_not_written(defense, cause, people, tmp_path):
    with pytest.raises(privguard.InputError, match=cause):
        train(people(1500), defense=defense, out=tmp_path / "release")
    assert not (tmp_path / "release").exists()


def test_loading_imports_no_factory_and_notices_damage(run, tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\nmake = lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 10))"
    )
    assert run("train", "digits", "--model", "net.py:make", "--epochs", 5, "--out", "m")[0] == 0
    with pytest.raises(privguard.InputError, match=r"--model net\.py:make"):
        privguard.load("m")
    assert privguard.load("m", model="net.py:make").predict(np.zeros((2, 8, 8))).dtype.kind == "i"
    manifest, weights = tmp_path / "m/bundle/bundle.json", tmp_path / "m/bundle/weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    with pytest.raises(privguard.InputError, match="not the file"):
        privguard.load("m", model="net.py:make")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(privguard.InputError, match="newer format"):
        privguard.load("m")


def test_files_stored_in_format_1_still_open():
    """Never regenerate these files: they stand for what users have stored."""
    bundle = privguard.load(STORED / "bundle")
    expected = json.loads((STORED / "expected.json").read_text())
    np.testing.assert_allclose(bundle.predict_proba(expected["rows"]), expected["probabilities"], atol=1e-5)
    verdict = privguard.gate(STORED / "audit.json", policy=STORED / "policy.toml")
    assert [found.name for found in verdict.findings if found.outcome != "pass"] == ["TPR at 1% FPR, exposed records"]
    assert privguard.compare(config=STORED / "config.toml", progress=False).fpr == 0.05


def test_an_audit_into_the_bundles_folder_removes_none_of_it(people, tmp_path):
    train(people(600), epochs=5, out=tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    privguard.audit(tmp_path, models=0, out=tmp_path, progress=False)
    assert len(before) > 6 and all(file.read_bytes() == content for file, content in before.items())


@pytest.mark.trains
def test_under_dp_one_record_cannot_decide_which_columns_are_used(people):
    table = people(1500).assign(rare_test=np.nan)
    for rows in (table, table.assign(rare_test=np.where(np.arange(1500) == 700, 3.5, np.nan))):
        columns = train(rows, defense="dp-sgd:epsilon=8:epochs=3").manifest.encoder.columns
        assert [column.name for column in columns] == ["age", "hours", "job", "town", "savings"]


@pytest.mark.parametrize("stated", [None, 0.01])
@pytest.mark.trains
def test_a_plugin_that_wraps_dp_sgd_is_as_private_as_dp_sgd(stated, people, monkeypatch):
    class House(Defense):
        name = "house"
        summary = "A team's own preset."

        def change_recipe(self, recipe):
            recipe = DpSgd(epsilon=4, epochs=2).change_recipe(recipe)
            return recipe.but(privacy=recipe.privacy.model_copy(update={"epsilon": stated})) if stated else recipe

    monkeypatch.setitem(DEFENSES, "house", House)
    first, second = (train(people(1500), defense="house") for _ in range(2))
    assert 3.9 < first.manifest.privacy.epsilon <= 4
    assert not torch.equal(next(first.model.parameters()), next(second.model.parameters()))
    assert first.manifest.encoder != second.manifest.encoder


@pytest.mark.parametrize("as_table", [False, True])
@pytest.mark.trains
def test_under_dp_a_users_module_gets_the_numbers_as_they_are(as_table):
    rng = np.random.default_rng(0)
    x = rng.normal(3, 2, (2000, 3)).round(2)
    y = (x[:, 0] > 3).astype(int)
    rows = pd.DataFrame(x, columns=["a", "b", "c"]) if as_table else x
    options = {
        "model": lambda: torch.nn.Linear(3, 2),
        "defense": "dp-sgd:epsilon=8:epochs=10:lr=0.5",
        "progress": False,
    }
    bundle = privguard.train(rows, y, **options)
    np.testing.assert_allclose(bundle.encode(rows), x, atol=1e-5)
    assert (bundle.predict(rows) == y).mean() > 0.8


@pytest.mark.parametrize("defense", ["none", "dp-sgd:epsilon=8"])
def test_a_bundle_answers_for_a_row_with_a_stray_word_in_any_batch(people, defense):
    table = people(1500).astype({"age": str})
    table.loc[:2, "age"] = "X"
    bundle = train(table, model="logistic", defense=defense, epochs=9, holdout=0.5, public_classes=True)
    with pytest.warns(UserWarning, match="'age' holds text such as 'X'"):
        alone = bundle.predict_proba(table[:1])
    np.testing.assert_allclose(alone, bundle.predict_proba(table)[:1], atol=1e-6)
    unreadable = table.assign(age="old")
    with pytest.raises(privguard.InputError, match="'age' holds text such as 'old'"):
        privguard.audit(bundle, unreadable[:750], unreadable[750:], progress=False)


def test_a_range_declared_for_a_column_of_words_is_refused(people, tmp_path):
    (tmp_path / "schema.toml").write_text("[columns]\njob = { range = [0, 9] }")
    with pytest.raises(privguard.InputError, match="'job' holds text"):
        train(people(1500), defense="dp-trees:epsilon=8", public_classes=True, schema_file=tmp_path / "schema.toml")


def test_an_unfitted_forest_itself_is_trained_and_gated(people):
    options = {"label": "income", "max_tpr": "10%", "models": 2, "attack": "loss", "holdout": 0.5, "progress": False}
    bundle = privguard.train(people(800), model=RandomForestClassifier(3), **options)
    assert len(bundle.model.estimators_) == 3
    assert ("reference models", "undecided") in {(found.name, found.outcome) for found in bundle.verdict.findings}
