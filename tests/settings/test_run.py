import shlex

import pytest
import typer

from privguard.cli.app import app
from privguard.settings.audit import AuditSettings
from privguard.settings.compare import CompareSettings
from privguard.settings.release import ReleaseSettings
from privguard.settings.updates import UpdatesSettings


@pytest.mark.parametrize(
    ("name", "kind", "argument", "options"),
    [
        ("compare", CompareSettings, "data", {"data": "my data/a.csv", "max_tpr": "100%", "fpr": ["2%", "5%"]}),
        ("compare", CompareSettings, "data", {"label": "/price/kg", "drop": ["../a"], "augment": True, "seed": 0}),
        (
            "compare",
            CompareSettings,
            "data",
            {"label": ["flu", "a cold"], "secret": "job", "max_gain": ["10%", "sex=100%"]},
        ),
        ("release", ReleaseSettings, "data", {"time": "2m", "holdout": "30%", "min_utility": -0.5}),
        ("audit", AuditSettings, "target", {"target": "m.pt", "classes": ["a", "b"], "model": "src/net.py:make"}),
        ("updates", UpdatesSettings, "data", {"update_size": [1, 5], "base": "torch.nn:Identity", "update_lr": 0.5}),
    ],
)
def test_the_recorded_command_gives_the_same_settings(name, kind, argument, options):
    settings = kind.gather(None, options)
    words = shlex.split(settings.command(name, argument))
    parsed = typer.main.get_command(app).commands[name].make_context(name, words[2:]).params
    assert (
        kind.gather(None, {option: value for option, value in parsed.items() if value not in (None, (), [])})
        == settings
    )


def test_records_given_as_a_list_are_not_recorded():
    settings = CompareSettings.gather(None, {"data": [[918273645, 1], [2, 3]]})
    assert settings.recorded()["data"] == "<list>"
    assert settings.command("compare", "data") is None
