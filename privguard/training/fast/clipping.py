"""DP-SGD's clipping for the fast paths, which know each record's gradient norm without forming the gradient."""

from collections.abc import Sequence

import torch


def squared_norms(vectors: torch.Tensor) -> torch.Tensor:
    """From [..., record, value] to [..., record, 1]."""
    return torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).square_()


def linear_squared_norms(inputs: torch.Tensor, errors: torch.Tensor) -> torch.Tensor:
    """Of each record's gradient for a linear layer that it passes once, as one vector (Goodfellow 2015).

    That gradient is an outer product, whose norm is a product of norms. The bias has an input of 1.
    """
    return squared_norms(inputs).add_(1).mul_(squared_norms(errors))


def clip_factors(layers: Sequence[torch.Tensor], clip: float) -> torch.Tensor:
    """What scales each record's gradient to a norm of at most `clip`, from its squared norm in each layer."""
    norms = torch.stack(list(layers)).sum(dim=0).sqrt_()
    return (clip / (norms + 1e-6)).clamp_(max=1)
