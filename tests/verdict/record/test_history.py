import json
from pathlib import Path

import pytest

import privguard
from privguard.verdict.artifact import describe_artifact, mark_unfinished
from privguard.verdict.record.history import HISTORY
from tests.builders import audit_report, compare_report, point, written

FOLLOWS = "This pass follows an earlier attempt on the same model that did not pass"


@pytest.fixture
def attempt(run, monkeypatch):
    """Audits a file into ./audit, as the command does, and gates it."""
    monkeypatch.setattr("privguard.rendering.folder.render_files", lambda report: {})  # drawing is slow

    def attempt(tpr=0.02, seed=0, limit="10%", weights=b"weights", out="audit"):
        Path("m.skops").write_bytes(weights)
        mark_unfinished(Path("audit"))
        audit_report(point(tpr=tpr), seed=seed, artifact=describe_artifact(Path("m.skops"))).save("audit")
        return privguard.gate("audit", max_tpr=limit, out=out)

    return attempt


def test_another_seed_does_not_wipe_out_an_undecided_attempt(attempt):
    first = attempt(tpr=0.099)
    verdict = attempt(seed=1)
    assert verdict.passed and FOLLOWS in str(verdict) and "seed was 0 and is now 1" in str(verdict)
    [earlier] = json.loads(Path("audit/verdict.json").read_text())["record"]["earlier_attempts"]
    expected = {"date": first.record.date, "outcome": "undecided", "seed": 0, "policy": {"max_tpr": 0.1, "fpr": 0.01}}
    assert expected.items() <= earlier.items()
    page = Path("audit/verdict.html").read_text()
    assert page.index(FOLLOWS) < page.index("What was found") < page.index("It was undecided")


@pytest.mark.parametrize("out", ["audit", "elsewhere", None])
def test_a_failure_counts_against_looser_limits_wherever_the_record_goes(out, attempt):
    attempt(tpr=0.4)
    [alert] = attempt(tpr=0.4, limit="95%", out=out).alerts
    assert "it failed" in alert and "max-tpr was 10% and is now 95%" in alert and "measured again" not in alert


def test_the_same_report_under_the_same_limits_is_one_attempt(attempt):
    attempt(tpr=0.4)
    stored = Path("audit", HISTORY).read_bytes()
    in_memory = audit_report(point(tpr=0.4), artifact=describe_artifact(Path("m.skops")))
    for report in ("audit", in_memory):
        assert privguard.gate(report, max_tpr=0.1, out="audit").record.earlier_attempts == ()
    assert Path("audit", HISTORY).read_bytes() == stored


def test_attempts_belong_to_one_file_and_wait_for_its_return(attempt):
    attempt(tpr=0.4)
    other = attempt(weights=b"retrained")
    assert not other.alerts and not other.record.earlier_attempts
    assert FOLLOWS in str(attempt(seed=1))


def test_with_no_file_a_model_is_its_data_and_its_defense(tmp_path):
    folder = written(compare_report(point(tpr=0.4), point("dropout")), tmp_path)
    privguard.gate(folder, defense="none", max_tpr="10%", out=folder)
    assert not privguard.gate(folder, defense="dropout", max_tpr="10%").alerts
    assert FOLLOWS in str(privguard.gate(folder, defense="none", max_tpr="50%"))


@pytest.mark.parametrize("damage", [lambda line: line[:40], lambda line: b"", lambda line: b"\xff\n[]\n" + line])
def test_a_damaged_history_is_kept_and_said_every_time(damage, attempt):
    attempt(tpr=0.4)
    file = Path("audit", HISTORY)
    damaged = damage(file.read_bytes())
    file.write_bytes(damaged)
    for seed in (1, 2):
        verdict = attempt(seed=seed)
        assert f"{HISTORY} is damaged" in str(verdict)
    assert file.read_bytes().startswith(damaged)
    assert verdict.record.earlier_attempts[-1].seed == 1


def test_no_attempt_is_written_through_a_link(attempt):
    Path("audit").mkdir()
    Path("mine").write_text("mine")
    Path("audit", HISTORY).symlink_to(Path("mine").resolve())
    with pytest.raises(privguard.InputError, match="is a link"):
        attempt()
    assert Path("mine").read_text() == "mine" and not Path("audit/verdict.json").exists()
