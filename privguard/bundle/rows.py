"""The rows that a bundle is asked about, which have no labels."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from privguard.bundle.manifest import Manifest
from privguard.data import Dataset, Features
from privguard.data.dataset import Given
from privguard.data.readers.arrays import as_images
from privguard.data.readers.images import Framing, framed_images, read_images
from privguard.data.readers.tables import table_source
from privguard.data.values import typed_table
from privguard.errors import InputError

_TABLE_NAME = re.compile(r".{1,255}\.[A-Za-z]\w{1,7}")


def read_rows(rows: Any, manifest: Manifest, framing: Framing | None = None) -> Dataset:
    """From a DataFrame, a table's path, one dict or a list of them, texts, image files, a sparse matrix or an array.

    `framing` is that of a pretrained model of images.
    """
    files = [rows] if isinstance(rows, str | PathLike) else rows
    names_files = isinstance(files, list | tuple) and files and all(isinstance(one, str | PathLike) for one in files)
    if names_files and (framing or len(manifest.shape) > 1):
        return _from_image_files([Path(file).expanduser() for file in files], manifest, framing)
    if isinstance(rows, str) and manifest.text and not _TABLE_NAME.fullmatch(rows):
        raise InputError("A single string is taken for a table's path. Give texts in a list.")
    if isinstance(rows, str | PathLike):
        return _from_file(Path(rows).expanduser(), manifest)
    if manifest.text and not isinstance(rows, pd.DataFrame | dict) and all(isinstance(row, str) for row in rows):
        return _unlabelled(pd.DataFrame({manifest.text: list(rows)}))
    if isinstance(rows, dict | pd.Series):
        return _unlabelled(pd.DataFrame([dict(rows)]))
    if isinstance(rows, list) and rows and isinstance(rows[0], dict):
        return _unlabelled(pd.DataFrame(rows))
    if isinstance(rows, pd.DataFrame):
        return _unlabelled(rows.reset_index(drop=True))
    if issparse(rows):
        return _unlabelled(rows.tocsr())
    array = np.asarray(rows)
    is_one_photo = framing and array.ndim == 3 and array.shape[-1] == 3
    return _from_array(array[None] if is_one_photo else array, manifest.shape)


def _unlabelled(features: Features, **more: Any) -> Dataset:
    return Dataset("rows", features, np.zeros(features.shape[0], np.int64), (), **more)


def _from_image_files(paths: list[Path], manifest: Manifest, framing: Framing | None) -> Dataset:
    if framing:
        return _unlabelled(framed_images(paths, framing))
    if manifest.image_form is None:
        raise InputError("Give images as an array [record, height, width, channel], read as they were for training.")
    return _unlabelled(read_images(paths, manifest.image_form))


def _from_file(path: Path, manifest: Manifest) -> Dataset:
    source = table_source(path)
    if manifest.encoder or manifest.backbone or not source.untyped:  # an encoder reads each cell by itself
        return _unlabelled(source.features)
    return _unlabelled(typed_table(source.features, source.name), cells=source.features)


def _from_array(array: np.ndarray, shape: tuple[int, ...]) -> Dataset:
    is_one_image = len(shape) > 1 and array.ndim < 4 and array.size == np.prod(shape) and array.shape[:1] != (1,)
    if is_one_image:
        array = array[None]
    if array.ndim < 3:
        return _unlabelled(array)
    return _unlabelled(as_images(array), given=Given(array.shape[1:], array.dtype))
