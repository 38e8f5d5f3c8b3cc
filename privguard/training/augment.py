"""Flip-and-shift augmentation."""

import torch
from torch.nn import functional


def flip_and_shift(images: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Mirror each image with chance 1/2 and shift it by up to an eighth of its side, filling with zeros."""
    count, _, height, width = images.shape
    reach, device = max(1, min(height, width) // 8), images.device
    down, across = torch.randint(2 * reach + 1, (2, count, 1), generator=generator, device=device)
    mirrored = torch.rand(count, 1, generator=generator, device=device) < 0.5
    rows = torch.arange(height, device=device) + down
    columns = torch.arange(width, device=device) + across
    columns = torch.where(mirrored, columns.flip(1), columns)
    padded = functional.pad(images, (reach,) * 4).permute(0, 2, 3, 1)
    picked = padded[torch.arange(count, device=device)[:, None, None], rows[:, :, None], columns[:, None, :]]
    return picked.permute(0, 3, 1, 2).contiguous()
