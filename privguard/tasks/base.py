"""The shape of a task.

A model's *scores* [record, output] are its answers on the task's own scale, such as logits. Its *decisions* are what
it predicts, in the form of the labels. Everything else in privguard asks the task what these mean.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np

from privguard.data import Dataset
from privguard.errors import InputError
from privguard.tasks.metrics import Replicator

ScoreKind = Literal["logits", "probabilities"]
"""What a model's outputs are. Margins, which have no upper or lower bound, count as logits."""

Mixin = TypeVar("Mixin")


@dataclass(frozen=True)
class Strata:
    """The records divided by their labels."""

    title: str
    codes: np.ndarray  # [record], indices into `names`
    names: Sequence[str]


class Task(ABC):
    """Only the abstract methods must be written. Each further ability is one of the mixins in `mixins.py`."""

    name: ClassVar[str]
    ranking_metric: ClassVar[str]  # the one that depends least on how common each label is
    has_likelihood: ClassVar[bool] = False  # whether the signal is the log-odds that the model gives the label

    # Observing a model

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many scores a record gets."""

    @abstractmethod
    def scores(self, outputs: np.ndarray, kind: ScoreKind, columns: np.ndarray | None = None) -> np.ndarray:
        """This runs beside the model, and only its result is kept. `columns` says which score each output is."""

    @abstractmethod
    def decide(self, scores: np.ndarray) -> np.ndarray:
        """The decisions of a model that has no rule of its own."""

    @abstractmethod
    def signal(self, scores: np.ndarray, labels: np.ndarray, directions: np.ndarray | None = None) -> np.ndarray:
        """phi [record]: how well the scores fit the label, on a scale that does not saturate."""

    def part_signals(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
        """Where a record has several labels, the signal [label, record] of each."""
        return None

    def directions(self, each: Sequence[np.ndarray], labels: np.ndarray) -> np.ndarray | None:
        """From several models' scores: +1 or -1 [record], the way that training on it would move a score.

        None where the label alone says so.
        """
        return None

    def comparable(self, scores: np.ndarray) -> np.ndarray:
        """The scores on a scale of about 1, without what no answer shows."""
        return scores

    def aligned(self, dataset: Dataset, member: np.ndarray, names: Sequence[Any], given: Sequence[str]) -> Dataset:
        """The dataset in the terms of a trained model that calls its outputs `names`. The user may list `given`."""
        return dataset

    # Measuring utility

    @property
    @abstractmethod
    def metrics(self) -> Mapping[str, Replicator]:
        """Those that suit it, by name."""

    @abstractmethod
    def guesses(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The answers and the decisions of a model that ignores its inputs."""

    @abstractmethod
    def strata(self, labels: np.ndarray) -> Strata:
        """The groups for which leakage is reported separately."""

    def answers(self, scores: np.ndarray, kind: ScoreKind = "logits") -> np.ndarray:
        """What the model's users get. Given the outputs' `kind`, it undoes what `scores` did to keep them finite."""
        return scores

    def right(self, decisions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Whether each decision [..., record] counts as right."""
        return decisions == labels

    def usual_metric(self, labels: np.ndarray) -> str:
        return self.ranking_metric

    def positive(self, labels: np.ndarray) -> int | None:
        """Of two classes, the one that a model is there to find."""
        return None

    @property
    def class_count(self) -> int:
        """Of classes that exclude each other, if the scores are for such."""
        return 0

    def fault(self, scores: np.ndarray, decisions: np.ndarray, labels: np.ndarray) -> str | None:
        """What a model with these finite scores did that makes it of no use, to follow "the model"."""
        return None if np.ptp(scores, axis=0).any() else "gave every record the same answer"

    # Making canaries

    @abstractmethod
    def mislabelled(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each label, a wrong one that a model can only learn by heart."""

    def require(self, mixin: type[Mixin]) -> Mixin:
        """Itself, if it has that ability."""
        if not isinstance(self, mixin):
            raise InputError(f"{mixin.purpose} does not apply to the task {self.name}.")  # type: ignore[attr-defined]
        return self
