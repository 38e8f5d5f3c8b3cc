"""Folders of class folders of images."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import ExifTags, Image, ImageOps

from privguard.data.limits import check_size
from privguard.data.names import listed
from privguard.data.readers.source import Source
from privguard.errors import InputError

_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_LONGEST_SIDE = 224
_STRAYS = 4  # so few images in colour do not decide the channels of a built-in model, which its bundle shows


@dataclass(frozen=True)
class Framing:
    """The first step of a pretrained model's image transform. It keeps the shape, or else squeezes to a square."""

    side: int
    keeps_shape: bool

    def resized(self, size: tuple[int, int]) -> tuple[int, int]:
        """From one (width, height) to another."""
        width, height = (int(self.side * length / min(size)) if self.keeps_shape else self.side for length in size)
        return width, height

    def kept(self, sizes: Collection[tuple[int, int]]) -> tuple[tuple[int, int], bool]:
        """The size in which to hold images of these sizes, and whether to crop them. Small ones stay as they are."""
        first, *others = sizes
        if not others and math.prod(first) <= self.side**2:
            return first, False
        return (self.side, self.side), self.keeps_shape


@dataclass(frozen=True)
class ImageForm:
    size: tuple[int, int]  # width and height
    colour: bool
    crop: bool = False  # an image of another shape is cut to this one, and not squeezed

    @property
    def shape(self) -> tuple[int, int, int]:
        return 3 if self.colour else 1, self.size[1], self.size[0]


Sizing = bool | Framing | ImageForm
"""Whether photos are shrunk, or how a pretrained model frames them, or the one form that a bundle takes."""


def _hidden(name: str) -> bool:
    return name.startswith((".", "__"))


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not _hidden(path.name))


def image_files(root: Path) -> tuple[list[Path], list[str], list[str]]:
    """The images, their classes, and the names of other files."""
    folders = _subfolders(root)
    if all(folder.name.lower() in _SPLITS for folder in folders) and any(map(_subfolders, folders)):
        if unlabelled := [folder.name for folder in folders if not _subfolders(folder)]:
            raise InputError(f"{root / unlabelled[0]} has no class folders. Name a folder that has them.")
        folders = [inner for folder in folders for inner in _subfolders(folder)]
    images = []
    labels = []
    others = [path.name for path in sorted(root.iterdir()) if path.is_file()]
    for folder in folders:
        for path in sorted(folder.rglob("*")):
            if path.suffix.lower() in _SUFFIXES and not any(map(_hidden, path.parts[len(folder.parts) :])):
                images.append(path)
                labels.append(folder.name)
            elif path.is_file():
                others.append(path.name)
    if not images:
        raise InputError(f"{root} has no class folders of images. Lay it out as {root / 'CLASS' / 'image.png'}.")
    return images, labels, others


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error


def form_of(path: Path) -> ImageForm:
    """Of the upright image."""
    with _opened(path) as image:
        turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return ImageForm(image.size[::-1] if turned else image.size, Image.getmodebase(image.mode) != "L")


def read_image(path: Path, form: ImageForm) -> np.ndarray:
    with _opened(path) as image:
        image.draft(None, (max(form.size), max(form.size)))  # a JPEG is decoded at down to an eighth of its size
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # Pillow would clip 16-bit values at 255
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("RGB" if form.colour else "L")
        pixels = np.asarray(ImageOps.fit(image, form.size) if form.crop else image.resize(form.size))
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def read_images(paths: Sequence[Path], form: ImageForm) -> np.ndarray:
    """[record, channel, height, width]"""
    pixels = np.empty((len(paths), *form.shape), np.uint8)
    for row, path in enumerate(paths):
        pixels[row] = read_image(path, form)
    return pixels


def framed_images(paths: Sequence[Path], framing: Framing) -> np.ndarray:
    size, crop = framing.kept({form_of(path).size for path in paths})
    return read_images(paths, ImageForm(size, colour=True, crop=crop))


def shrunk(size: tuple[int, int]) -> tuple[int, int]:
    scale = min(1, _LONGEST_SIDE / max(size))
    width, height = (max(round(side * scale), 1) for side in size)
    return width, height


def image_sources(roots: Sequence[Path], shrink: Sizing = True) -> list[Source]:
    """One source per folder, all in the commonest size and one number of channels.

    Photos are shrunk to 224 pixels a side. A model that is already trained needs `shrink` off. Of a photo
    for a pretrained model, only the square that it looks at is kept.
    """
    found = [image_files(root) for root in roots]
    forms = [form_of(path) for images, _, _ in found for path in images]
    sizes = Counter(form.size for form in forms)
    commonest = sizes.most_common(1)[0][0]
    size, crop = shrunk(commonest) if shrink else commonest, False
    if isinstance(shrink, Framing):
        size, crop = shrink.kept(sizes)
    colour = sum(form.colour for form in forms) > (min(_STRAYS, len(forms) // 10) if shrink is True else 0)
    kept = shrink if isinstance(shrink, ImageForm) else ImageForm(size, colour, crop)
    width, height = kept.size
    notes = []
    if len(sizes) > 1:
        notes.append(f"Images of {len(sizes):,} sizes were resized to {width} x {height}.")
    elif (width, height) != commonest:
        notes.append(f"Images of {commonest[0]} x {commonest[1]} were shrunk to {width} x {height}.")
    if others := [name for _, _, names in found for name in names if not _hidden(name)]:
        notes.append(f"Skipped, as not images in a class folder: {listed(others, 3)}.")
    check_size(str(roots[0]), len(forms), *kept.shape)
    return [
        Source(root.resolve().name, read_images(images, kept), pd.Series(labels), notes=tuple(notes))
        for root, (images, labels, _) in zip(roots, found, strict=True)
    ]
