"""What an audit gathers before it attacks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from privguard.auditing.plan import Plan
from privguard.auditing.series import Together
from privguard.auditing.stored import Held
from privguard.defenses import Stack
from privguard.evaluation.observations import Observations
from privguard.evaluation.suite import Suite
from privguard.evaluation.utility import Scoring
from privguard.game.game import Game
from privguard.report.schema import Check, Origin


@dataclass(frozen=True, eq=False)
class Released:
    """What is known of the real model when its recipe is audited."""

    scores: tuple[np.ndarray, np.ndarray] | None  # LiRA's [record], on the stand-in and on it
    point: dict[str, Any]  # the fields of the point that are its own, and not the stand-in's


@dataclass(frozen=True, eq=False)
class Evidence:
    name: str
    game: Game
    observations: Observations
    stack: Stack
    suite: Suite
    scoring: Scoring
    checks: list[Check]  # those that need no attack
    by: list[pd.Series]  # the columns of --by
    person: pd.Series | None = None  # the column that names the person
    shares_weights: bool = False  # whether the references start from some of the target's weights
    has_file: bool = True  # saved predictions may come without their model
    searched: bool = False  # for stored records
    held: Held = Held()  # noqa: RUF009
    caveats: Sequence[str] = ()  # for whoever signs the verdict
    seconds: float = 0  # that each further reference would add to the training
    origin: Origin | None = None
    decode: Callable[[list[int]], str] | None = None  # a language model's tokens
    together: Together | None = None  # with the releases before it
    released: Released | None = None  # where the game's target is only a stand-in


Route = Callable[[Plan], Evidence]
"""Gathers the evidence of a plan, and keeps what a later one can use."""
