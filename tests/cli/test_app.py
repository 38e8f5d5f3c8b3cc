import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import typer
from typer import rich_utils

from privguard.attacks.membership import ATTACKS
from privguard.attacks.updates import UPDATE_ATTACKS
from privguard.cli.app import app
from privguard.data import DATASETS
from privguard.defenses import DEFENSES
from privguard.models import built_in_models

COMMANDS = typer.main.get_command(app).commands
REPORT = Path(__file__).parents[1] / "format-2/compare.json"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_has_an_example_that_parses(name):
    example = re.search(rf"Example: privguard {name}([^&>\n]*)", COMMANDS[name].help)
    COMMANDS[name].make_context(name, shlex.split(example[1]))


@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize("words", [[], *([name] for name in COMMANDS)], ids=str)
def test_help_shows_no_python_and_cuts_nothing_short(words, width, run, monkeypatch):
    monkeypatch.setattr(rich_utils, "MAX_WIDTH", width)
    code, printed = run(*words, "--help")
    assert code == 0
    assert max(map(len, printed.splitlines())) == width
    assert not re.search(r"<\S+>|\[default|None|\[\[|…", printed)


@pytest.mark.parametrize("name", COMMANDS)
def test_no_option_has_a_panel_to_itself(name):
    panels = Counter(option.rich_help_panel for option in COMMANDS[name].params)
    assert [title for title, count in panels.items() if count == 1 and title not in (None, "Options")] == []


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], "numpy"),
        (["updates", "--help"], "numpy"),
        (["gate", REPORT, "--min-accuracy", "1%", "--defense", "none"], "numpy"),
        (["plot", REPORT, "--out", "p"], "torch"),
    ],
)
def test_quick_commands_leave_heavy_libraries_alone(arguments, unwanted, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "privguard", *arguments]
    imported = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True).stderr.split()
    assert "typer" in imported and unwanted not in imported


def test_list_names_every_part_with_its_parameters(run):
    code, printed = run("list")
    heads = {line.split()[0] for line in printed.splitlines() if line.strip()}
    assert code == 0
    assert {*DATASETS, *built_in_models(), *ATTACKS, *UPDATE_ATTACKS, *DEFENSES} <= heads
    assert "gamma=2" in printed and "noise_multiplier" in printed
