import json
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import privguard
from privguard.errors import InputError
from privguard.releasing.search.candidates import Ladder
from privguard.releasing.search.search import Search
from privguard.verdict.artifact import content_hash

pytestmark = pytest.mark.usefixtures("no_plots")

QUICK = {"label": "income", "models": 8, "attack": ["lira", "rmia", "joint"], "progress": False}
FLAGS = ["people.csv", "--label", "income", "--models", 6, "--attack", "lira", "--attack", "rmia", "--out", "out"]


@pytest.fixture(autouse=True)
def _seeded_noise(monkeypatch):
    seeded = np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda seed=None: seeded(0 if seed is None else seed))


def test_it_passes_over_a_leaky_tree_for_the_most_useful_one_that_is_safe(people, tmp_path):
    limits = {"max_tpr": "25%", "fpr": "10%"}
    found = privguard.release(people(1500), model=DecisionTreeClassifier(), out=tmp_path, **limits, **QUICK)
    assert found
    assert {path.name for path in tmp_path.glob("[a-z]*")} == {"audit", "bundle", "private", "search"}
    points = {point.defense: point for point in found.search.points}
    assert points["none"].typical.auc.low > 0.55
    assert any(name.startswith("dp-trees") for name in points)
    chosen = points[found.bundle.manifest.defense]
    assert found.search.recommended == chosen.defense
    assert chosen.accuracy.value > points["none"].accuracy.high
    assert found.audit.seed != found.search.seed
    assert json.loads((tmp_path / "audit/verdict.json").read_text())["outcome"] == "pass"
    assert privguard.gate(tmp_path / "audit", artifact=tmp_path / "bundle", **limits)
    assert (tmp_path / "audit/private/risk.csv").exists()
    assert len(privguard.load(tmp_path).predict(people(5))) == 5


def test_limits_that_nothing_meets_exit_with_1_and_keep_the_earlier_release(people, run):
    people(1500).to_csv("people.csv", index=False)
    Path("out/bundle").mkdir(parents=True)
    Path("out/bundle/.DS_Store").touch()
    code, printed = run("release", *FLAGS, "--max-epsilon", 2)
    assert code == 0, printed
    assert privguard.load("out").manifest.stated_epsilon <= 2
    assert privguard.read_report("out/search").recommended == "dp-trees:epsilon=2"
    earlier = [content_hash(Path("out", name)) for name in ("bundle", "audit", "private")]

    code, printed = run("release", *FLAGS, "--max-epsilon", 1, "--defense", "dp-trees:epsilon=2")
    assert (code, printed.count("held out for the audit")) == (1, 1), printed
    assert "The nearest was dp-trees:epsilon=2" in printed
    assert [content_hash(Path("out", name)) for name in ("bundle", "audit", "private")] == earlier
    assert run("gate", "out/audit", "--max-epsilon", 2, "--artifact", "out")[0] == 0


@pytest.mark.parametrize("stray", ["bundle/notes.txt", "bundle/old/rows.csv", "audit/verdict.json"])
def test_a_stray_file_is_refused_before_the_records_are_read(stray, tmp_path):
    (tmp_path / stray).parent.mkdir(parents=True)
    (tmp_path / stray).write_text("mine")
    with pytest.raises(InputError, match="Move it"):
        privguard.release("no such file.csv", max_epsilon=1, out=tmp_path)


def test_a_candidate_that_the_search_misjudged_is_stopped_by_its_audit(people, monkeypatch):
    monkeypatch.setattr("privguard.releasing.search.prospects.share_of_limit", lambda findings: 0)
    monkeypatch.setattr(Search, "_advance", lambda *_: True)
    options = {
        "model": DecisionTreeClassifier(),
        "defense": ["none", "hyperparameter:max_depth=2"],
        "queries_only": True,
        "attack": [*QUICK["attack"], "split-points"],
    }
    found = privguard.release(people(1500), max_auc=0.61, holdout=0.5, **QUICK | options)
    assert found, found.verdict
    assert found.bundle.manifest.defense == "hyperparameter:max_depth=2"
    assert found.audit.look == 3  # the first look at the second candidate


@pytest.mark.parametrize(
    ("limits", "needed"), [({"max_tpr": "40%", "queries_only": True}, "coarsen"), ({"max_tpr": "90%"}, "coarsen+strip")]
)
def test_a_forest_gets_only_the_defenses_that_the_attacks_call_for(limits, needed, monkeypatch):
    monkeypatch.setattr(Search, "_plan", lambda search: [Ladder([search.undefended])])
    monkeypatch.setattr(
        "privguard.releasing.release._train_and_audit", lambda candidate, *_, **__: sys.exit(str(candidate))
    )
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 8))
    y = (x[:, 0] > 0) ^ (rng.random(1500) < 0.1)
    forest = RandomForestClassifier(30, min_samples_leaf=50, bootstrap=False, max_features=1)
    options = {"fpr": "10%", "models": 8, "attack": ["lira", "rmia", "joint", "joint-file", "split-points"]}
    with pytest.raises(SystemExit) as chosen:
        privguard.release(x, y, model=forest, **limits, **options)
    assert chosen.value.code == needed


def test_out_of_time_it_takes_the_fixed_rules_candidate_and_states_no_epsilon(people):
    found = privguard.release(people(1500), max_tpr="30%", fpr="10%", time=1e-9, holdout=0.5, **QUICK)
    assert found and "ran out of time" in found.summary
    assert found.bundle.manifest.defense == "dp-trees:epsilon=2"
    assert found.bundle.manifest.privacy.epsilon is None


def test_out_of_time_no_other_candidate_skips_the_attacks(people):
    found = privguard.release(
        people(1500), model=DecisionTreeClassifier(), defense="none", time=1e-9, max_tpr="20%", **QUICK
    )
    assert (found.verdict.outcome, found.audit, found.bundle) == ("undecided", None, None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs a limit"),
        ({"min_accuracy": "80%"}, "needs a limit on leakage"),
        ({"max_tpr": 0.1, "time": "5"}, "90s, 5m"),
        ({"max_epsilon": 3, "train_fn": lambda model, x, y: None}, "Leave --train-fn out"),
        ({"max_epsilon": 3, "defense": "dp-sgd:epsilon=1,3"}, "no epsilon covers a choice"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(InputError, match=cause):
        privguard.release("digits", **options, progress=False)


def test_the_reason_is_given_if_the_candidate_cannot_be_trained(people):
    table = people(1500).assign(patient_id=np.arange(1500) // 3)
    with pytest.raises(InputError, match="patient_id"):
        privguard.release(table, max_epsilon=3, **QUICK)


@pytest.mark.parametrize("command", [privguard.release, privguard.train])
def test_a_baseline_that_the_run_would_overwrite_is_refused(command, stored, tmp_path):
    (tmp_path / "audit").mkdir()
    (tmp_path / "audit/report.json").write_text(stored("audit").model_dump_json())
    with pytest.raises(InputError, match="held to itself"):
        command("digits", baseline=tmp_path / "audit", out=tmp_path)
    with pytest.raises(InputError, match="held to itself"):
        privguard.gate(tmp_path / "audit", baseline=tmp_path / "audit/report.json")


def test_a_class_of_a_few_persons_is_refused_before_the_search(people, monkeypatch):
    table = people(600).astype({"income": str})
    table.loc[:2, "income"] = "royal"
    monkeypatch.setattr(Search, "next", lambda *_, **__: pytest.fail("it searched"))
    with pytest.raises(InputError, match=r"royal.*--public-classes"):
        privguard.release(table, model="logistic", max_tpr="20%", **QUICK)
