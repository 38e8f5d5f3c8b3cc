"""Public datasets that go by name."""

import os
from http.client import HTTPException
from pathlib import Path

import numpy as np
import pandas as pd

from privguard.data.readers.arrays import as_images
from privguard.data.readers.source import Source
from privguard.errors import InputError

DATASETS = {
    "digits": "1,797 handwritten digits, 8 x 8 grey, 10 classes; needs no download",
    "mnist": "70,000 handwritten digits, 28 x 28 grey, 10 classes",
    "fashion-mnist": "70,000 pictures of clothing, 28 x 28 grey, 10 classes",
    "cifar10": "60,000 photographs, 32 x 32 colour, 10 classes",
    "cifar100": "60,000 photographs, 32 x 32 colour, 100 classes",
}
_TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}
_DIGITS = tuple("0123456789")


def builtin_source(name: str, data_dir: str | Path | None) -> Source:
    # Both libraries take seconds to import, and most runs need neither here.
    if name == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        return _source(name, (digits.images / 16).astype(np.float32), digits.target, _DIGITS)

    from torchvision import datasets

    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "privguard" / "datasets"
    root = Path(data_dir or cache).expanduser()
    try:
        parts = [getattr(datasets, _TORCHVISION[name])(root, train=train, download=True) for train in (True, False)]
    except (OSError, EOFError, RuntimeError, HTTPException) as error:
        raise InputError(
            f"{name} is not in {root} and could not be downloaded ({' '.join(str(error).split())}). "
            "Check the connection, or give --data-dir a folder that has it in torchvision's layout."
        ) from error
    images = np.concatenate([np.asarray(part.data) for part in parts])
    targets = np.concatenate([np.asarray(part.targets) for part in parts])
    return _source(name, images, targets, _DIGITS if name == "mnist" else tuple(parts[0].classes))


def _source(name: str, images: np.ndarray, targets: np.ndarray, classes: tuple[str, ...]) -> Source:
    labels = pd.Series(np.array(classes)[targets])
    return Source(name, np.ascontiguousarray(as_images(images)), labels, classes=classes)
