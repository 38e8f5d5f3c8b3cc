import subprocess
import sys

import pytest
import typer

from privguard.cli.app import app

COMMANDS = list(typer.main.get_command(app).commands)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_help_has_an_example(command, run):
    code, printed = run(command, "--help")
    assert code == 0
    assert f"Example: privguard {command}" in printed


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], "numpy"),
        (["updates", "--help"], "numpy"),
        (["gate", "{}", "--max-auc", "0.9", "--defense", "dp-sgd:epsilon=8"], "numpy"),
        (["plot", "{}", "--out", "p"], "torch"),
    ],
)
def test_quick_commands_leave_heavy_libraries_alone(arguments, unwanted, digits_folder, tmp_path):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "privguard",
        *(word.format(digits_folder) for word in arguments),
    ]
    imported = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True).stderr.split()
    assert "typer" in imported and unwanted not in imported


def test_list_names_every_part(run):
    code, printed = run("list")
    assert code == 0
    assert all(
        word in printed
        for word in ("cifar100", "resnet", "rmia-offline", "gamma=2", "bm-gan", "memguard", "noise_multiplier")
    )
