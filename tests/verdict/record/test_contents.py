import hashlib
import json
from datetime import UTC, datetime

import pytest

from privguard.verdict.artifact import describe_artifact
from tests.builders import audit_report, written


@pytest.fixture
def safe(tmp_path):
    """The folder of an audit that passes, beside its model's file."""
    file = tmp_path / "<safe>.skops"
    file.write_bytes(b"weights")
    return written(audit_report(artifact=describe_artifact(file), searched=True), tmp_path / "audit")


def test_the_gate_writes_a_record_beside_the_report(safe, run):
    code, _ = run("gate", safe, "--max-tpr", "15%", "--min-utility", "60%")
    stored = json.loads((safe / "verdict.json").read_text())
    record, page = stored["record"], (safe / "verdict.html").read_text()
    digest = hashlib.sha256(b"weights").hexdigest()
    assert (code, stored["outcome"], stored["file"]["sha256"]) == (0, "pass", digest)
    assert record["policy"] == {"max_tpr": 0.15, "fpr": 0.01, "min_utility": 0.6, "metric": "accuracy"}
    assert record["report_sha256"] == hashlib.sha256((safe / "report.json").read_bytes()).hexdigest()
    assert abs((datetime.now(UTC) - datetime.fromisoformat(record["date"])).total_seconds()) < 600
    assert [finding["figure"]["limit"] for finding in stored["findings"]] == [0.15, 0.15, 0.15, 0.15, 0.6]
    assert [test["ran"] for test in record["tests"]] == [True, False, True, False]
    for text in (digest, record["date"], "PASS", "max-tpr = 0.15", "Did not run", "scikit-learn", "&lt;safe&gt;"):
        assert text in page


@pytest.mark.parametrize("mistake", [["--max-tpr", "5"], ["--max-tpr", "15%", "--no-such-flag"]])
def test_a_gate_that_does_not_finish_leaves_no_pass_standing(safe, run, mistake):
    run("gate", safe, "--max-tpr", "15%")
    assert "PASS" in (safe / "verdict.html").read_text()
    assert run("gate", safe, *mistake)[0] == 2
    assert "PASS" not in (safe / "verdict.html").read_text()
    assert json.loads((safe / "verdict.json").read_text())["outcome"] == "undecided"


def test_a_new_report_takes_the_old_record_away_and_no_other_file(run, tmp_path, monkeypatch):
    monkeypatch.setattr("privguard.rendering.folder.render_files", lambda report: {})  # drawing is slow
    page, stored = tmp_path / "folder/verdict.html", tmp_path / "folder/verdict.json"
    audit_report().save("folder")
    run("gate", "folder", "--max-tpr", "15%")
    assert page.exists()
    stored.write_text("mine")
    audit_report().save("folder")
    assert not page.exists()
    assert run("gate", "folder", "--max-tpr", "15%")[0] == 0
    assert not page.exists() and stored.read_text() == "mine"
