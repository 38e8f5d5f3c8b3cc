import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from privguard.api import gate as api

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
