"""Choosing the attacker's queries, which Salem et al. 2020 draw at random and leave as an open question."""

import numpy as np
import torch
from torch import nn

from privguard.defenses import Stack
from privguard.evaluation.serving import served_decisions
from privguard.training.job import Corpus
from privguard.training.modules import network_scores

_HALVINGS = 16  # closer to the boundary than this, rounding would flip the label


def choose_probes(count: int, aside: np.ndarray, model: nn.Module, filters: Stack, corpus: Corpus) -> torch.Tensor:
    """`count` random queries for one model, and then as many on its boundary."""
    return torch.cat([corpus.x[aside[:count]], _on_boundary(count, aside, model, filters, corpus)])


def probe_sets(choice: str, count: int) -> dict[str, slice]:
    """Those among `choose_probes` that the attacker may use, by name."""
    sets = {"random": slice(count), "boundary": slice(count, 2 * count), "all": slice(2 * count)}
    return sets if choice == "auto" else {choice: sets[choice]}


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
