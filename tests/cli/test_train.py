from dataclasses import replace
from pathlib import Path

import pytest

import privguard
from privguard.api import train as api

STORED = Path(__file__).parents[1] / "format-2"


def test_train_sends_the_user_to_the_audit_and_not_to_a_release(run, monkeypatch):
    monkeypatch.setattr(api, "run_train", lambda *_: privguard.load(STORED / "bundle"))
    code, printed = run("train", "--out", "my model")
    assert code == 0
    assert "Ship" not in printed and "not been audited" in printed
    assert printed.endswith("Next: privguard audit 'my model'\n")


@pytest.mark.parametrize(("least", "expected"), [("1%", 0), ("99%", 1)])
def test_train_with_limits_exits_as_the_gate_does(least, expected, run, monkeypatch):
    verdict = privguard.gate(STORED / "compare.json", defense="dp-sgd:epsilon=1", min_accuracy=least)
    monkeypatch.setattr(api, "run_train", lambda *_: replace(privguard.load(STORED / "bundle"), verdict=verdict))
    code, printed = run("train", "--min-accuracy", least)
    assert code == expected
    assert verdict.conclusion in printed and "not been audited" not in printed
