"""The shape of a task.

A model's *scores* [record, output] are its answers on the task's own scale, such as logits. Its *decisions*
[record] are what it predicts. Everything else in privguard asks the task what these mean.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
import torch

from privguard.data import Dataset
from privguard.tasks.metrics import Replicator

ScoreKind = Literal["logits", "probabilities"]
"""What a model's outputs are. Margins, which have no upper or lower bound, count as logits."""


class LossOptions(Protocol):
    """The part of a recipe that shapes the loss."""

    @property
    def label_smoothing(self) -> float: ...
    @property
    def label_entropy(self) -> float | None: ...
    @property
    def entropy_bonus(self) -> float: ...
    @property
    def target_loss(self) -> float | None: ...


class Loss(ABC):
    """What a network is trained to lower."""

    @abstractmethod
    def gradient(
        self, scores: torch.Tensor, labels: torch.Tensor, weight: torch.Tensor | float, epoch: int
    ) -> torch.Tensor:
        """Each record's gradient of its own loss with respect to its `scores` [..., record, output].

        `weight` [..., record, 1] averages over the batch. A loss that reads it couples the records, and so
        cannot be used with DP-SGD.
        """


@dataclass(frozen=True)
class Strata:
    """The records divided by their labels."""

    title: str
    codes: np.ndarray  # [record], indices into `names`
    names: Sequence[str]


class Task(ABC):
    name: ClassVar[str]
    ranking_metric: ClassVar[str]  # the one that depends least on how common each label is

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many scores a record gets."""

    # From a model's outputs to scores

    @abstractmethod
    def aligned(self, dataset: Dataset, member: np.ndarray, names: Sequence[Any], given: Sequence[str]) -> Dataset:
        """The dataset in the terms of a trained model that calls its outputs `names`. The user may list `given`."""

    @abstractmethod
    def scores(self, outputs: np.ndarray, kind: ScoreKind, columns: np.ndarray | None = None) -> np.ndarray:
        """`columns` says which score each output is, for a model that lacks some."""

    @abstractmethod
    def network_scores(self, outputs: torch.Tensor, kind: ScoreKind) -> torch.Tensor:
        """What the loss takes. It is differentiable."""

    def from_network(self, scores: np.ndarray) -> np.ndarray:
        """From `network_scores` to the task's own scale."""
        return scores

    @abstractmethod
    def decide(self, scores: np.ndarray) -> np.ndarray:
        """The decisions [..., record] of a model that has no rule of its own."""

    # Serving

    @abstractmethod
    def answers(self, scores: np.ndarray) -> np.ndarray:
        """What a service with no output defense returns."""

    @abstractmethod
    def from_answers(self, answers: np.ndarray) -> np.ndarray:
        """Finite scores for what a service returned."""

    def exact_answers(self, scores: np.ndarray, kind: ScoreKind) -> np.ndarray:
        """As `answers`, without any change that `scores` made to outputs of that `kind` to keep them finite."""
        return self.answers(scores)

    @abstractmethod
    def decide_from(self, answers: np.ndarray) -> np.ndarray:
        """The decisions that a service's users take."""

    # Training

    @abstractmethod
    def loss(self, options: LossOptions, device: torch.device) -> Loss: ...

    @abstractmethod
    def mean_loss(self, scores: torch.Tensor, labels: torch.Tensor) -> float:
        """The plain loss, which early stopping watches."""

    @property
    def class_count(self) -> int:
        return 0

    @property
    def free_scores(self) -> int:
        """How many numbers it takes to move a record's scores."""
        return self.outputs

    @abstractmethod
    def from_margins(self, margins: np.ndarray) -> np.ndarray:
        """Scores, from [record, free score] on a scale in which 0 knows nothing and 1 is a large step."""

    @abstractmethod
    def newton_terms(self, scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each record's pull on the margins, of length 1 at most, and its curvature, of about a quarter at most.

        The ratio of their sums is a step of Newton's method.
        """

    # Attacking

    def directions(self, each: Sequence[np.ndarray], labels: np.ndarray) -> np.ndarray | None:
        """From several models' scores: +1 or -1 [record], the way that training on it would move a score.

        None where the label alone says so.
        """
        return None

    @abstractmethod
    def signal(self, scores: np.ndarray, labels: np.ndarray, directions: np.ndarray | None = None) -> np.ndarray:
        """phi [record]: how well the scores fit the label, on a scale that does not saturate."""

    @abstractmethod
    def signal_gradient(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Of `signal`, with respect to the scores [record, output]."""

    @abstractmethod
    def mislabelled(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each label, a wrong one that a model can only learn by heart."""

    @abstractmethod
    def strata(self, labels: np.ndarray) -> Strata: ...

    # Judging

    @abstractmethod
    def right(self, decisions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Whether each decision [..., record] counts as right."""

    @property
    @abstractmethod
    def metrics(self) -> Mapping[str, Replicator]:
        """Those that suit it, by name."""

    @abstractmethod
    def usual_metric(self, labels: np.ndarray) -> str: ...

    def positive(self, labels: np.ndarray) -> int | None:
        """Of two classes, the one that a model is there to find."""
        return None

    @abstractmethod
    def guesses(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The answers and the decisions of a model that ignores its inputs."""

    @abstractmethod
    def uselessness(self, scores: np.ndarray, decisions: np.ndarray, labels: np.ndarray) -> str | None:
        """What a model with these finite scores did that makes it of no use, to follow "the model"."""
