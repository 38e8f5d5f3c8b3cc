"""What a task may be able to do besides being attacked. `Task.require` refuses a task that lacks one."""

from abc import ABC, abstractmethod
from typing import ClassVar, Protocol

import numpy as np
import torch

from privguard.tasks.base import ScoreKind, Task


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
    @property
    def privacy(self) -> object | None: ...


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


class Differentiable(Task):
    """A network can be trained for it."""

    purpose: ClassVar[str] = "A torch model"

    @abstractmethod
    def network_scores(self, outputs: torch.Tensor, kind: ScoreKind) -> torch.Tensor:
        """What the loss takes."""

    def from_network(self, scores: np.ndarray) -> np.ndarray:
        """From `network_scores` to the task's own scale."""
        return scores

    @abstractmethod
    def loss(self, options: LossOptions, device: torch.device) -> Loss: ...

    @abstractmethod
    def mean_loss(self, scores: torch.Tensor, labels: torch.Tensor) -> float:
        """The plain loss, which early stopping watches."""

    @abstractmethod
    def signal_gradient(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The way in which training on a record pulls its scores [record, output], for the joint attack."""


class Served(Task):
    """Its answers can be put behind an output defense."""

    purpose: ClassVar[str] = "An output defense"

    @abstractmethod
    def from_answers(self, answers: np.ndarray) -> np.ndarray:
        """Finite scores for what a service returned."""

    def decide_from(self, answers: np.ndarray) -> np.ndarray:
        """The decisions that a service's users take."""
        return self.decide(self.from_answers(answers))


class Boostable(Task):
    """Its scores can be fitted by steps of Newton's method, as those of private trees are."""

    purpose: ClassVar[str] = "Boosting"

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

    def longest_pull(self, scores: np.ndarray) -> np.ndarray:
        """[record]: the most that the length of its pull could be, with any label."""
        return np.ones(len(scores))
