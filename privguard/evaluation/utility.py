"""How useful models are on records that they did not train on, overall and within groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer_names

from privguard.errors import blame, unknown
from privguard.evaluation.ground_truth import SMALLEST_PUBLIC_SUBGROUP
from privguard.evaluation.serving import Service
from privguard.report.metrics import CALIBRATION_ERROR, check_rises
from privguard.report.schema import GroupUtility
from privguard.stats.estimate import Estimate
from privguard.stats.jackknife import Jackknife, jackknife_estimate, variance
from privguard.stats.proportions import difference, proportion, share_estimate
from privguard.tasks import Task
from privguard.tasks.base import Strata
from privguard.tasks.metrics import SHARES, Outcomes, by_scorer, defined_mean, score

_MOST_GROUPS = 30  # of one column, the largest


@dataclass(frozen=True, eq=False)
class Scoring:
    """What a run measures utility by."""

    task: Task
    metric: str  # the headline
    positive: int | None
    by: Sequence[Strata] = ()

    @classmethod
    def choose(cls, task: Task, labels: np.ndarray, metric: str | None = None, by: Sequence[Strata] = ()) -> "Scoring":
        scoring = cls(task, metric or task.usual_metric(labels), task.positive(labels), by)
        check_rises(metric)
        if metric and metric not in task.metrics:
            if metric not in get_scorer_names():
                raise unknown("metric", metric, dict.fromkeys([*task.metrics, *get_scorer_names()]))
            with blame(f"--metric {metric} does not suit this {task.name}"):
                score(metric, scoring._guessed(labels), np.ones(len(labels), bool))
        return scoring

    def take(self, rows: np.ndarray) -> "Scoring":
        """For the records with those indices."""
        return replace(self, by=[replace(strata, codes=strata.codes[rows]) for strata in self.by])

    def outcomes(self, labels: np.ndarray, answers: np.ndarray, decisions: np.ndarray, units: np.ndarray) -> Outcomes:
        outcomes = Outcomes(labels, answers, decisions, Jackknife.of(units))
        return outcomes.flipped() if self.positive == 0 else outcomes

    def _guessed(self, labels: np.ndarray) -> Outcomes:
        return self.outcomes(labels, *self.task.guesses(labels), np.arange(len(labels)))

    def headline(self, outcomes: Outcomes) -> float:
        if self.metric in self.task.metrics:
            return float(self.task.metrics[self.metric](outcomes)[0])
        return float(score(self.metric, outcomes, np.ones(len(outcomes.labels), bool)))

    def guessing(self, labels: np.ndarray) -> float:
        """The headline metric of a model that ignores its inputs."""
        return self.headline(self._guessed(labels))

    def recorded(self, labels: np.ndarray) -> dict[str, Any]:
        """The fields of a report."""
        guessing = self.guessing(labels)
        return {
            "task": self.task.name,
            "metric": self.metric,
            "guessing": guessing if np.isfinite(guessing) else None,
            "positive_class": None if self.positive is None else self.task.strata(labels).names[self.positive],
        }

    def measure(
        self,
        services: Sequence[Service],
        labels: np.ndarray,
        trained: np.ndarray,
        unseen: np.ndarray,
        units: np.ndarray,
    ) -> dict[str, Any]:
        """The fields of a point: each metric's mean over the models. `trained` and `unseen` are [model, record]."""
        ever_unseen = np.logical_or.reduce(unseen)
        groups = list(self.groups(ever_unseen, units))
        masks = [np.ones(len(labels), bool), *(rows for _, _, rows in groups)]
        replicated: list[list[dict[str, np.ndarray]]] = [[] for _ in masks]
        right = []
        for service, held_out in zip(services, unseen, strict=True):
            answers, decisions = service.served()
            right.append(self.task.right(decisions, labels))
            outcomes = self.outcomes(labels, answers, decisions, units)
            for by_model, rows in zip(replicated, masks, strict=True):
                if (rows & held_out).any():
                    by_model.append(self._replicate(outcomes.take(rows & held_out)))
        overall, *within = (
            _estimates(by_model, unseen & rows, labels, units) for by_model, rows in zip(replicated, masks, strict=True)
        )
        fields: dict[str, Any] = {"utility": overall}
        fields["by_group"] = [
            GroupUtility(column=column, name=name, records=int((rows & ever_unseen).sum()), utility=utility)
            for (column, name, rows), utility in zip(groups, within, strict=True)
        ]
        if "accuracy" in overall:
            hits = np.stack(right)
            fields["accuracy"] = fields["utility"]["accuracy"] = proportion(hits, unseen, units)
            fields["train_accuracy"] = proportion(hits, trained, units)
            fields["gap"] = difference(hits, trained, unseen, units)
        return fields

    def replicated(self, outcomes: Outcomes) -> np.ndarray:
        """The headline metric, for the jackknife."""
        return self.task.metrics.get(self.metric, by_scorer(self.metric))(outcomes)

    def groups(self, held_out: np.ndarray, units: np.ndarray) -> Iterator[tuple[str, str, np.ndarray]]:
        for strata in self.by:
            sizes = np.bincount(strata.codes[held_out], minlength=len(strata.names))
            for code in np.sort(np.argsort(-sizes, kind="stable")[:_MOST_GROUPS]):
                rows = strata.codes == code
                if len(np.unique(units[rows & held_out])) >= SMALLEST_PUBLIC_SUBGROUP:
                    yield strata.title, strata.names[code], rows

    def _replicate(self, outcomes: Outcomes) -> dict[str, np.ndarray]:
        metrics = {self.metric: by_scorer(self.metric)} | dict(self.task.metrics)
        return {name: replicate(outcomes) for name, replicate in metrics.items()}


def _estimates(
    by_model: Sequence[dict[str, np.ndarray]], counted: np.ndarray, labels: np.ndarray, units: np.ndarray
) -> dict[str, Estimate]:
    """A metric that these records cannot show, as with no positive among them, is left out."""
    estimates = {}
    for name in by_model[0] if by_model else ():
        replicated = defined_mean(np.stack([each[name] for each in by_model]), axis=0)
        estimate = jackknife_estimate(replicated)
        if estimate and name == CALIBRATION_ERROR:
            estimate = Estimate.around(*np.sqrt(np.maximum([estimate.value, estimate.low, estimate.high], 0)))
        elif estimate and name in SHARES:
            sampled = _units_behind(name, np.logical_or.reduce(counted), labels, units)
            estimate = share_estimate(np.clip(estimate.value, 0, 1), variance(replicated), int(counted.sum()), sampled)
        if estimate:
            estimates[name] = estimate
    return estimates


def _units_behind(name: str, counted: np.ndarray, labels: np.ndarray, units: np.ndarray) -> int:
    """A perfect score says only as much as the records behind it can. Of two classes, the rarer sets that."""
    _, first = np.unique(units[counted], return_index=True)
    sizes = np.unique(labels[counted][first], return_counts=True)[1]
    return min(int(sizes.min()), len(first)) if len(sizes) == 2 and name != "accuracy" else len(first)
