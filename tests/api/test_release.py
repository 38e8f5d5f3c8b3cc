import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

import privguard
from privguard.errors import InputError
from privguard.search.search import Search
from privguard.verdict.artifact import content_hash

QUICK = {"label": "income", "models": 8, "attack": ["lira", "rmia", "joint"], "progress": False}
FLAGS = ["people.csv", "--label", "income", "--models", 6, "--attack", "lira", "--attack", "rmia", "--out", "out"]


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
    private = ["--max-epsilon", 2, "--defense", "dp-trees:epsilon=2,9"]
    code, printed = run("release", *FLAGS, *private)
    assert code == 0, printed
    assert "chosen by a search on the same records, which this epsilon does not cover" in printed
    assert privguard.load("out").manifest.privacy.epsilon <= 2
    earlier = [content_hash(Path("out", name)) for name in ("bundle", "audit", "private")]

    code, printed = run("release", *FLAGS, *private, "--min-accuracy", "99%")
    assert (code, printed.count("for release, and auditing")) == (1, 1), printed
    assert "The nearest was dp-trees:epsilon=2" in printed
    code, printed = run("release", *FLAGS, "--max-epsilon", 1, "--defense", "dp-trees:epsilon=2")
    assert code == 1 and "No candidate meets the limits" in printed
    assert [content_hash(Path("out", name)) for name in ("bundle", "audit", "private")] == earlier
    assert run("gate", "out/audit", "--max-epsilon", 2, "--artifact", "out")[0] == 0


def test_a_candidate_that_the_search_misjudged_is_stopped_by_its_audit(people, monkeypatch):
    monkeypatch.setattr("privguard.search.prospects.strain", lambda findings: 0)
    monkeypatch.setattr(Search, "_advance", lambda *_: True)
    options = {
        "model": DecisionTreeClassifier(),
        "defense": ["none", "hyperparameter:max_depth=2"],
        "queries_only": True,
    }
    found = privguard.release(people(1500), max_auc=0.61, holdout=0.5, **options, **QUICK)
    assert found, found.verdict
    assert found.bundle.manifest.defense == "hyperparameter:max_depth=2"
    assert found.audit.look == 2


def test_out_of_time_it_takes_a_candidate_that_a_guarantee_clears(people):
    found = privguard.release(people(1500), max_tpr="10%", time=0.001, epochs=2, **QUICK)
    assert found.audit.point().guarantee.ceiling["0.01"] <= 0.1
    assert found and "ran out of time" in found.summary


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
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(InputError, match=cause):
        privguard.release("digits", **options, progress=False)


def test_the_reason_is_given_if_no_candidate_can_be_trained(people):
    table = people(1500).assign(patient_id=np.arange(1500) // 3)
    with pytest.raises(InputError, match=r"No candidate can be trained.*patient_id"):
        privguard.release(table, max_epsilon=3, **QUICK)


@pytest.mark.parametrize("command", [privguard.release, privguard.train])
def test_a_baseline_that_the_run_would_overwrite_is_refused(command, stored, tmp_path):
    (tmp_path / "audit").mkdir()
    (tmp_path / "audit/report.json").write_text(stored("audit").model_dump_json())
    with pytest.raises(InputError, match="held to itself"):
        command("digits", baseline=tmp_path / "audit", out=tmp_path)
    with pytest.raises(InputError, match="held to itself"):
        privguard.gate(tmp_path / "audit", baseline=tmp_path / "audit/report.json")
