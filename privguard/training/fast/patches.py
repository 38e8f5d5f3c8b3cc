"""A convolution as a matrix product over an image's patches. Images are [..., row, column, channel]."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch.nn import functional


class Window(NamedTuple):
    """Each is for the rows and for the columns."""

    size: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]

    def patches(self, images: torch.Tensor) -> torch.Tensor:
        """[..., row, column, value], with the values by the window's row, then its column, then the channel."""
        down, across = self.padding
        padded = functional.pad(images, (0, 0, across, across, down, down))
        if images.shape[-1] > 1:
            return self._unfolded(padded)
        # A copy of such short runs is three times as slow as looking each value up.
        places = torch.arange(padded.shape[-3:].numel(), device=images.device).view(padded.shape[-3:])
        places = self._unfolded(places)
        values = padded.flatten(-3).flatten(0, -2).index_select(1, places.flatten())
        return values.view(*images.shape[:-3], *places.shape)

    def _unfolded(self, padded: torch.Tensor) -> torch.Tensor:
        windows = padded.unfold(-3, self.size[0], self.stride[0]).unfold(-3, self.size[1], self.stride[1])
        return windows.movedim(-3, -1).flatten(-3).contiguous()

    def added_up(self, patches: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        """The adjoint of `patches`, for images of that `shape`."""
        (down, across), (rows, columns) = self.padding, patches.shape[-3:-1]
        images = patches.new_zeros(*shape[:-3], shape[-3] + 2 * down, shape[-2] + 2 * across, shape[-1])
        parts = patches.split(shape[-1], dim=-1)
        for (row, column), part in zip(product(*map(range, self.size)), parts, strict=True):
            images[..., row :: self.stride[0], column :: self.stride[1], :][..., :rows, :columns, :].add_(part)
        return images[..., down : down + shape[-3], across : across + shape[-2], :].contiguous()
