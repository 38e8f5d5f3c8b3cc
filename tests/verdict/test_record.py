import hashlib
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
import skops.io
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import privguard


@pytest.fixture(scope="module")
def audits(people, tmp_path_factory):
    """Of a safe model and of a leaky one, each with its file."""
    folder = tmp_path_factory.mktemp("audits")
    table = people(4000)[["age", "hours", "savings", "income"]]
    models = {"<safe>": LogisticRegression(max_iter=1000), "leaky": RandomForestClassifier(10)}
    for name, model in models.items():
        skops.io.dump(model.fit(table.iloc[:2000, :3], table["income"][:2000]), folder / f"{name}.skops")
        sides = table[:2000], table[2000:]
        privguard.audit(folder / f"{name}.skops", *sides, label="income", out=folder / name[1:4], progress=False)
    return folder / "saf", folder / "eak"


def test_the_gate_writes_a_record_beside_the_report(audits, run):
    safe, _ = audits
    code, _ = run("gate", safe, "--max-tpr", "15%", "--min-utility", "60%")
    stored = json.loads((safe / "verdict.json").read_text())
    record, page = stored["record"], (safe / "verdict.html").read_text()
    digest = hashlib.sha256((safe.parent / "<safe>.skops").read_bytes()).hexdigest()
    assert (code, stored["outcome"], stored["file"]["sha256"]) == (0, "pass", digest)
    assert record["policy"] == {"max_tpr": 0.15, "fpr": 0.01, "min_utility": 0.6, "metric": "accuracy"}
    assert record["report_sha256"] == hashlib.sha256((safe / "report.json").read_bytes()).hexdigest()
    assert abs((datetime.now(UTC) - datetime.fromisoformat(record["date"])).total_seconds()) < 600
    assert [finding["figure"]["limit"] for finding in stored["findings"]] == [0.15, 0.15, 0.15, 0.15, 0.6]
    assert [test["ran"] for test in record["tests"]] == [True, False, True, False]
    for text in (digest, record["date"], "PASS", "max-tpr = 0.15", "Did not run", "scikit-learn", "&lt;safe&gt;"):
        assert text in page


@pytest.mark.parametrize("mistake", [["--max-tpr", "5"], ["--max-tpr", "15%", "--no-such-flag"]])
def test_a_gate_that_does_not_finish_leaves_no_pass_standing(audits, run, mistake):
    safe, _ = audits
    run("gate", safe, "--max-tpr", "15%")
    assert run("gate", safe, *mistake)[0] == 2
    assert "PASS" not in (safe / "verdict.html").read_text()
    assert json.loads((safe / "verdict.json").read_text())["outcome"] == "undecided"


def test_a_new_report_takes_the_old_record_away_and_no_other_file(audits, run):
    report = privguard.read_report(audits[0])
    report.save("folder")
    run("gate", "folder", "--max-tpr", "15%")
    Path("folder/verdict.json").write_text("mine")
    report.save("folder")
    run("gate", "folder", "--max-tpr", "15%")
    assert not Path("folder/verdict.html").exists()
    assert Path("folder/verdict.json").read_text() == "mine"


def test_a_release_fails_beside_its_baseline_only_if_it_clearly_leaks_more(audits):
    safe, leaky = audits
    assert privguard.gate(leaky, baseline=safe).outcome == "fail"
    assert privguard.gate(safe, baseline=leaky)
    same = privguard.gate(privguard.read_report(leaky), baseline=leaky)
    assert same
    assert "no limit of its own" in same.remarks[0]
    assert privguard.gate(privguard.read_report(leaky), baseline=leaky, max_tpr="10%").outcome == "fail"


def test_a_file_that_the_baseline_never_had_attacked_needs_a_limit_of_its_own(audits, tmp_path):
    safe, _ = audits
    earlier = json.loads((safe / "report.json").read_text())
    earlier["points"][0]["file"] = None
    (tmp_path / "report.json").write_text(json.dumps(earlier))
    assert privguard.gate(safe, baseline=tmp_path).outcome == "undecided"
    assert privguard.gate(safe, baseline=tmp_path, max_tpr="15%")


def test_a_limit_on_a_negated_error_must_be_negative(audits):
    with pytest.raises(privguard.InputError, match="--min-utility -X"):
        privguard.gate(audits[0], metric="neg_brier_score", min_utility=0.2)
    assert privguard.gate(audits[0], metric="neg_brier_score", min_utility=-0.25)


def test_a_shared_chart_names_each_audit_by_its_file(audits, tmp_path):
    chart = (privguard.plot(*audits, out=tmp_path) / "tradeoff.svg").read_text()
    assert "leaky.skops" in chart
