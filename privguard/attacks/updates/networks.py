"""The encoder that the four attacks share, and the loop that trains them."""

import math
from collections.abc import Callable
from copy import deepcopy
from itertools import pairwise

import torch
from torch import nn

from privguard.attacks.schedule import learning_rates

CODE = 64
_LOOKS = 20  # at the held-out loss, over a run


def perceptron(*widths: int) -> nn.Sequential:
    """LeakyReLU between linear layers."""
    layers = [part for a, b in pairwise(widths) for part in (nn.Linear(a, b), nn.LeakyReLU(0.2))]
    return nn.Sequential(*layers[:-1])


class _Dropout(nn.Dropout):
    """Uniform draws take a fifth of the time of torch's own."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return input * torch.rand_like(input).ge_(self.p).div_(1 - self.p) if self.training else input


def encoder(features: int) -> nn.Sequential:
    """delta -> 128 -> 64 (Salem et al. 2020)."""
    return nn.Sequential(
        nn.Linear(features, 128), nn.LeakyReLU(0.2), _Dropout(0.1), nn.Linear(128, CODE), nn.LeakyReLU(0.2)
    )


def train(
    network: nn.Module,
    loss: Callable[[], torch.Tensor],
    held_loss: Callable[[], torch.Tensor],
    steps: int,
    lr: float = 2e-3,
    beta1: float = 0.9,
) -> float:
    """Descend on `loss`, which draws its batch. Returns the lowest `held_loss`, and keeps its weights."""
    optimizer = torch.optim.Adam(network.parameters(), lr, (beta1, 0.999), fused=True)
    lowest = math.inf
    best = deepcopy(network.state_dict())
    for step, rate in enumerate(learning_rates(lr, steps, cooldown=0.5), 1):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad(set_to_none=True)
        with torch.enable_grad():
            loss().backward()
        optimizer.step()
        if step % max(1, steps // _LOOKS) == 0 or step == steps:
            network.eval()
            with torch.no_grad():
                held = held_loss().item()
            network.train()
            if held < lowest:
                lowest = held
                best = deepcopy(network.state_dict())
    network.load_state_dict(best)
    network.eval().requires_grad_(False)
    return lowest


def batch(count: int, size: int, like: torch.Tensor) -> torch.Tensor:
    """Random indices below `count`."""
    return torch.randint(count, (size,), device=like.device)
