import json
from pathlib import Path

import pytest
import typer

from privguard.cli.app import app

COMMANDS = typer.main.get_command(app).commands
REPORT = Path(__file__).parents[1] / "format-2/compare.json"
ARGUMENTS = {"gate": ["report"], "plot": ["report"], "strip": ["model.skops"]}


@pytest.mark.parametrize("name", [name for name in COMMANDS if name not in ("list", "init", "schema")])
def test_no_option_drops_one_of_two_values(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = [option for option in COMMANDS[name].params if option.opts[0].startswith("--") and not option.is_flag]
    assert options
    for option in options:
        flag = option.opts[0]
        needed = ["--out", "1"] if name == "strip" else []
        words = [*ARGUMENTS.get(name, []), *needed, flag, "1", f"{flag}=2"]
        if option.multiple:
            assert list(COMMANDS[name].make_context(name, words).params[option.name]) == ["1", "2"]
        else:
            with pytest.raises(Exception, match=f"^{flag} takes one value"):
                COMMANDS[name].make_context(name, words)


def test_a_second_limit_cannot_loosen_the_first_or_leave_a_pass_standing(run):
    gate = ["gate", REPORT, "--defense", "dp-sgd:epsilon=1", "--json", "verdict.json"]
    assert run(*gate, "--min-accuracy", "1%", "--min-accuracy", "1%")[0] == 0
    code, printed = run(*gate, "--min-accuracy", "99%", "--min-accuracy", "1%")
    assert code == 2 and "--min-accuracy takes one value" in printed
    assert json.loads(Path("verdict.json").read_text())["outcome"] == "undecided"
