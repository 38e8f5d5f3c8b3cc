"""A pretrained network that turns a text or an image into features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from privguard.data import Features
from privguard.data.readers.images import Framing
from privguard.data.texts import PADDING
from privguard.errors import InputError
from privguard.models.pretrained.hub import Checkpoint
from privguard.report.schema import Origin
from privguard.settings.run import Tune

_TEXTS_AT_ONCE = 1024
_SAME_PICTURE = 0.05  # the mean difference, in deviations, that rounding and another resampling filter leave


@dataclass(frozen=True, eq=False)
class Tokenizer:
    """A model's own, which cuts texts at `limit` tokens."""

    own: Any
    limit: int

    def _ids(self, texts: Sequence[str], limit: int) -> list[np.ndarray]:
        """An empty text may have no token at all, and then gets the first of the vocabulary."""
        batches = (list(texts[start : start + _TEXTS_AT_ONCE]) for start in range(0, len(texts), _TEXTS_AT_ONCE))
        encoded = (self.own(batch, truncation=True, max_length=limit)["input_ids"] for batch in batches)
        return [np.array(ids or [0]) for batch in encoded for ids in batch]

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """[record, token], padded at the end."""
        each = self._ids(texts, self.limit)
        tokens = np.full((len(each), max(map(len, each), default=0) + 1), PADDING, np.int64)
        for row, ids in zip(tokens, each, strict=True):
            row[: len(ids)] = ids
        return tokens

    def count_cut(self, texts: Sequence[str]) -> int:
        return sum(len(ids) > self.limit for ids in self._ids(texts, self.limit + 1))


class ImageTransform(nn.Module):
    """A model's own resizing, cropping and scaling of 8-bit images. As a layer, it works on one batch at a time."""

    def __init__(self, framing: Framing, side: int, mode: str, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.framing = framing
        self._side = side
        self._mode = mode
        self._mean = tuple(mean)
        self._std = tuple(std)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        width, height = self.framing.resized((images.shape[3], images.shape[2]))
        resized = functional.interpolate(images.float(), (height, width), mode=self._mode, antialias=True)
        top, left = (round((length - self._side) / 2) for length in (height, width))
        cropped = resized[:, :, top : top + self._side, left : left + self._side].clamp(0, 255) / 255
        mean, std = (torch.tensor(values, device=images.device)[:, None, None] for values in (self._mean, self._std))
        return (cropped - mean) / std

    def check_against(self, own: Callable[[np.ndarray], torch.Tensor], name: str) -> None:
        """`own` is the library's transform, from [height, width, channel] to [channel, height, width]."""
        down, across = np.mgrid[:90, :120]
        picture = np.dstack([2 * down, 2 * across, 127 + 120 * np.sin(down / 9) * np.cos(across / 9)]).astype(np.uint8)
        theirs = own(picture)
        ours = self(torch.from_numpy(picture).permute(2, 0, 1)[None])[0]
        if ours.shape != theirs.shape or (ours - theirs).abs().mean() > _SAME_PICTURE * theirs.std():
            raise InputError(
                f"{name} prepares its images by more than a resize, a central crop and a scaling. "
                "Wrap it in a module of your own, and give that as --model file.py:factory."
            )


@dataclass(frozen=True, eq=False)
class Backbone:
    """It has a tokenizer if it reads texts, and a framing if it reads images."""

    checkpoint: Checkpoint
    network: nn.Module  # from `prepare`'s records to [record, feature]
    tokenizer: Tokenizer | None = None
    framing: Framing | None = None

    def origin(self, tune: Tune) -> Origin:
        limit = self.tokenizer.limit if self.tokenizer else None
        return Origin(name=self.checkpoint.name, revision=self.checkpoint.revision, tune=tune, max_tokens=limit)

    def prepare(self, records: Features) -> np.ndarray:
        """Token ids, or 8-bit images."""
        if self.tokenizer:
            return self.tokenizer(records.tolist())
        if records.dtype == np.uint8:
            return np.asarray(records)
        if records.min() < 0 or records.max() > (1 if records.dtype.kind == "f" else 255):
            raise InputError(
                f"{self.checkpoint.name} scales its images itself. Give their pixels as integers from 0 to 255, or "
                "as floats from 0 to 1."
            )
        return np.rint(records * 255 if records.dtype.kind == "f" else records).astype(np.uint8)
