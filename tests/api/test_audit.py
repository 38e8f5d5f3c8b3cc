import pickle

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import skops.io
import torch
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from torch import nn
from xgboost import XGBClassifier

import privguard
from privguard.game.game import flip_coins
from privguard.tasks import Classification
from privguard.testing import assert_private

pytestmark = pytest.mark.usefixtures("no_plots")

SIDES = ["--members", "train.csv", "--non-members", "test.csv"]
FILES = [*SIDES, "--label", "income", "--models", 4]
ENOUGH = ["lira", "rmia", "split-points"]  # the fewest attacks on which trees can pass
LENIENT = {"max_auc": 0.999, "queries_only": True}


def pipeline(final):
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(make_column_transformer((encoder, ["job", "town"]), remainder=StandardScaler()), final)


def fit(model, table):
    return model.fit(table.drop(columns="income"), table["income"])


def audit(model, members, non_members, /, **options):
    label = {"label": "income"} if isinstance(members, pd.DataFrame) else {}
    return privguard.audit(model, members, non_members, **{"models": 4, "progress": False} | label | options)


def failed(report):
    return {check.name for check in report.checks if not check.passed}


def obstacles(report):
    """All that keeps it from passing the lenient policy, but for limits that are met on faulty evidence."""
    findings = privguard.gate(report, **LENIENT).findings
    return {found.name for found in findings if found.outcome != "pass" and "on faulty evidence" not in found.detail}


@pytest.fixture(scope="module")
def split(people):
    table = people(4800)
    return table[:3200], table[3200:]


@pytest.fixture(scope="module")
def forest(split):
    return fit(pipeline(RandomForestClassifier(6, class_weight={"high": 1, "low": 1}, random_state=0)), split[0])


@pytest.fixture(scope="module")
def sound(forest, split):
    """The forest's audit, with no fault."""
    return audit(forest, *split, attack=ENOUGH)


@pytest.fixture
def files(run, split, forest):
    split[0].to_csv("train.csv", index=False)
    split[1].to_csv("test.csv", index=False)
    skops.io.dump(forest, "forest.skops")


def test_two_commands_block_a_leaky_model_and_pass_a_sound_one(run, files, split, tmp_path):
    code, printed = run("audit", "forest.skops", *FILES, "--by", "job", "--by", "age", "--out", "leaky")
    assert code == 0 and "checks on the audit passed" in printed
    assert run("gate", "leaky", "--max-tpr", "10%", "--artifact", "forest.skops")[0] == 1
    report = privguard.read_report("leaky")
    assert [(part.column, len(part.subgroups)) for part in report.point().breakdowns] == [
        ("income", 2),
        ("job", 4),
        ("age", 5),
    ]
    risks = pd.read_csv("leaky/private/risk.csv")
    assert sorted(risks["record"]) == list(range(1, 3201))
    assert (split[0]["income"].iloc[risks["record"] - 1] == risks["label"].to_numpy()).all()
    assert risks["exposed"].mean() == pytest.approx(report.point().typical.tpr["0.01"].value, abs=0.04)
    assert not (tmp_path / "leaky/private").stat().st_mode & 0o077

    skops.io.dump(fit(pipeline(LogisticRegression()), split[0]), "linear.skops")
    linear = ["audit", "linear.skops", *SIDES, "--label", "income", "--out", "sound"]
    linear += ["--attack", "lira", "--attack", "rmia", "--attack", "joint", "--attack", "joint-file"]
    assert run(*linear, "--models", 4)[0] == 0
    assert "Raise --models" in run("gate", "sound", "--max-tpr", "10%")[1]
    assert run(*linear, "--models", 16)[0] == 0
    assert run("gate", "sound", "--max-tpr", "10%", "--artifact", "linear.skops")[0] == 0
    assert_private("sound", max_tpr="10%")
    with pytest.raises(AssertionError, match="FAIL"):
        assert_private("leaky", max_tpr="10%")
    assert run("gate", "sound", "--max-epsilon", 100)[0] == 1
    assert run("gate", "sound", "--max-tpr", "10%", "--artifact", "forest.skops")[0] == 2

    # A failed audit leaves the passing report in place, and the gate must not be fooled by it.
    before = (tmp_path / "sound/report.json").read_bytes()
    assert run("audit", "forest.skops", *SIDES, "--label", "nope", "--out", "sound")[0] == 2
    assert (tmp_path / "sound/report.json").read_bytes() == before
    assert run("gate", "sound", "--max-tpr", "10%")[0] == 3
    assert run(*linear, "--models", 16)[0] == 0
    assert run("gate", "sound", "--max-tpr", "10%")[0] == 0
    (tmp_path / "forest.skops").replace("linear.skops")
    assert run("gate", "sound", "--max-tpr", "10%")[0] == 2
    privguard.read_report("sound").save("elsewhere/deeper")
    assert run("gate", "elsewhere/deeper", "--max-tpr", "10%")[0] == 2


@pytest.mark.parametrize(
    "final",
    [
        HistGradientBoostingClassifier(max_iter=30, max_depth=2),
        LGBMClassifier(n_estimators=30, max_depth=2, verbose=-1),
        XGBClassifier(n_estimators=30, max_depth=2),
        LinearSVC(),
    ],
    ids=lambda final: type(final).__name__,
)
@pytest.mark.trains
def test_other_estimators_load_without_trust_and_trip_no_check(final, run, files, split):
    members = (
        split[0].assign(income=(split[0]["income"] == "low").astype(int))
        if isinstance(final, XGBClassifier)
        else split[0]
    )
    model = fit(pipeline(final), members)
    skops.io.dump(model, "model.skops")
    assert run("audit", "model.skops", *FILES, "--attack", "loss")[0] == 0
    report = privguard.read_report("privguard-audit")
    assert not failed(report)
    assert report.point().train_accuracy.value == pytest.approx(
        model.score(members.drop(columns="income"), members["income"])
    )


def test_references_may_miss_a_rare_class_and_the_target_may_too(split):
    members, others = (side.copy() for side in split)
    members.iloc[0, -1], others.iloc[0, -1] = "aaa rare", "unseen"
    report = audit(fit(pipeline(RandomForestClassifier(11, random_state=0)), members), members, others, attack=ENOUGH)
    assert report.data.classes == 4
    assert report.point().train_accuracy.value > 0.97
    assert privguard.gate(report, **LENIENT)
    assert privguard.gate(report, max_tpr="5%", queries_only=True).outcome == "fail"


class Runs:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize("name", ["model.pkl", "model.joblib", "model.pt", "model.skops"])
def test_loading_runs_no_code(name, run, files, tmp_path):
    with (tmp_path / name).open("wb") as file:
        if name.endswith("skops"):
            skops.io.dump(make_pipeline(FunctionTransformer(eval), LogisticRegression()), file)
        else:
            (torch.save if name.endswith("pt") else pickle.dump)(Runs(), file)
    code, printed = run("audit", name, *FILES)
    assert code == 2 and "--trust-pickle" in printed
    assert not (tmp_path / "ran").exists()


def test_a_trusted_pickle_gives_the_same_point(run, files, forest, sound, tmp_path):
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(forest))
    assert run("audit", "model.pkl", *FILES, *(f"--attack={name}" for name in ENOUGH), "--trust-pickle")[0] == 0
    assert privguard.read_report("privguard-audit").point() == sound.point()


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (LinearRegression(), "must be a finite number"),
        (OutputCodeClassifier(LinearSVC()), "no scores"),
        (LogisticRegression(), "not a fitted"),
        ("?", "Cannot find"),
    ],
)
def test_what_cannot_be_audited_is_refused(model, cause, split):
    with pytest.raises(privguard.InputError, match=cause):
        audit(model, *split)


def test_mismatched_columns_and_labels_are_refused(forest, split):
    with pytest.raises(privguard.InputError, match="lacks: hours"):
        audit(forest, *(side.drop(columns="hours") for side in split))
    with pytest.raises(privguard.InputError, match="not among the model's classes"):
        audit(forest, *(side.assign(income=side["job"]) for side in split))


@pytest.mark.parametrize("seed", range(4))
def test_an_ordinary_split_with_natural_repeats_trips_no_check(seed, people):
    table = people(1200, seed).sample(1500, replace=True, random_state=seed)
    model = fit(pipeline(RandomForestClassifier(15, min_samples_leaf=1 + 3 * seed, random_state=0)), table[:1200])
    assert not failed(audit(model, table[:1200], table[1200:], attack="loss"))


def with_people(members, others, shared):
    """Two rows for each person, of whom `shared` are in both sets."""
    starts = 0, len(members) // 2 - shared
    sides = zip((members, others), starts, strict=True)
    return [side.assign(person=start + np.arange(len(side)) // 2) for side, start in sides]


@pytest.mark.parametrize(
    ("check", "fault"),
    [
        ("sets not swapped", lambda members, others, _: (others, members)),
        ("records in both sets", lambda members, others, _: (members, pd.concat([others, members[:200]]))),
        ("references like the target", lambda _, others, people: (people(3200, seed=5), others)),
    ],
)
def test_a_fault_in_the_records_trips_its_check_and_that_blocks_a_pass(check, fault, forest, split, sound, people):
    assert privguard.gate(sound, **LENIENT)
    report = audit(forest, *fault(*split, people), attack=ENOUGH)
    alone = report.model_copy(update={"checks": [own for own in report.checks if own.name == check]})
    assert obstacles(alone) == {f"failed check '{check}'"}
    assert not privguard.gate(report, **LENIENT)


def test_people_in_both_sets_block_a_pass(split):
    sides = split[0][:800], split[1][:400]
    model = fit(pipeline(RandomForestClassifier(3, random_state=0)), sides[0])
    apart, mixed = (audit(model, *with_people(*sides, shared), group="person", attack=ENOUGH) for shared in (0, 20))
    assert privguard.gate(apart, **LENIENT)
    assert obstacles(mixed) == {"failed check 'people in both sets'"}


def test_a_model_with_one_answer_cannot_pass(split):
    assert "failed check 'outputs'" in obstacles(audit(fit(pipeline(DummyClassifier()), split[0]), *split))


def test_members_that_are_given_as_non_members_too_cannot_pass(forest, split):
    assert "failed check 'records in both sets'" in obstacles(audit(forest, split[0], split[0], attack="loss"))


def test_shifted_non_members_lead_to_the_recipe_which_still_leaks(forest, split):
    members, others = split
    shifted = audit(forest, members, others.assign(age=others["age"] + 9), attack=ENOUGH)
    assert shifted.route == "recipe"
    assert privguard.gate(shifted, max_tpr="10%").outcome == "fail"


def test_a_frozen_part_that_references_cannot_train_again_is_refused(forest, split):
    with pytest.raises(privguard.InputError, match="FrozenEstimator"):
        audit(fit(VotingClassifier([("frozen", FrozenEstimator(forest))], voting="soft"), split[1]), *split)


@pytest.mark.parametrize(
    ("weak", "lack"),
    [
        ({"models": 0}, "reference models"),
        ({"models": 2}, "reference models"),
        ({"attack": ["loss", "shadow", "split-points"]}, "attacks"),
        ({"attack": ["rmia:temperature=999", "split-points"]}, "attacks"),
    ],
)
def test_weak_evidence_cannot_pass(weak, lack, forest, split, sound):
    assert privguard.gate(sound, **LENIENT)
    report = audit(forest, *split, **weak)
    assert obstacles(report) == {lack}
    assert privguard.gate(report, **LENIENT).outcome == "undecided"


TORCH = """
import torch
from torch import nn

def make():
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

def train(module, x, y):
    optimizer = torch.optim.Adam(module.parameters(), 0.003)
    for _ in range(40):
        for rows in torch.randperm(len(x)).split(128):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(x[rows]), y[rows]).backward()
            optimizer.step()
"""


def test_a_torch_module_from_weights_or_alive(run, tmp_path):
    x, y = load_digits(return_X_y=True)
    rng, code = np.random.default_rng(0), {}
    order = rng.permutation(len(y))
    x, y = (np.float32(x[order] / 16), np.where(rng.random(len(y)) < 0.1, rng.integers(10, size=len(y)), y[order]))
    (tmp_path / "net.py").write_text(TORCH)
    exec(TORCH, code)
    torch.manual_seed(0)
    module = code["make"]()
    code["train"](module, torch.tensor(x[:1400]), torch.tensor(y[:1400]))
    safetensors.torch.save_file(module.state_dict(), "net.safetensors")
    torch.save(module.state_dict(), "net.pt")
    np.savez("in.npz", X=x[:1400], y=y[:1400])
    np.savez("out.npz", X=x[1400:], y=y[1400:])
    given = ["--members", "in.npz", "--non-members", "out.npz", "--models", 4, "--attack", "rmia"]
    assert "--model file.py:factory" in run("audit", "net.pt", *given)[1]

    recipe = ["--epochs", 40, "--lr", 0.003, "--batch-size", 128]
    assert (
        run("audit", "net.safetensors", *given, "--model", "net.py:make", "--train-fn", "net.py:train", "--out", "a")[0]
        == 0
    )
    assert run("audit", "net.pt", *given, "--model", "net.py:make", *recipe, "--out", "b")[0] == 0
    sides = (x[:1400], y[:1400]), (x[1400:], y[1400:])
    alive = audit(module, *sides, epochs=40, lr=0.003, batch_size=128, attack="rmia")
    for report in (*map(privguard.read_report, "ab"), alive):
        assert not failed(report)
        assert report.point().typical.auc.low > 0.54
    for unlike in ({"epochs": 2}, {"epochs": 200, "lr": 0.01}):
        assert failed(audit(module, *sides, **unlike, attack="loss")) == {"references like the target"}
    assert module.training


@pytest.fixture(scope="module")
def saved():
    rng, classes = np.random.default_rng(0), 3
    labels, member = (
        rng.integers(classes, size=2000),
        np.r_[[rng.random(2000) < 0.6], flip_coins(np.arange(2000), 6, 0)],
    )
    logits = (
        rng.normal(0, 2, (2000, classes))
        + rng.normal(0, 0.4, (7, 2000, classes))
        + (2 + member[..., None]) * np.eye(classes)[labels]
    )
    return {
        "labels": labels,
        "member": member[0],
        "logits": logits[0],
        "reference_member": member[1:],
        "reference_logits": logits[1:],
    }


def test_predictions_as_npz_or_csv(saved, run, tmp_path):
    np.savez("p.npz", **saved)
    names = np.array(["cat", "big dog", "eel"])
    columns = {
        "Label": names[saved["labels"]],
        "Member": np.where(saved["member"], "Yes", "no"),
        "site": np.arange(2000) % 2,
    }
    for model, logits in enumerate([saved["logits"], *saved["reference_logits"]]):
        prefix, p = f"reference_{model}_" if model else "", torch.tensor(logits).softmax(1).numpy()
        columns |= {f"{prefix}probability_{names[c]}": p[:, c] for c in ([2, 0, 1] if model else range(3))}
        columns |= {f"{prefix}member": saved["reference_member"][model - 1]} if model else {}
    pd.DataFrame(columns).to_csv("p.csv", sep=";", decimal=",", index=False)
    (tmp_path / "model.onnx").write_bytes(b"never opened")
    assert run("audit", "--predictions", "p.npz", "--out", "a")[0] == 0
    assert run("audit", "model.onnx", "--predictions", "p.csv", "--by", "site", "--out", "b")[0] == 0
    first, second = (privguard.read_report(name).point().typical for name in "ab")
    assert first.auc.value > 0.85 > 0.65 > first.attacks["loss"].auc.value
    assert second.attacks["lira"].auc.value == pytest.approx(first.attacks["lira"].auc.value)
    code, printed = run("gate", "a", "--max-auc", 0.99)
    assert code == 0 and "answers only" in printed
    assert run("gate", "b", "--max-auc", 0.99, "--artifact", "model.onnx")[0] == 3
    assert run("gate", "b", "--max-auc", 0.99, "--artifact", "model.onnx", "--queries-only")[0] == 0
    assert run("gate", "a", "--max-auc", 0.99, "--artifact", "model.onnx")[0] == 2


@pytest.mark.parametrize(
    ("change", "code", "cause"),
    [
        (lambda s: {k: v for k, v in s.items() if "reference" not in k}, 3, "reference models"),
        (lambda s: s | {"logits": np.where(np.arange(2000)[:, None] == 5, np.nan, s["logits"])}, 3, "not finite"),
        (lambda s: s | {"reference_logits": s["reference_logits"] / 20}, 3, "unlike the target"),
        (lambda s: s | {"reference_member": s["reference_member"] & False}, 3, "no reference model's training set"),
        (lambda s: s | {"reference_logits": s["reference_logits"] * np.nan}, 2, "not finite"),
        (
            lambda s: {
                k: np.concatenate(
                    [v, ~v[:200] if k == "member" else v.take(range(200), int("ref" in k))], int("ref" in k)
                )
                for k, v in s.items()
            },
            3,
            "in both sets",
        ),
        (lambda s: s | {"labels": s["labels"] + 1}, 2, "class index"),
        (lambda s: s | {"member": s["member"][1:]}, 2, "shape"),
        (lambda s: s | {"member": s["member"] | True}, 2, "both members"),
        (lambda s: {k.replace("logits", "probabilities"): v for k, v in s.items()}, 2, "logits"),
    ],
)
def test_faulty_predictions_never_pass(change, code, cause, saved, run):
    np.savez("p.npz", **change(saved))
    result = run("audit", "--predictions", "p.npz")
    result = result if result[0] else run("gate", "privguard-audit", "--max-auc", 0.999)
    assert result[0] == code
    assert cause in result[1]


@pytest.mark.parametrize(
    "booster", [LGBMClassifier(n_estimators=20, verbose=-1), XGBClassifier(n_estimators=20, enable_categorical=True)]
)
@pytest.mark.trains
def test_a_boosters_own_categories_are_restored_from_a_file(booster, split, run):
    sides = [
        side.assign(job=" " + side["job"], code=side["age"].round() // 10, income=side["income"] == "high")
        for side in split
    ]
    x = (
        sides[0]
        .drop(columns="income")
        .astype(dict.fromkeys(["job", "town"], "category") | {"code": "int"})
        .astype({"code": "category"})
    )
    booster.fit(x, sides[0]["income"].astype(int))
    for side, name in zip(sides, ["in.csv", "out.csv"], strict=True):
        side.to_csv(name, index=False)
    if isinstance(booster, XGBClassifier) and not hasattr(booster.get_booster(), "get_categories"):
        with pytest.raises(privguard.InputError, match="does not store its categories"):
            audit(booster, "in.csv", "out.csv", label="income")
        return
    report = audit(booster, "in.csv", "out.csv", label="income", attack="loss")
    assert report.point().train_accuracy.value == pytest.approx(booster.score(x, sides[0]["income"]))
    assert not failed(report)


def test_a_target_shown_other_inputs_than_it_trained_on_is_noticed(split, sound):
    logged = fit(
        pipeline(RandomForestClassifier(6, random_state=0)), split[0].assign(savings=np.log(split[0]["savings"]))
    )
    assert "references like the target" in failed(audit(logged, *split, attack="loss")) - failed(sound)


def test_many_non_members_do_not_make_the_references_larger_than_the_target(people):
    table, sizes = people(5000), []

    def train(estimator, x, y):
        sizes.append(len(x))
        estimator.fit(x, y)

    model = fit(pipeline(RandomForestClassifier(5, random_state=0)), table[:900])
    report = audit(model, table[:900], table[900:], train_fn=train)
    assert np.mean(sizes) == pytest.approx(900, rel=0.05)
    assert not report.skipped and not failed(report)


def test_records_are_told_apart_by_the_text_that_the_model_reads():
    rng = np.random.default_rng(0)
    notes = [" ".join(f"word{index}" for index in rng.integers(300, size=12)) for _ in range(900)]
    table = pd.DataFrame({"note": notes, "income": rng.choice(["low", "high"], 900)})
    model = fit(make_pipeline(make_column_transformer((TfidfVectorizer(), "note")), LogisticRegression()), table[:500])
    leakage = audit(model, table[:500], table[500:]).point().typical
    assert leakage.non_members == 400 and leakage.auc.low > 0.7


def test_a_model_that_keeps_its_records_passes_only_as_a_service(split):
    members = split[0][:1200]
    report = audit(fit(pipeline(KNeighborsClassifier(60)), members), members, split[1][:600], attack=["lira", "rmia"])
    assert "_fit_X" in report.beyond_queries
    assert privguard.gate(report, max_auc=0.7).outcome == "fail"
    assert privguard.gate(report, max_auc=0.7, queries_only=True)


def test_the_order_of_numbered_classes_can_be_given(split):
    model = fit(pipeline(LogisticRegression()), split[0].assign(income=(split[0]["income"] == "high").astype(int)))
    assert "references like the target" in failed(audit(model, *split, attack="loss"))
    assert not failed(audit(model, *split, attack="loss", classes="low,high"))


@pytest.mark.parametrize(
    ("module", "x"),
    [
        (nn.Linear(6, 2).double().requires_grad_(False), np.random.default_rng(0).random((300, 6))),
        (
            nn.Sequential(nn.Embedding(9, 2), nn.Flatten(), nn.Linear(12, 2)),
            np.random.default_rng(0).integers(9, size=(300, 6)),
        ),
        (
            nn.Sequential(nn.Conv1d(2, 1, 3), nn.Flatten(), nn.Linear(4, 1)),
            np.random.default_rng(0).random((300, 2, 6)),
        ),
    ],
    ids=["float64 and frozen", "embedding", "sequences"],
)
def test_other_kinds_of_module_get_their_inputs_as_they_expect(module, x, monkeypatch):
    monkeypatch.setattr(Classification, "fault", lambda *_: None)  # they are untrained
    y = np.arange(300) % 2
    with torch.no_grad():
        report = audit(module, (x[:200], y[:200]), (x[200:], y[200:]), epochs=2, attack="loss")
    assert report.references == 4


def test_a_factory_that_loads_the_targets_weights_is_refused():
    x, y, module = np.random.default_rng(0).random((300, 6)), np.arange(300) % 2, nn.Linear(6, 2)
    with pytest.raises(privguard.InputError, match="own trained weights"):
        audit(module, (x[:200], y[:200]), (x[200:], y[200:]), model=lambda: module)


def test_a_rare_class_that_bears_the_leak_is_named_and_can_be_limited(saved, run):
    labels, leaking = (np.arange(2000) % 12 == 0).astype(int), np.r_[[saved["member"]], saved["reference_member"]]
    margins = np.random.default_rng(0).normal(-1, 1, leaking.shape) + labels * (1 + 4 * leaking)
    np.savez("p.npz", **saved | {"labels": labels, "logits": margins[0], "reference_logits": margins[1:]})
    assert "Where class is 1" in " ".join(run("audit", "--predictions", "p.npz")[1].split())
    assert run("gate", "privguard-audit", "--max-tpr", "20%")[0] == 1
    code, printed = run("gate", "privguard-audit", "--max-tpr", "20%", "--max-exposed-tpr", "100%")
    assert code == 0 and "Where class is 1" in printed
    assert run("gate", "privguard-audit", "--max-subgroup-tpr", "20%")[0] == 1


def test_references_of_a_strict_encoder_may_miss_a_rare_category(split):
    members = split[0].copy()
    members.loc[0, "job"] = "poet"
    model = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["job"]), (StandardScaler(), ["age"])), LogisticRegression()
    )
    assert not failed(audit(fit(model, members), members, split[1], attack="loss"))


def test_in_predictions_a_twin_of_a_member_is_no_non_member_even_under_another_name(saved, tmp_path):
    twin = np.flatnonzero(saved["member"])[0]
    both = {
        key: np.concatenate([own, own.take([twin], int("ref" in key))], int("ref" in key)) for key, own in saved.items()
    }
    both["member"][-1] = False
    np.savez(tmp_path / "p.npz", **both, person=np.arange(2001))
    report = privguard.audit(predictions=tmp_path / "p.npz", group="person", attack="loss", progress=False)
    assert report.point().typical.non_members == (~saved["member"]).sum()
