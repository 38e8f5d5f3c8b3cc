"""Predicting one number for each record. Scores [record, 1] and decisions are on the label's own scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from privguard.data import Dataset
from privguard.errors import InputError
from privguard.tasks.base import ScoreKind, Strata
from privguard.tasks.metrics import FOR_NUMBERS, Replicator
from privguard.tasks.mixins import Boostable, Differentiable, Loss, LossOptions, Served
from privguard.tasks.strata import ranges

_OUTLYING = 3  # deviations by which a canary's label is moved
_HUBER = 2.4  # deviations past which a residual pulls no harder, under DP
_NEAR = 0.5  # deviations within which a prediction counts as right


@dataclass(frozen=True)
class SquaredError(Loss):
    """As torch's MSELoss, on labels less `center` and over `scale`."""

    center: float
    scale: float

    def errors(self, scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return scores - ((labels[..., None] - self.center) / self.scale).to(scores.dtype)

    def gradient(
        self, scores: torch.Tensor, labels: torch.Tensor, weight: torch.Tensor | float, epoch: int
    ) -> torch.Tensor:
        return 2 * self.errors(scores, labels)


@dataclass(frozen=True)
class Regression(Differentiable, Served, Boostable):
    """Answers are in deviations from the center, so that an output defense's strength suits any label."""

    name = "regression"
    ranking_metric = "r2"
    center: float
    spread: float
    standardised: bool = False  # a network's outputs are in deviations too, as those of the built-in ones are

    @property
    def outputs(self) -> int:
        return 1

    @property
    def _error(self) -> SquaredError:
        return SquaredError(self.center, self.spread) if self.standardised else SquaredError(0, 1)

    def aligned(self, dataset: Dataset, member: np.ndarray, names: Sequence[Any], given: Sequence[str]) -> Dataset:
        if len(names) > 1 or given:
            raise InputError(
                "This is taken for regression, in which a model has one output and no classes. "
                "For a classifier, give --task classification."
            )
        return dataset

    def scores(self, outputs: np.ndarray, kind: ScoreKind, columns: np.ndarray | None = None) -> np.ndarray:
        return outputs.reshape(len(outputs), -1).astype(np.float64)

    def network_scores(self, outputs: torch.Tensor, kind: ScoreKind) -> torch.Tensor:
        return outputs.reshape(len(outputs), -1)

    def from_network(self, scores: np.ndarray) -> np.ndarray:
        return self._error.center + self._error.scale * scores.astype(np.float64)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores[..., 0]

    def comparable(self, scores: np.ndarray) -> np.ndarray:
        return self.answers(scores)

    def answers(self, scores: np.ndarray, kind: ScoreKind = "logits") -> np.ndarray:
        return (scores - self.center) / self.spread

    def from_answers(self, answers: np.ndarray) -> np.ndarray:
        return self.center + self.spread * answers

    def loss(self, options: LossOptions, device: torch.device) -> Loss:
        return self._error

    def mean_loss(self, scores: torch.Tensor, labels: torch.Tensor) -> float:
        return self._error.errors(scores, labels).square().mean().item()

    def from_margins(self, margins: np.ndarray) -> np.ndarray:
        return self.from_answers(margins)

    def newton_terms(self, scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residuals = ((labels[:, None] - scores) / self.spread).clip(-_HUBER, _HUBER)
        return residuals / 4, np.full_like(residuals, 1 / 4)

    def longest_pull(self, scores: np.ndarray) -> np.ndarray:
        return np.full(len(scores), _HUBER / 4)

    def directions(self, each: Sequence[np.ndarray], labels: np.ndarray) -> np.ndarray:
        return np.where(np.mean(each, axis=0)[:, 0] > labels, -1.0, 1.0)

    def signal(self, scores: np.ndarray, labels: np.ndarray, directions: np.ndarray | None = None) -> np.ndarray:
        """The signed residual, turned so that it rises with membership. Its size alone shows far less."""
        residuals = (scores[:, 0] - labels) / self.spread
        return -np.abs(residuals) if directions is None else directions * residuals

    def signal_gradient(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.sign(labels[:, None] - scores)

    def mislabelled(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return labels + _OUTLYING * self.spread * rng.choice([-1, 1], len(labels))

    def strata(self, labels: np.ndarray) -> Strata:
        return ranges("label", labels)

    def right(self, decisions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.abs(decisions - labels) < _NEAR * self.spread

    @property
    def metrics(self) -> Mapping[str, Replicator]:
        return FOR_NUMBERS

    def guesses(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros((len(labels), 1)), np.full(len(labels), labels.mean())

    def fault(self, scores: np.ndarray, decisions: np.ndarray, labels: np.ndarray) -> str | None:
        return None if np.ptp(decisions) > 1e-6 * self.spread else "predicted one value for every record"
