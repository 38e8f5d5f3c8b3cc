"""Cutting a batch into the pieces that a module is run on, to bound its memory and to skip padding."""

import math
from collections.abc import Iterator

import torch
from torch import nn
from torch.nn import functional

from privguard.data.texts import PADDING, is_padded

_LEAST_STEP = 16  # tokens between one padded length and the next
_MOST_TOKENS = 2048
_ENLARGED_IMAGE = 3 * 224 * 224


def working_size(inputs: torch.Tensor) -> int:
    """The values of one record. Only a pretrained network takes 8-bit images, and it enlarges them."""
    return _ENLARGED_IMAGE if inputs.dtype == torch.uint8 else math.prod(inputs.shape[1:])


def pieces(inputs: torch.Tensor, most: int, pads: bool = True) -> Iterator[tuple[torch.Tensor | slice, torch.Tensor]]:
    """The rows of each piece, and its inputs.

    Padding changes what some models compute, so a text's own length alone decides how much it gets. Unless the
    caller `pads`, which cuts a small batch into fewer pieces, it gets none.
    """
    if not is_padded(inputs):
        for start in range(0, max(len(inputs), 1), most):
            yield slice(start, start + most), inputs[start : start + most]
        return
    places = torch.arange(1, inputs.shape[1] + 1, device=inputs.device)
    lengths = (places * (inputs != PADDING)).amax(dim=1).clamp(min=1).tolist()
    widths = torch.tensor([_padded_length(length) if pads else length for length in lengths])
    for width in widths.unique().tolist():
        alike = (widths == width).nonzero()[:, 0].to(inputs.device)
        for rows in alike.split(max(min(most, _MOST_TOKENS // width), 1)):
            yield rows, functional.pad(inputs[rows], (0, width - inputs.shape[1]), value=PADDING)


def _padded_length(length: int) -> int:
    """The first that is enough of 16, 32, 48, 64, 96, 128, 192, ..."""
    step = max(2 ** length.bit_length() // 4, _LEAST_STEP)
    return math.ceil(length / step) * step


def forward(module: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    """The module's outputs [record, output] on one batch, with their gradients."""
    if not is_padded(inputs):
        return module(inputs).reshape(len(inputs), -1)
    rows, outputs = zip(*((rows, module(piece)) for rows, piece in pieces(inputs, len(inputs))), strict=True)
    return torch.cat(outputs)[torch.cat(rows).argsort()]
