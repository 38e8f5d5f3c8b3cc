"""What a release's winner changed and cost against the original recipe, and what a guarantee would cost.

The original may have trained on every record, so each recipe is trained again on one part and judged on the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from privguard.bundle.bundle import Bundle
from privguard.data import Dataset, match_names, units
from privguard.defenses import Stack
from privguard.defenses.hyperparameter import Hyperparameter
from privguard.errors import InputError
from privguard.evaluation.cost import Cost
from privguard.evaluation.serving import Service
from privguard.evaluation.subgroups import by_columns
from privguard.evaluation.utility import Scoring
from privguard.experiment.workload import ask
from privguard.models import Learner
from privguard.models.learners.estimators import EstimatorLearner
from privguard.queries import Plain
from privguard.releasing.next_commands import Offer
from privguard.releasing.search.candidates import Candidate
from privguard.report.metrics import Metric
from privguard.settings.release import ReleaseSettings
from privguard.stats.estimate import Estimate
from privguard.tasks import task_of
from privguard.tasks.metrics import Outcomes
from privguard.training.job import Corpus, choose_device

Train = Callable[[Candidate, Dataset, dict[str, Any]], Bundle]


@dataclass(frozen=True)
class ProvedRoute:
    """Without a `cost`, the `obstacle` says what must be done before the command works."""

    defense: str
    command: str | None
    cost: Cost | None = None
    obstacle: str | None = None


@dataclass(frozen=True)
class Comparison:
    metric: str
    records: int  # held out
    changes: list[str]
    cost: Cost | None  # None if the original recipe gives no model of any use
    proved: ProvedRoute | None
    accuracy: Cost | None = None  # beside another metric, which may not show that decisions have moved

    def __str__(self) -> str:
        lines = [f"What changed: {'; '.join(self.changes) or 'nothing'}."]
        if self.cost:
            lines.append(f"Against the original recipe, on {self.records:,} held-out records: {self._words(self.cost)}")
            groups = self.cost.by_group.items()
            lines += [f"  Where {column} is {name}, it loses {self._loss(loss)}." for (column, name), loss in groups]
        if self.accuracy:
            lines.append(f"  {replace(self, metric='accuracy')._words(self.accuracy)}")
        if proved := self.proved:
            found = self._words(proved.cost) if proved.cost else proved.obstacle
            lines.append(f"With a guarantee instead, by {proved.defense}: {found}")
            lines += [f"  {proved.command}"] if proved.command else []
        return "\n".join(lines)

    def _words(self, cost: Cost) -> str:
        metric = Metric(self.metric)
        change = f"{metric.title} goes from {metric.value(cost.before)} to {metric.value(cost.after)}"
        return f"{change}, a loss of {self._loss(cost.loss)}." if cost.loss else f"{change}."

    def _loss(self, loss: Estimate) -> str:
        scale, digits, unit = (100, 2, " points") if Metric(self.metric).in_percent else (1, 4, "")
        value, low, high = (f"{scale * one:z.{digits}f}" for one in (loss.value, loss.low, loss.high))
        return f"{value}{unit} ({low} to {high})"


def changes(candidate: Candidate, original: Learner) -> list[str]:
    own: dict[str, Any] = original.sample.get_params() if isinstance(original, EstimatorLearner) else {}
    own = {} if candidate.model else {name.split("__")[-1]: value for name, value in own.items()}
    found = [f"the model is {candidate.model}"] if candidate.model else []
    for defense in candidate.stack:
        if not isinstance(defense, Hyperparameter):
            found.append(f"{defense} was added")
            continue
        for name, value in defense.parameters().items():
            if own.get(name) != value:
                found.append(f"{name} {'' if own.get(name) is None else f'from {own[name]} '}to {value}")
    return found


class Split:
    """`train` fits a candidate on all the records that it is given, as far as its defense allows."""

    def __init__(self, dataset: Dataset, held_out: np.ndarray, settings: ReleaseSettings, train: Train) -> None:
        self._members, self.held_out = (dataset.take(np.flatnonzero(rows)) for rows in (~held_out, held_out))
        self._train = train
        self._device = choose_device(settings.device)
        self._units = units(self.held_out)
        scoring = Scoring.choose(task_of(dataset), dataset.labels, settings.metric, by_columns(dataset, settings.by))
        self.scoring = scoring.take(np.flatnonzero(held_out))

    def outcomes(self, candidate: Candidate, **options: Any) -> Outcomes:
        return self.served(self._train(candidate, self._members, options))

    def served(self, bundle: Bundle) -> Outcomes:
        """With the classes in the records' order, which a private model's need not be."""
        records = self.held_out
        model = bundle.adopted(records, np.zeros(len(records), bool))
        task = bundle.predictor.task
        corpus = Corpus(model.inputs, model.dataset.labels, task, np.zeros(0, int), self._device)
        replies = ask(bundle.predictor, [Plain()], corpus, len(self._members))
        answers, decisions = Service(replies, task, bundle.stack, bundle.states, seed=0).served()
        if task.class_count:
            places = np.array(match_names(bundle.manifest.classes, records.classes))
            ordered = np.zeros((len(records), len(records.classes)))
            ordered[:, places] = answers
            answers, decisions = ordered, places[decisions]
        return self.scoring.outcomes(records.labels, answers, decisions, self._units)

    def cost(self, before: Outcomes, after: Outcomes, **changes: Any) -> Cost:
        return Cost.of(replace(self.scoring, **changes), before, after, self._units)


def compare_with_original(split: Split, winner: Outcomes, changed: list[str], proved: Offer | None) -> Comparison:
    comparison = Comparison(split.scoring.metric, len(split.held_out), changed, None, None)
    try:
        original = split.outcomes(Candidate(None, Stack()))
    except InputError:
        return comparison
    comparison = replace(comparison, cost=split.cost(original, winner))
    if split.scoring.metric != "accuracy" and "accuracy" in split.scoring.task.metrics:
        comparison = replace(comparison, accuracy=split.cost(original, winner, metric="accuracy", by=()))
    if proved is None:
        return comparison
    route = ProvedRoute(str(proved.candidate), proved.command)
    try:
        route = replace(route, cost=split.cost(original, split.outcomes(proved.candidate, **proved.options)))
    except InputError as error:
        route = replace(route, obstacle=str(error))
    return replace(comparison, proved=route)
