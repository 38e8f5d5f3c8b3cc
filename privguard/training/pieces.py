"""Cutting a batch into the pieces that a module is run on, to bound its memory and to skip padding."""

import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from torch import nn
from torch.nn import functional

from privguard.data.texts import PADDING, is_padded
from privguard.training.job import room_on

Result = TypeVar("Result")

_LEAST_STEP = 16  # tokens between one padded length and the next
_MOST_TOKENS = 2048
_ENLARGED_IMAGE = 3 * 224 * 224


def working_size(inputs: torch.Tensor) -> int:
    """The values of one record. Only a pretrained network takes 8-bit images, and it enlarges them."""
    return _ENLARGED_IMAGE if inputs.dtype == torch.uint8 else math.prod(inputs.shape[1:])


def pieces(
    inputs: torch.Tensor, most: int, pads: bool = True, room: int = 1
) -> Iterator[tuple[torch.Tensor | slice, torch.Tensor]]:
    """The rows of each piece, and its inputs. `room` is that of the device which will run them.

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
    distinct, counts = widths.unique(return_counts=True)
    order = widths.argsort(stable=True).to(inputs.device)
    for width, alike in zip(distinct.tolist(), order.split(counts.tolist()), strict=True):
        for rows in alike.split(max(min(most, room * _MOST_TOKENS // width), 1)):
            yield rows, functional.pad(inputs[rows], (0, width - inputs.shape[1]), value=PADDING)


def halving(run: Callable[[slice], Result], stop: int, start: int = 0) -> Iterator[Result]:
    """What `run` gives on those rows or, where a GPU's memory runs out, on each half of them."""
    try:
        result = run(slice(start, stop))
    except torch.OutOfMemoryError:
        if stop - start < 2:
            raise
    else:
        yield result
        return
    middle = (start + stop) // 2  # the error has been let go, and with it the tensors of its frames
    yield from halving(run, middle, start)
    yield from halving(run, stop, middle)


def _padded_length(length: int) -> int:
    """The first that is enough of 16, 32, 48, 64, 96, 128, 192, ..."""
    step = max(2 ** length.bit_length() // 4, _LEAST_STEP)
    return math.ceil(length / step) * step


def forward(module: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    """The module's outputs [record, output] on one batch, with their gradients."""
    if not is_padded(inputs):
        return module(inputs).reshape(len(inputs), -1)
    parts = pieces(inputs, len(inputs), room=room_on(inputs.device))
    rows, outputs = zip(*((rows, module(piece)) for rows, piece in parts), strict=True)
    return torch.cat(outputs)[torch.cat(rows).argsort()]
