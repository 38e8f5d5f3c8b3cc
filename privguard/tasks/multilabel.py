"""Predicting several yes-or-no labels for each record. Scores are logits, and labels 0 or 1, both [record, label]."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.special import expit
from scipy.stats import rankdata
from torch.nn import functional

from privguard.data import Dataset, match_names
from privguard.data.names import listed, spelling
from privguard.errors import InputError
from privguard.stats.jackknife import ratio
from privguard.tasks.base import ScoreKind, Strata
from privguard.tasks.logits import log_probabilities, log_sigmoid
from privguard.tasks.metrics import Outcomes, Replicator, defined_mean
from privguard.tasks.mixins import Boostable, Differentiable, Loss, LossOptions

_CLEARLY = 5  # standard errors, by which another order of the labels must fit better
_LEAST_GAIN = 0.05  # of ROC AUC, for each label that it moves
_FEWEST_RECORDS = 10  # with a label; the AUC of a rarer one is so noisy that it would hide the order of the others
_STAYING = 1e-6  # breaks ties for the order that was given


@dataclass(frozen=True)
class BinaryCrossEntropy(Loss):
    scale: float

    def gradient(
        self, scores: torch.Tensor, labels: torch.Tensor, weight: torch.Tensor | float, epoch: int
    ) -> torch.Tensor:
        return (scores.sigmoid() - labels.to(scores.dtype)) * self.scale


@dataclass(frozen=True)
class Multilabel(Differentiable, Boostable):
    """It is not `Served`, since the output defenses are made for probabilities that add up to 1."""

    name = "multilabel"
    ranking_metric = "roc_auc"
    has_likelihood = True

    names: tuple[str, ...]

    @property
    def outputs(self) -> int:
        return len(self.names)

    def scores(self, outputs: np.ndarray, kind: ScoreKind, columns: np.ndarray | None = None) -> np.ndarray:
        outputs = outputs.reshape(len(outputs), -1)
        if kind == "logits" or not np.isfinite(outputs).all():
            return outputs
        no, yes = log_probabilities(np.stack([1 - outputs, outputs]))
        return yes - no

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return (scores > 0).astype(np.int64)

    def signal(self, scores: np.ndarray, labels: np.ndarray, directions: np.ndarray | None = None) -> np.ndarray:
        """The log-odds that every label is right."""
        log_p = log_sigmoid(self.part_signals(scores, labels)).sum(axis=0)
        return log_p - np.log(np.maximum(-np.expm1(log_p), np.finfo(np.float64).tiny))

    def part_signals(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.multiply(scores, 2 * labels - 1, dtype=np.float64).T

    def aligned(self, dataset: Dataset, member: np.ndarray, names: Sequence[Any], given: Sequence[str]) -> Dataset:
        """By name if both the model and the data name the labels, and otherwise in the order given."""
        if len(names) != self.outputs or len(given) not in (0, self.outputs):
            raise InputError(
                f"The model scores {len(given or names)} labels, and the data has {self.outputs}: "
                f"{listed(self.names)}. Give one --label for each of its outputs, in their order."
            )
        wanted = tuple(map(spelling, given or names))
        numbers = tuple(map(str, range(self.outputs)))
        if numbers in (wanted, self.names):
            return dataset
        places = match_names(wanted, self.names)
        if None in places:
            raise InputError(f"The model's labels are {listed(wanted)}, and those given are {listed(self.names)}.")
        return replace(dataset, labels=dataset.labels[:, np.array(places)], classes=wanted)

    @property
    def metrics(self) -> Mapping[str, Replicator]:
        """Accuracy is the share of records with every label right. The others are means over the labels."""
        return {
            "accuracy": lambda outcomes: outcomes.jackknife.mean(self.right(outcomes.decisions, outcomes.labels)),
            "roc_auc": _macro(lambda label: label.rankings[0]),
            "average_precision": _macro(lambda label: label.rankings[1]),
            "f1_macro": _macro(_f1),
        }

    def guesses(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rates = np.broadcast_to(labels.mean(axis=0), labels.shape)
        return rates, (rates > 0.5).astype(np.int64)

    def strata(self, labels: np.ndarray) -> Strata:
        """A record goes with the rarest label that it has, which is the one that a model most likely memorises."""
        counts = np.where(labels, labels.sum(axis=0), np.inf)
        codes = np.where(labels.any(axis=1), counts.argmin(axis=1), self.outputs)
        return Strata("rarest label", codes, [*self.names, "(none)"])

    def answers(self, scores: np.ndarray, kind: ScoreKind = "logits") -> np.ndarray:
        return expit(scores.astype(np.float64))

    def right(self, decisions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (decisions == labels).all(axis=-1)

    def fault(self, scores: np.ndarray, decisions: np.ndarray, labels: np.ndarray) -> str | None:
        """Labels in the wrong order would make any model look as if it had learned nothing of its members."""
        if order := _better_order(scores, labels):
            return f"fits the labels clearly better in this order: {', '.join(self.names[at] for at in order)}"
        return super().fault(scores, decisions, labels)

    def mislabelled(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return 1 - labels

    def network_scores(self, outputs: torch.Tensor, kind: ScoreKind) -> torch.Tensor:
        outputs = outputs.reshape(len(outputs), -1)
        if kind == "logits":
            return outputs
        precision = torch.finfo(outputs.dtype)
        return outputs.clamp_min(precision.tiny).log() - ((1 - outputs).clamp_min(0) + precision.eps / 4).log()

    def loss(self, options: LossOptions, device: torch.device) -> Loss:
        """The mean over the labels, as in torch. DP-SGD takes their sum, so that a gradient can reach the clip."""
        return BinaryCrossEntropy(1 if options.privacy else 1 / self.outputs)

    def mean_loss(self, scores: torch.Tensor, labels: torch.Tensor) -> float:
        return functional.binary_cross_entropy_with_logits(scores, labels.to(scores.dtype)).item()

    def signal_gradient(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The loss's own direction, with the weights of the labels adding up to 1."""
        log_errors = log_sigmoid(-self.part_signals(scores, labels).T)
        shares = np.exp(log_errors - log_errors.max(axis=1, keepdims=True))
        return (2 * labels - 1) * shares / shares.sum(axis=1, keepdims=True)

    def from_margins(self, margins: np.ndarray) -> np.ndarray:
        return margins

    def newton_terms(self, scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances = expit(scores)
        length = np.sqrt(self.outputs)
        return (labels - chances) / length, chances * (1 - chances) / length

    def longest_pull(self, scores: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.newton_terms(scores, scores < 0)[0], axis=1)


def _macro(of_label: Callable[[Outcomes], np.ndarray]) -> Replicator:
    def replicate(outcomes: Outcomes) -> np.ndarray:
        by_label = zip(outcomes.labels.T, outcomes.answers.T, outcomes.decisions.T, strict=True)
        binary = [Outcomes(true, np.column_stack([1 - p, p]), said, outcomes.jackknife) for true, p, said in by_label]
        return defined_mean(np.array([of_label(label) for label in binary]), axis=0)

    return replicate


def _f1(label: Outcomes) -> np.ndarray:
    right, records, decided = label.confusion
    return ratio(2 * right[:, 1], records[:, 1] + decided[:, 1])


def _better_order(scores: np.ndarray, labels: np.ndarray) -> list[int]:
    """The label that each output ranks, if those are clearly not the ones that the outputs were given."""
    inside = labels.sum(axis=0)
    pairs = np.maximum(inside * (len(labels) - inside), 1)
    auc = (rankdata(scores, axis=0).T @ labels - inside * (inside + 1) / 2) / pairs  # [output, label]
    is_common = np.minimum(inside, len(labels) - inside) >= _FEWEST_RECORDS
    auc[:, ~is_common] = 0.5
    outputs, order = linear_sum_assignment(auc + _STAYING * np.eye(len(auc)), maximize=True)
    moved = order[(order != outputs) & is_common[order]]
    gain = auc[outputs, order].sum() - np.trace(auc)
    error = np.sqrt((2 * (len(labels) + 1) / (12 * pairs[moved])).sum())  # Mann and Whitney
    return order.tolist() if gain > max(_CLEARLY * error, _LEAST_GAIN * len(moved)) else []
