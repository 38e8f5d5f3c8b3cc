import errno
import json
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest

from privguard.verdict import check as api

REPORT = Path(__file__).parents[1] / "format-1/audit.json"
PASSING = ["gate", REPORT, "--max-epsilon", 9, "--queries-only"]
FILES = ["--json", "new/v.json", "--junit", "other/deeper/v.xml", "--markdown", "third/v.md"]


def written_passes():
    """What the JSON and the JUnit file each say."""
    suite = ElementTree.parse("other/deeper/v.xml").find("testsuite")
    return json.loads(Path("new/v.json").read_text())["outcome"] == "pass", suite.get("errors") == "0"


@pytest.fixture
def earlier_pass(run):
    assert run(*PASSING, *FILES)[0] == 0
    assert written_passes() == (True, True)


@pytest.mark.usefixtures("earlier_pass")
@pytest.mark.parametrize("error", [ZeroDivisionError, MemoryError, KeyboardInterrupt, SystemExit])
def test_a_crash_leaves_no_earlier_pass(error, run, monkeypatch):
    def crash(*_):
        assert written_passes() == (False, False)  # already, as a kill needs
        raise error

    monkeypatch.setattr(api, "judge", crash)
    code, printed = run(*PASSING, *FILES)
    assert code not in (0, 1, 3) and "AssertionError" not in printed
    assert written_passes() == (False, False)


@pytest.mark.usefixtures("earlier_pass")
@pytest.mark.parametrize("mistake", [["--max-trp", "1%"], ["--max-delta", "tiny"], ["--format", "yaml"], ["extra"]])
def test_a_mistyped_command_leaves_no_earlier_pass(mistake, run):
    assert run(*PASSING, *mistake, *FILES)[0] == 2
    assert written_passes() == (False, False)


@pytest.mark.usefixtures("earlier_pass")
def test_help_leaves_the_files_alone(run):
    assert run(*PASSING, *FILES, "--help")[0] == 0
    assert written_passes() == (True, True)


def test_a_report_given_to_json_by_mistake_is_kept(run):
    Path("report.json").write_bytes(REPORT.read_bytes())
    assert run("gate", "--json", "report.json", "--max-tpr", "10%")[0] == 2
    assert Path("report.json").read_bytes() == REPORT.read_bytes()


@pytest.fixture
def record(run):
    """The verdict.json of a pass, in the report's own folder."""
    Path("audit").mkdir()
    Path("audit/report.json").write_bytes(REPORT.read_bytes())
    assert run("gate", "audit", *PASSING[2:])[0] == 0
    return Path("audit/verdict.json")


def outcome(record):
    return json.loads(record.read_text())["outcome"]


@pytest.mark.parametrize("page", ["", "<!doctype html><ht", "my own notes"])
def test_a_failure_replaces_the_pass_whatever_became_of_the_page(page, record, run):
    Path("audit/verdict.html").write_text(page)
    assert run("gate", "audit", "--max-epsilon", 0.5)[0] == 1
    assert outcome(record) == "fail"
    now = Path("audit/verdict.html").read_text()
    assert now == page if page else "FAIL" in now


@pytest.mark.parametrize("named", ["audit", "audit/report.json", "audit/report.html"])
@pytest.mark.parametrize("mistake", [["--max-trp", "1%"], ["--max-tpr", "1%"]])
def test_a_gate_that_cannot_run_withdraws_the_record(named, mistake, record, run):
    Path("audit/report.json").unlink()
    assert run("gate", named, *mistake)[0] == 2
    assert outcome(record) == "undecided"


@pytest.mark.usefixtures("earlier_pass")
def test_a_pass_that_cannot_be_replaced_is_an_error(record, run, monkeypatch):
    unlink = Path.unlink

    def read_only(file, **options):
        if file.parent.name == "audit":
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        unlink(file, **options)

    monkeypatch.setattr(Path, "unlink", read_only)
    monkeypatch.setattr(os, "access", lambda folder, mode: (str(folder), mode) != ("audit", os.W_OK))
    code, printed = run("gate", "audit", "--max-epsilon", 0.5, *FILES)
    assert code == 2 and "holds an earlier verdict" in printed
    assert written_passes() == (False, False)
    assert run("gate", "audit", "--max-epsilon", 0.5, "--out", "elsewhere")[0] == 1


def test_a_full_disk_leaves_neither_the_pass_nor_half_a_file(record, run, monkeypatch):
    write = Path.write_bytes

    def fill(file, content):
        write(file, content[:40])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", fill)
    assert run("gate", "audit", "--max-epsilon", 0.5)[0] == 2
    assert {file.name for file in record.parent.iterdir()} == {"report.json", "verdict-history.jsonl"}


def test_a_link_to_a_verdict_stays_a_link(record, run):
    Path("link.json").symlink_to(record)
    assert run("gate", REPORT, "--max-epsilon", 0.5, "--json", "link.json")[0] == 1
    assert Path("link.json").is_symlink() and outcome(record) == "fail"
