"""What an audit gathers before it attacks."""

from dataclasses import dataclass

import pandas as pd

from privguard.defenses import Stack
from privguard.experiment.fleet import Fleet
from privguard.experiment.game import Game
from privguard.experiment.suite import Suite
from privguard.report.schema import Check


@dataclass(frozen=True, eq=False)
class Evidence:
    name: str
    game: Game
    fleet: Fleet
    stack: Stack
    suite: Suite
    checks: list[Check]  # those on the records, which need no answers
    by: list[pd.Series]  # the columns of --by
    person: pd.Series | None = None  # the column that names the person
    shares_weights: bool = False  # whether the references start from some of the target's weights
    has_file: bool = True  # saved predictions may come without their model
    beyond_queries: str | None = None  # what the model's files give away that no query shows
