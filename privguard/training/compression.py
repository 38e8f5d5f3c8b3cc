"""What may be done to an update's change of the weights before anyone sees it."""

from collections.abc import Sequence

import torch
from pydantic import BaseModel, ConfigDict


class Compression(BaseModel):
    """In this order: the whole change is clipped and gets noise, and each tensor is sparsified and quantised."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    clip: float | None = None
    noise: float = 0.0  # the deviation for each weight, in clips
    keep: float = 1.0
    bits: int | None = None

    def apply(self, changes: Sequence[torch.Tensor], generators: Sequence[torch.Generator]) -> list[torch.Tensor]:
        """`changes` are [update, ...] for each tensor of weights. Each update has its own generator."""
        flat = [change.reshape(len(change), -1) for change in changes]
        if self.clip:
            norms = torch.stack([part.square().sum(dim=1) for part in flat]).sum(dim=0).sqrt()
            flat = [part * (self.clip / norms).clamp(max=1)[:, None] for part in flat]
            for part in flat if self.noise else ():
                for row, generator in zip(part, generators, strict=True):
                    row += torch.empty_like(row).normal_(0, self.noise * self.clip, generator=generator)
        if self.keep < 1:
            flat = [_largest(part, max(round(self.keep * part.shape[1]), 1)) for part in flat]
        if self.bits:
            flat = [_quantised(part, self.bits) for part in flat]
        return [part.view_as(change) for part, change in zip(flat, changes, strict=True)]


def _largest(values: torch.Tensor, count: int) -> torch.Tensor:
    places = values.abs().topk(count, dim=1, sorted=False).indices
    return torch.zeros_like(values).scatter_(1, places, values.gather(1, places))


def _quantised(values: torch.Tensor, bits: int) -> torch.Tensor:
    """One bit leaves the sign, at the mean size."""
    if bits == 1:
        return values.sign() * values.abs().mean(dim=1, keepdim=True)
    step = values.abs().amax(dim=1, keepdim=True).clamp(min=1e-30) / (2 ** (bits - 1) - 1)
    return (values / step).round() * step
