"""Predicting one class for each record. Scores are logits [record, class], and labels are class indices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch.nn import functional

from privguard.data import Dataset
from privguard.stats.roc import Roc
from privguard.tasks.base import ScoreKind, Strata
from privguard.tasks.class_order import in_model_order
from privguard.tasks.cross_entropy import CrossEntropy
from privguard.tasks.logits import log_odds, log_odds_gradient, log_probabilities, softmax, unlifted
from privguard.tasks.metrics import FOR_CLASSES, FOR_TWO_CLASSES, Replicator
from privguard.tasks.mixins import Boostable, Differentiable, Loss, LossOptions, Served

_LEAST_SPREAD = 1e-3  # of a probability; scores that vary less than this are of no use as a risk
_CLEARLY = 3.3  # standard errors
_IMBALANCED = 0.7  # with a class over this share, accuracy says little
_YES = {"1", "true", "yes"}


@dataclass(frozen=True)
class Classification(Differentiable, Served, Boostable):
    name = "classification"
    ranking_metric = "roc_auc"
    has_likelihood = True

    classes: tuple[str, ...]

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def aligned(self, dataset: Dataset, member: np.ndarray, names: Sequence[Any], given: Sequence[str]) -> Dataset:
        return in_model_order(dataset, member, names, given)

    def scores(self, outputs: np.ndarray, kind: ScoreKind, columns: np.ndarray | None = None) -> np.ndarray:
        """One output stands for the second of two classes. A class that the model never saw gets the least."""
        outputs = outputs.reshape(len(outputs), -1)
        if outputs.shape[1] == 1 and (columns is None or len(columns) == 2):
            first = 1 - outputs if kind == "probabilities" else np.zeros_like(outputs)
            outputs = np.column_stack([first, outputs])
        if kind == "logits" and np.isneginf(outputs).any():  # the log of a zero
            return self.scores(softmax(outputs), "probabilities", columns)
        if columns is not None:
            least = 0 if kind == "probabilities" else outputs.min(axis=1, keepdims=True) - 1
            every = np.empty((len(outputs), self.outputs), outputs.dtype)
            every[:] = least
            every[:, columns] = outputs
            outputs = every
        if kind == "logits" or not np.isfinite(outputs).all():
            return outputs
        return log_probabilities(outputs)

    def network_scores(self, outputs: torch.Tensor, kind: ScoreKind) -> torch.Tensor:
        outputs = outputs.reshape(len(outputs), -1)
        precision = torch.finfo(outputs.dtype)
        if outputs.shape[1] > 1:
            return outputs if kind == "logits" else outputs.clamp_min(precision.tiny).log()
        if kind == "logits":
            return torch.cat([torch.zeros_like(outputs), outputs], dim=1)
        floor = precision.eps / 4  # just under the smallest 1 - p that is not zero
        return (torch.cat([1 - outputs, outputs], dim=1).clamp_min(0) + floor).log()

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores.argmax(axis=-1)

    def comparable(self, scores: np.ndarray) -> np.ndarray:
        return scores - scores.mean(axis=1, keepdims=True)

    def from_answers(self, answers: np.ndarray) -> np.ndarray:
        return log_probabilities(answers)

    def answers(self, scores: np.ndarray, kind: ScoreKind = "logits") -> np.ndarray:
        return unlifted(scores) if kind == "probabilities" else softmax(scores)

    def decide_from(self, answers: np.ndarray) -> np.ndarray:
        return answers.argmax(axis=-1)

    def loss(self, options: LossOptions, device: torch.device) -> Loss:
        return CrossEntropy(self.outputs, options, device)

    def mean_loss(self, scores: torch.Tensor, labels: torch.Tensor) -> float:
        return functional.cross_entropy(scores, labels).item()

    @property
    def class_count(self) -> int:
        return len(self.classes)

    @property
    def free_scores(self) -> int:
        return 1 if self.outputs == 2 else self.outputs

    def from_margins(self, margins: np.ndarray) -> np.ndarray:
        return np.hstack([np.zeros_like(margins), margins]) if self.outputs == 2 else margins

    def newton_terms(self, scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.outputs == 2:
            chance = expit(scores[:, 1:] - scores[:, :1])
            return labels[:, None] - chance, chance * (1 - chance)
        chances = softmax(scores)
        pulls = (labels[:, None] == np.arange(self.outputs)) - chances
        # Every class moves at once, so each takes less than its own step (Friedman 2001).
        return pulls / np.sqrt(2), chances * (1 - chances) * self.outputs / (self.outputs - 1) / np.sqrt(2)

    def longest_pull(self, scores: np.ndarray) -> np.ndarray:
        if self.outputs == 2:
            return expit(np.abs(scores[:, 1] - scores[:, 0]))
        return np.linalg.norm(self.newton_terms(scores, scores.argmin(axis=1))[0], axis=1)

    def signal(self, scores: np.ndarray, labels: np.ndarray, directions: np.ndarray | None = None) -> np.ndarray:
        return log_odds(scores, labels)

    def signal_gradient(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return log_odds_gradient(scores, labels)

    def mislabelled(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (labels + rng.integers(1, self.outputs, len(labels))) % self.outputs

    def strata(self, labels: np.ndarray) -> Strata:
        return Strata("class", labels, self.classes)

    @property
    def metrics(self) -> Mapping[str, Replicator]:
        return FOR_CLASSES | FOR_TWO_CLASSES if self.outputs == 2 else FOR_CLASSES

    def usual_metric(self, labels: np.ndarray) -> str:
        return "roc_auc" if majority_share(labels) > _IMBALANCED else "accuracy"

    def positive(self, labels: np.ndarray) -> int | None:
        """The one that is called 1, true or yes, or else the rarer."""
        if self.outputs != 2:
            return None
        is_yes = [name.lower() in _YES for name in self.classes]
        return is_yes.index(True) if sum(is_yes) == 1 else int(labels.mean() <= 0.5)

    def guesses(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rates = np.bincount(labels, minlength=self.outputs) / len(labels)
        return np.broadcast_to(rates, (len(labels), self.outputs)), np.full(len(labels), rates.argmax())

    def fault(self, scores: np.ndarray, decisions: np.ndarray, labels: np.ndarray) -> str | None:
        """A risk score for a rare event may never cross its threshold, and still rank the records well."""
        if np.ptp(decisions) or _ranks_records(scores, labels == decisions[0], decisions[0]):
            return None
        return "predicted one class for every record, with scores that do not rank them"


def majority_share(labels: np.ndarray) -> float:
    return float(np.bincount(labels).max() / len(labels))


def _ranks_records(scores: np.ndarray, is_chosen: np.ndarray, chosen: int) -> bool:
    """Whether the score of the `chosen` class is clearly higher for its own records than for the others."""
    inside, outside = int(is_chosen.sum()), int((~is_chosen).sum())
    risk = 1 - softmax(scores)[:, chosen]
    if not (inside and outside) or np.ptp(risk) < _LEAST_SPREAD:
        return False
    chance_error = np.sqrt((inside + outside + 1) / (12 * inside * outside))  # Mann and Whitney
    return bool(Roc.of(-risk, is_chosen).auc > 0.5 + _CLEARLY * chance_error)
