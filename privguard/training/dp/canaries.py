"""Gradient canaries (Nasr et al. 2023): the worst records that DP-SGD can meet, put through the real trainer.

Each canary is a record with one large input of its own. In a linear network its gradient then lies on weights that
no other record moves, and is far above the clip. So it is sampled, clipped and noised by the code under test.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from privguard.tasks import Classification
from privguard.training.job import Corpus, Job
from privguard.training.recipe import NetworkRecipe

_RUNS = 4  # on separate canaries, so that together they are one private mechanism
_CANARIES = 1200  # in each run
_SIZE = 100  # of a canary's input, in clips
_MOST_LOGIT = 0.01  # a canary that the network came to fit would lose its gradient

Trainer = Callable[[Corpus, NetworkRecipe, Sequence[Job]], list[nn.Module]]


@dataclass(frozen=True, eq=False)
class CanaryScores:
    """The arrays are [canary]. Each canary has a fair coin of its own."""

    scores: np.ndarray
    member: np.ndarray
    are_independent: bool = False  # no canary bears on the score of another, even if the trainer is faulty


def canary_network(canaries: int) -> nn.Module:
    layer = nn.Linear(canaries, 2)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(nn.Flatten(), layer)


def run_canaries(recipe: NetworkRecipe, seed: int, device: torch.device, train: Trainer) -> CanaryScores:
    """Under the recipe's own sample rate, steps, clip and noise. A score is how far the canary's weights moved."""
    plan = recipe.privacy
    assert plan
    rng = np.random.default_rng([seed, 5])
    member = rng.random((_RUNS, _CANARIES)) < 0.5
    jobs = [Job(np.flatnonzero(coins), int(rng.integers(2**63))) for coins in member]
    size = _SIZE * plan.clip
    inputs = np.eye(_CANARIES, dtype=np.float32) * np.float32(size)
    corpus = Corpus(inputs, np.ones(_CANARIES, np.int64), Classification(("0", "1")), np.zeros(0, int), device)
    gentle = NetworkRecipe(
        size=recipe.size,
        epochs=recipe.epochs,
        batch_size=recipe.batch_size,
        lr=_MOST_LOGIT * plan.sample_rate * recipe.size / (plan.steps * size**2),
        optimizer="sgd",
        momentum=0,
        privacy=plan,
    )
    weights = np.stack([next(network.parameters()).detach().cpu().numpy() for network in train(corpus, gentle, jobs)])
    return CanaryScores((weights[:, 1] - weights[:, 0]).ravel(), member.ravel())
