from pathlib import Path
from typing import Annotated

import pytest
import typer

from privguard.api import compare as api
from privguard.cli.app import app
from privguard.cli.flags import given, with_flags
from privguard.errors import InputError
from privguard.settings.audit import AuditSettings
from privguard.settings.compare import CompareSettings
from privguard.settings.flag import Flag, Panel
from privguard.settings.policy import Policy
from privguard.settings.release import ReleaseSettings
from privguard.settings.train import TrainSettings
from privguard.settings.updates import UpdatesSettings

SETTINGS = {
    "release": ReleaseSettings,
    "compare": CompareSettings,
    "train": TrainSettings,
    "audit": AuditSettings,
    "updates": UpdatesSettings,
    "gate": Policy,
}


@pytest.mark.parametrize("command", SETTINGS)
def test_every_setting_has_a_flag_that_is_unset_until_given(command):
    settings = SETTINGS[command]
    defaults = {option.name: option.default for option in typer.main.get_command(app).commands[command].params}
    left_out = {"progress", *(name for name, text in settings.reworded.items() if text is None)}
    assert {defaults[name] for name in settings.model_fields.keys() - left_out} == {None}
    assert settings.reworded.keys() <= settings.model_fields.keys()


def test_a_new_field_is_a_new_flag(capsys):
    class Settings(TrainSettings):
        rounds: Annotated[int, Flag(Panel.RUN, "N", "Rounds; {default} by default.")] = 7

    received = {}
    small = typer.Typer()

    @small.command()
    @with_flags(Settings)
    def command(**options):
        received.update(given(options))

    small(
        ["a.csv", "--rounds", "0", "--holdout", "5%", "--drop", "x", "--drop", "y", "--augment"], standalone_mode=False
    )
    assert received == {"data": "a.csv", "rounds": 0, "holdout": "5%", "drop": ["x", "y"], "augment": True}
    small(["--help"], standalone_mode=False)
    assert "Rounds; 7 by default." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("stored", "flags", "label", "recorded"),
    [
        ("", "", None, ""),
        ("", "--label flu", "flu", " --label flu"),
        ("", "--label flu --label flu", "flu", " --label flu"),
        ("", "--label flu --label cold", ["flu", "cold"], " --label flu --label cold"),
        ("", "--label 007", "007", " --label 007"),
        ("", "--label a,b", "a,b", " --label a,b"),
        ("label = 3", "", 3, " --label 3"),
        ("label = 'flu'", "", "flu", " --label flu"),
        ("label = ['flu']", "", "flu", " --label flu"),
        ("label = ['flu', 4]", "", ["flu", 4], " --label flu --label 4"),
        ("label = ['flu', 'cold']", "--label age", "age", " --label age"),
    ],
)
def test_labels_reach_the_run_and_its_recorded_command(stored, flags, label, recorded, run, monkeypatch):
    received = []

    def stop(settings, y):
        received.append(settings)
        raise InputError("This is as far as the test goes.")

    monkeypatch.setattr(api, "run_compare", stop)
    Path("config.toml").write_text(stored)
    run("compare", "--config", "config.toml", *flags.split())
    [settings] = received
    assert settings.reading()["label"] == settings.recorded()["label"] == label
    assert settings.command("compare", "data") == "privguard compare" + recorded
