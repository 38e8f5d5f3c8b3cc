"""How images are read, learned under differential privacy. Each image is judged by itself, and has one vote."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from privguard.data.readers.images import Framing, ImageForm, Sizing, form_of, shrunk
from privguard.training.dp.encoder import Budget, Mechanism

_MIXED_SIZE = (64, 64)  # for images that show no common size
_FORM_SHARE = 0.25
_FRAMED_SHARE = 0.05  # a pretrained model resizes any image, so this only saves memory on large sets
_RANGE_SHARE = 0.1


def _most(votes: Sequence[bool] | np.ndarray, mechanism: Mechanism) -> bool:
    return bool(mechanism.noisy(np.where(votes, 1, -1).sum()) > 0)


def _commonest(sizes: Sequence[tuple[int, int]], mechanism: Mechanism) -> tuple[int, int]:
    return cast(tuple[int, int], next(iter(mechanism.histogram(sizes)), _MIXED_SIZE))


def private_form(held_out: Sequence[Path], sizing: Sizing, budget: Budget) -> ImageForm:
    """The commonest size, and colour if most have it. For a pretrained model, its frame or a small size of most."""
    forms = list(map(form_of, held_out))
    sizes = [shrunk(form.size) if sizing is True else form.size for form in forms]
    mechanism = budget.spend(_FRAMED_SHARE if isinstance(sizing, Framing) else _FORM_SHARE, 2)
    commonest = _commonest(sizes, mechanism)
    if not isinstance(sizing, Framing):
        return ImageForm(commonest, colour=_most([form.colour for form in forms], mechanism))
    is_usual = _most([size == commonest for size in sizes], mechanism)
    size = sizing.kept([commonest])[0] if is_usual else (sizing.side, sizing.side)
    return ImageForm(size, colour=True, crop=sizing.keeps_shape)


def are_eight_bit(held_out: np.ndarray, budget: Budget) -> bool:
    """Whether most of these images of integers have their pixels on a scale from 0 to 255."""
    lowest, highest = held_out.min(axis=(1, 2, 3)), held_out.max(axis=(1, 2, 3))
    return _most((lowest >= 0) & (highest > 1) & (highest <= 255), budget.spend(_RANGE_SHARE, 1))
