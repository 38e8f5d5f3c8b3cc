from typing import Annotated

import pytest
import typer

from privguard.cli.app import app
from privguard.cli.flags import given, with_flags
from privguard.settings.audit import AuditSettings
from privguard.settings.compare import CompareSettings
from privguard.settings.flag import Flag, Panel
from privguard.settings.policy import Policy
from privguard.settings.train import TrainSettings
from privguard.settings.updates import UpdatesSettings

SETTINGS = {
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
    left_out = {"progress", *(name for name, flag in settings.reworded.items() if flag is None)}
    assert {defaults[name] for name in settings.model_fields.keys() - left_out} == {None}
    flags = [note for field in settings.model_fields.values() for note in field.metadata if isinstance(note, Flag)]
    assert {flag.before for flag in flags} - {None, "defense"} <= defaults.keys()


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
