"""Choosing the attacker's queries, which Salem et al. 2020 draw at random and leave as an open question."""

import numpy as np
import torch
from torch import nn

from privguard.defenses import Stack
from privguard.experiment.serving import served_decisions
from privguard.training.job import Corpus
from privguard.training.modules import network_scores

_HALVINGS = 16  # closer to the boundary than this, rounding would flip the label


def choose_probes(
    choice: str, count: int, aside: np.ndarray, model: nn.Module, filters: Stack, corpus: Corpus
) -> dict[str, torch.Tensor]:
    """Sets of `count` queries [probe, ...] for one model, by name."""
    probes = {}
    if choice in ("auto", "random"):
        probes["random"] = corpus.x[aside[:count]]
    if choice in ("auto", "boundary"):
        probes["boundary"] = _on_boundary(count, aside, model, filters, corpus)
    return probes


def _on_boundary(count: int, aside: np.ndarray, model: nn.Module, filters: Stack, corpus: Corpus) -> torch.Tensor:
    """Blends of two records at which the served label is about to flip, found by bisection before the update.

    There probabilities move most, and even a bare label shows which way the boundary went. Every model gets
    the same pairs, so a probe means the same for the shadows as for the target.
    """
    rng = np.random.default_rng(0)
    labels = corpus.task.strata(corpus.labels).codes[aside]
    partners = [rng.choice(aside[labels != label] if np.ptp(labels) else aside) for label in labels[:count]]
    near, far = corpus.x[aside[:count]], corpus.x[np.array(partners)]

    def ask(x: torch.Tensor) -> np.ndarray:
        return served_decisions(network_scores(model, x, corpus.task).cpu().numpy(), corpus.task, filters, rng)

    if not near.is_floating_point():  # token ids cannot be blended
        return far
    start = ask(near)
    for _ in range(_HALVINGS):
        middle = (near + far) / 2
        same = torch.as_tensor(ask(middle) == start, device=near.device).view(-1, *[1] * (near.ndim - 1))
        near, far = torch.where(same, middle, near), torch.where(same, far, middle)
    return near
