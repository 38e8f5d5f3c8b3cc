"""What an attacker sees: the answers of the target and of reference models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch

from privguard.data import Features, take_rows
from privguard.inspection.queries import SumsReply
from privguard.queries import Arrays, Query
from privguard.tasks import Task
from privguard.training.job import CPU


@dataclass(frozen=True, eq=False)
class Answers:
    """One model's answers. Nothing here says which records it trained on."""

    logits: np.ndarray  # the task's scores [record, output]
    labels: np.ndarray  # [record]
    task: Task
    augmented: np.ndarray | None = None  # scores [view, record, output] on mirrored and shifted copies
    distances: Mapping[Query, np.ndarray] = field(default_factory=dict)  # to the decision boundary, [record]
    records: Features | None = None  # the model's inputs, if an attack needs them
    file: Arrays | None = None  # what the model's file holds, if an attack needs it
    solved: SumsReply = field(default_factory=SumsReply)  # scores from its stored sums, if they were read
    split_points: np.ndarray | None = None  # scores from those that the attacker sees, if it has any
    directions: np.ndarray | None = None  # the task's, [record]

    @cached_property
    def phi(self) -> np.ndarray:
        """The membership signal [record]. For a classifier it is the log-odds of the true class."""
        return self.task.signal(self.logits, self.labels, self.directions)

    @cached_property
    def centred(self) -> np.ndarray:
        """The scores as models can be compared by them. A classifier's logits are less each record's mean."""
        return self.task.comparable(self.logits).astype(np.float32)

    @cached_property
    def parts(self) -> np.ndarray:
        """The signal [label, record] of each of a record's labels. With one label, it is phi."""
        parts = self.task.part_signals(self.logits, self.labels)
        return self.phi[None] if parts is None else parts

    @property
    def sides(self) -> np.ndarray:
        """A number [record], shared by records that training pulls the same way, such as those of one class."""
        return self.task.strata(self.labels).codes if self.directions is None else (self.directions > 0).astype(int)

    @cached_property
    def _views(self) -> list["Answers"]:
        views = () if self.augmented is None else self.augmented
        return [Answers(view, self.labels, self.task, directions=self.directions) for view in views]

    @property
    def queries(self) -> list["Answers"]:
        """The answers to each query, the unchanged records first."""
        return [self, *self._views]

    def take(self, rows: np.ndarray) -> "Answers":
        return replace(
            self,
            logits=self.logits[rows],
            labels=self.labels[rows],
            augmented=None if self.augmented is None else self.augmented[:, rows],
            distances={query: distance[rows] for query, distance in self.distances.items()},
            records=None if self.records is None else take_rows(self.records, rows),
            solved=self.solved.take(rows),
            split_points=None if self.split_points is None else self.split_points[rows],
            directions=None if self.directions is None else self.directions[rows],
        )


@dataclass(frozen=True, eq=False)
class References:
    """Models that the attacker trained, on the same records that the target is asked about."""

    models: Sequence[Answers]
    member: np.ndarray  # [model, record]
    pair: np.ndarray  # [model]; models of one pair split the records between them
    population: np.ndarray  # [record], true for records that stand for the population and are not scored
    device: torch.device = CPU  # for attacks that learn

    def __len__(self) -> int:
        return len(self.models)

    @cached_property
    def phi(self) -> np.ndarray:
        """[model, record]"""
        return np.stack([model.phi for model in self.models])

    @property
    def queries(self) -> list["References"]:
        """The references' answers to each query, in the order of `Answers.queries`."""
        by_query = list(zip(*(model.queries for model in self.models), strict=True))
        return [self, *(replace(self, models=models) for models in by_query[1:])]

    def of_pair(self, pair: int) -> list[Answers]:
        return [self.models[index] for index in np.flatnonzero(self.pair == pair).tolist()]

    def without_pair(self, pair: int) -> "References":
        """The references for a member of that pair. Its partner would give the answer away."""
        return self.only(self.pair != pair)

    def with_sums(self) -> "References":
        """Those whose stored sums were solved. That is costly, so it is done for only the first few."""
        return self.only([model.solved.refined is not None for model in self.models])

    def only(self, chosen: np.ndarray | list[bool]) -> "References":
        kept = np.flatnonzero(chosen).tolist()
        return replace(self, models=[self.models[i] for i in kept], member=self.member[kept], pair=self.pair[kept])

    def sample(self, most: int) -> "References":
        """At most `most` scored records and no population, for fitting an attack at a bounded cost."""
        records = np.flatnonzero(~self.population)
        if len(records) > most:
            records = np.sort(np.random.default_rng(0).choice(records, most, replace=False))
        return self.take(records)

    def take(self, records: np.ndarray) -> "References":
        models = [model.take(records) for model in self.models]
        return replace(self, models=models, member=self.member[:, records], population=self.population[records])
