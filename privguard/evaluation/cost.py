"""How much utility one model loses against another, on the same held-out records."""

from dataclasses import dataclass

import numpy as np

from privguard.evaluation.utility import Scoring
from privguard.stats.estimate import Estimate
from privguard.stats.jackknife import jackknife_estimate
from privguard.tasks.metrics import Outcomes


@dataclass(frozen=True)
class Cost:
    """By the headline metric. The intervals are paired, and a loss below 0 is a gain."""

    before: float
    after: float
    loss: Estimate | None
    by_group: dict[tuple[str, str], Estimate]  # by column and value

    @classmethod
    def of(cls, scoring: Scoring, before: Outcomes, after: Outcomes, units: np.ndarray) -> "Cost":
        def replicated(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return scoring.replicated(before.take(rows)), scoring.replicated(after.take(rows))

        everyone = np.ones(len(units), bool)
        old, new = replicated(everyone)
        losses = {
            (column, name): jackknife_estimate(np.subtract(*replicated(rows)))
            for column, name, rows in scoring.groups(everyone, units)
        }
        by_group = {group: loss for group, loss in losses.items() if loss}
        return cls(float(old[0]), float(new[0]), jackknife_estimate(old - new), by_group)
