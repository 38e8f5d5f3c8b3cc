"""A dense layer's change is a sum of outer products, one for each record. So it shows the span of either factor."""

from dataclasses import dataclass

import torch
from torch.nn import functional

_TINY = 1e-7
_FILLING_ROUNDS = 20


@dataclass(frozen=True, eq=False)
class Span:
    """The strongest directions of a layer's change. Those that noise or rounding could explain are zero."""

    outputs: torch.Tensor  # [update, out, direction]
    strengths: torch.Tensor  # [update, direction]
    inputs: torch.Tensor  # [update, in + 1, direction]

    @classmethod
    def of(cls, change: torch.Tensor, rank: int) -> "Span":
        if change.shape[1] > change.shape[2]:  # the shorter side has the smaller Gram matrix
            turned = cls.of(change.mT, rank)
            return cls(turned.inputs, turned.strengths, turned.outputs)
        change = change.double().nan_to_num(0, 0, 0)
        squares, outputs = torch.linalg.eigh(change @ change.mT)
        strengths, outputs = squares.clamp(min=1e-60).sqrt().flip(-1), outputs.flip(-1)
        rank = min(rank, *change.shape[1:])
        noise = strengths[:, rank + 2 : rank + 3] if rank + 3 < min(change.shape[1:]) else 0 * strengths[:, :1]
        is_signal = strengths[:, :rank] > (1.5 * noise).maximum(_TINY * strengths[:, :1])
        is_signal[:, 0] = True
        outputs = outputs[..., :rank] * is_signal[:, None]
        inputs = change.mT @ outputs / strengths[:, None, :rank]
        return cls(outputs.float(), (strengths[:, :rank] * is_signal).float(), inputs.float())


def outside(vectors: torch.Tensor, basis: torch.Tensor) -> torch.Tensor:
    """The logarithm of the share of each vector [update, vector, value] that is not in the span of `basis`."""
    unit = functional.normalize(vectors, dim=-1, eps=1e-30)
    return (1 - (unit @ basis).square().sum(dim=-1)).clamp(min=_TINY).log()


def without(vectors: torch.Tensor, place: torch.Tensor) -> torch.Tensor:
    """`vectors` [update, vector, value], each less its part along the one at `place` [update, 1]."""
    axis = functional.normalize(vectors.take_along_dim(place[..., None], dim=1), dim=-1)
    return vectors - vectors @ axis.mT * axis


def completed(change: torch.Tensor, span: Span) -> torch.Tensor:
    """A sparsified change [update, out, in], with its zeros filled in at a low rank. All were under what it kept."""
    is_kept = change != 0
    bound = change.abs().masked_fill(~is_kept, torch.inf).amin(dim=(1, 2), keepdim=True).nan_to_num(0, 0, 0)
    filled, outputs = change, span.outputs
    for _ in range(_FILLING_ROUNDS):
        inputs = outputs.mT @ filled
        filled = change.where(is_kept, (outputs @ inputs).clamp(-bound, bound))
        outputs = torch.linalg.qr(filled @ inputs.mT)[0]
    return filled
