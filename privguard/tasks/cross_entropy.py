"""The loss of classification: cross-entropy, or what RelaxLoss and HAMP put in its place."""

import math
from functools import lru_cache

import torch
from scipy.optimize import brentq
from scipy.special import entr
from torch.nn import functional

from privguard.tasks.mixins import Loss, LossOptions

_VECTOR = 16  # values that a processor works on at once


def _short_softmax(scores: torch.Tensor) -> torch.Tensor:
    """torch's own is ten times as slow on rows that fill no vector, so they are padded."""
    padded = functional.pad(scores, (0, _VECTOR - scores.shape[-1]), value=-math.inf)
    return padded.softmax(dim=-1)[..., : scores.shape[-1]].contiguous()


@lru_cache
def confidence_for_entropy(share: float, classes: int) -> float:
    """The true class's part of a soft label whose entropy is `share` * log(classes)."""

    def excess(p: float) -> float:
        return entr(p) + (classes - 1) * entr((1 - p) / (classes - 1)) - share * math.log(classes)

    return float(brentq(excess, 1 / classes, 1))


class CrossEntropy(Loss):
    """`soft_labels` [label, class] is what each class is trained toward."""

    def __init__(self, classes: int, options: LossOptions, device: torch.device) -> None:
        self._options = options
        smoothing = options.label_smoothing
        if options.label_entropy:
            confidence = confidence_for_entropy(options.label_entropy, classes)
            smoothing = 1 - (1 - smoothing) * (confidence * classes - 1) / (classes - 1)
        self.soft_labels = torch.eye(classes, device=device) * (1 - smoothing) + smoothing / classes

    def gradient(
        self, scores: torch.Tensor, labels: torch.Tensor, weight: torch.Tensor | float, epoch: int
    ) -> torch.Tensor:
        targets = torch.embedding(self.soft_labels, labels)
        target_loss, entropy_bonus = self._options.target_loss, self._options.entropy_bonus
        p = scores.softmax(dim=-1) if scores.shape[-1] >= _VECTOR else _short_softmax(scores)
        if not (entropy_bonus or target_loss):
            return p.sub_(targets)
        gradient = p - targets
        log_p = scores.log_softmax(dim=-1)
        if target_loss:
            relaxed = -(weight * targets * log_p).sum(dim=(-2, -1), keepdim=True) < target_loss
            true = targets == targets.amax(dim=-1, keepdim=True)
            rest = (1 - (p * true).sum(dim=-1, keepdim=True)) / (scores.shape[-1] - 1)
            flattened = p - torch.where(true, p, rest)
            gradient = torch.where(relaxed, flattened if epoch % 2 else -gradient, gradient)
        return gradient + entropy_bonus * p * (log_p - (p * log_p).sum(dim=-1, keepdim=True))
