"""The options of `release`."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer

from privguard.settings.flag import Flag, Panel
from privguard.settings.train import TrainSettings

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600}


def _seconds(given: float | str) -> float:
    """A number is in seconds, but a bare one on the command line could be meant as minutes."""
    if not isinstance(given, str):
        return given
    found = re.fullmatch(r"(\d+\.?\d*) *(s|m|min|h)", given.strip().lower())
    if found is None:
        raise ValueError(f"'{given}' is not a duration; write it as 90s, 5m or 2h")
    return float(found[1]) * _SECONDS[found[2]]


class ReleaseSettings(TrainSettings):
    default_out = "privguard-release"
    reworded = {
        "model": "As in train. By default, mlp and, on tables, trees.",
        "defense": "Choose among these alone; one, with --max-epsilon. Repeatable.",
        "holdout": "The share kept back for the audit; 20% to 50% by default.",
        "models": "The audit's reference models; 16, or 32 on small data.",
        "seed": "{default} by default. A private release's own randomness is never seeded.",
        "out": "Gets search/ and, on a pass, the rest; {settings.default_out} by default.",
    }

    time: Annotated[
        float,
        BeforeValidator(_seconds),
        Field(gt=0),
        PlainSerializer(lambda seconds: f"{seconds:g}s"),
        Flag(Panel.RUN, "DURATION", "Bounds the search, as in 90s or 5m; 10m by default.", first=True),
    ] = 600
