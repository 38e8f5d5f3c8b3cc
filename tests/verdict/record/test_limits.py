import hashlib
import json
from pathlib import Path

import pytest

import privguard
from tests.builders import audit_report, point, update_point, updates_report, written


def test_a_flag_over_the_policy_leaves_a_trace_in_every_format(run):
    Path("policy.toml").write_bytes(b'max-tpr = "10%"\r\n')
    folder = written(audit_report(point(tpr=0.4), seed=7), "audit")
    files = ["--junit", "v.xml", "--markdown", "v.md"]
    code, printed = run("gate", folder, "--policy", "policy.toml", "--max-tpr", "95%", *files)
    said = "In policy.toml, max-tpr is 10%. This run used 95%, which is looser."
    digest = hashlib.sha256(Path("policy.toml").read_bytes()).hexdigest()
    assert code == 0 and any(line.startswith("NOTE") and said in line for line in printed.splitlines())
    for file in ("audit/verdict.html", "audit/verdict.json", "v.xml", "v.md"):
        assert said in Path(file).read_text() and digest in Path(file).read_text()
    record = json.loads(Path("audit/verdict.json").read_text())["record"]
    assert record["overrides"] == [{"option": "max_tpr", "in_file": 0.1, "used": 0.95, "is_looser": True}]
    assert (record["seed"], record["policy_file"]) == (7, "policy.toml")


@pytest.mark.parametrize(
    ("file", "flags", "is_looser"),
    [
        ("max-tpr = 0.1", {"max_tpr": "10%", "fpr": "1%", "queries_only": False}, {}),
        ("max-tpr = 0.1", {"max_auc": 0.7, "max_exposed_tpr": "5%", "defense": "none"}, {}),
        ("[about]", {"max_tpr": "10%", "queries_only": True}, {}),
        ("max-tpr = 0.1", {"max_tpr": "5%", "fpr": "10%"}, {"max_tpr": False, "fpr": False}),
        ("max-tpr = 0.1", {"max_tpr": "100%", "fpr": "0.1%"}, {"max_tpr": True, "fpr": True}),
        ("max-tpr = 0.1", {"max_exposed_tpr": "90%"}, {"max_exposed_tpr": True}),
        ("max-tpr = 0.1", {"queries_only": True}, {"queries_only": True}),
        ("max-tpr = 0.1\nqueries-only = true", {"queries_only": False}, {"queries_only": False}),
        ("max-epsilon = 1", {"max_delta": 0.1}, {"max_delta": True}),
        ("min-utility = 0.8", {"min_utility": 0, "metric": "recall"}, {"min_utility": True, "metric": None}),
        ("max-gain = 0.1", {"max_gain": "label=5%"}, {"max_gain": True}),
        ("max-gain = 0.1", {"max_gain": ["10%", "label=5%"]}, {"max_gain": False}),
        ("max-gain = 0.1", {"update_size": 10}, {"update_size": True}),
    ],
)
def test_whatever_replaces_or_weakens_the_policy_is_an_override(file, flags, is_looser, tmp_path):
    (tmp_path / "p.toml").write_text(file)
    report = updates_report(update_point(), update_point(size=10)) if "gain" in file else audit_report()
    verdict = privguard.gate(report, policy=tmp_path / "p.toml", **flags)
    assert {one.option: one.is_looser for one in verdict.record.overrides} == is_looser
    assert len(verdict.alerts) == len(is_looser)
