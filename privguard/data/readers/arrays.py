"""Arrays, tensors and .npz files."""

import io
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse, load_npz

from privguard.data.dataset import Features, Given, densified
from privguard.data.kinds import ASSESSED, NO_LABELS
from privguard.data.limits import check_size
from privguard.data.names import listed
from privguard.data.readers.source import Source
from privguard.data.readers.tables import frame_source
from privguard.errors import InputError


def to_numpy(value: Any, what: str) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
        return value.numpy()
    if issparse(value):
        return densified(value, what)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InputError(f"The records of {what} differ in shape. Bring them to one shape.") from error


def spelled_labels(y: Any, records: int) -> pd.Series | pd.DataFrame:
    """From a vector or a single column; or from several columns, which are one-hot or are several labels."""
    values = to_numpy(y, "y")
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim not in (1, 2):
        raise InputError(
            f"y has shape {values.shape}, as for segmentation or an autoencoder. {ASSESSED} "
            "Give one label per record, or one row of labels."
        )
    if len(values) != records:
        raise InputError(f"X has {records:,} records but y has {len(values):,}. Give one label per record.")
    if values.ndim == 2:
        return pd.DataFrame(values, columns=list(map(str, getattr(y, "columns", range(values.shape[1])))))
    labels = pd.Series(values.astype(np.float32) if values.dtype == np.float16 else values.tolist())
    if bad := int((labels.isna() | labels.isin([np.inf, -np.inf])).sum()):
        raise InputError(f"y is NaN or infinite for {bad:,} records. Label them or leave them out.")
    return labels


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """`shape` is that of one record."""
    return len(shape) == 3 and shape[2] <= 4 < shape[0]


def as_images(array: np.ndarray) -> np.ndarray:
    """[record, channel, height, width], from that, from channels last, or from [record, height, width]."""
    if array.ndim == 3:
        array = array[:, None]
    elif has_channels_last(array.shape[1:]):
        array = array.transpose(0, 3, 1, 2)
    return array


def array_source(name: str, x: Any, y: Any) -> Source:
    if issparse(x):
        return _sparse_source(name, x, y)
    if _is_texts(x):
        texts = pd.Series(list(x), name=getattr(x, "name", None) or "text")
        return frame_source(name, texts.to_frame(), spelled_labels(y, len(texts)))
    features = to_numpy(x, name)
    if features.ndim not in (2, 3, 4) or not features.size:
        raise InputError(
            f"{name} has shape {features.shape}. Give X as [record, feature], [record, height, width], "
            "or colour images with channels first or last."
        )
    given = None
    if features.ndim > 2:
        _check_one_type(x, name)
        given = Given(features.shape[1:], features.dtype)
        features = as_images(features)
    check_size(name, *features.shape)
    if features.dtype.kind not in "buif":
        try:
            features = features.astype(np.float64, casting="unsafe" if features.dtype == object else "safe")
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} holds values that are not numbers. Give a table instead.") from error
    if features.ndim == 4 and features.dtype != np.uint8:
        # Pixels often arrive as int64, and would otherwise reach the model unscaled.
        pixels = features.dtype.kind in "ui" and features.min() >= 0 and 1 < features.max() <= 255
        features = features.astype(np.uint8 if pixels else np.float32, copy=False)
    if features.dtype.kind == "f" and not (finite := np.isfinite(features)).all():
        rows = np.flatnonzero(~finite.reshape(len(features), -1).all(axis=1))
        raise InputError(
            f"{name} has NaN or infinite values in {len(rows):,} records, first at index {rows[0]}. "
            "Fill them in, or give a table, where cells may be missing."
        )
    return Source(name, np.ascontiguousarray(features), spelled_labels(y, len(features)), given=given)


def _check_one_type(x: Any, name: str) -> None:
    """Their type says how images are scaled, and in a list one of them would change that of all."""
    types = {to_numpy(image, name).dtype for image in x} if isinstance(x, list | tuple) else set()
    if len({(dtype.kind, dtype == np.uint8) for dtype in types}) > 1:
        raise InputError(f"The records of {name} differ in type: {listed(sorted(map(str, types)))}. Give them one.")


def _is_texts(x: Any) -> bool:
    is_sequence = isinstance(x, list | tuple | pd.Series | np.ndarray) and len(x) > 0
    return is_sequence and all(isinstance(item, str) for item in x)


def _sparse_source(name: str, x: Any, y: Any) -> Source:
    """It stays sparse, since some models read a cell that is absent differently from a zero."""
    matrix = x.tocsr()
    check_size(name, matrix.shape[0], 1)
    if not np.isfinite(matrix.data).all():
        raise InputError(f"{name} has NaN or infinite values. Fill them in, or leave those cells out of the matrix.")
    return Source(name, matrix, spelled_labels(y, matrix.shape[0]))


def npz_source(path: Path) -> Source:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            names = archive.files
            arrays = {name.lower(): archive[name] for name in names if name.lower() in ("x", "y")}
        if "indptr" in names:
            arrays["x"] = load_npz(path)
    except (OSError, EOFError, ValueError, MemoryError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path}: {error}. Save plain arrays with numpy.savez(path, X=X, y=y).") from error
    if len(arrays) < 2:
        raise InputError(f"{path} needs arrays named X and y, and has: {listed(names) or 'none'}. {NO_LABELS}")
    return array_source(path.name, arrays["x"], arrays["y"])


def npz_bytes(x: Features, y: np.ndarray) -> bytes:
    """What `npz_source` reads. A sparse matrix is laid out as scipy.sparse.save_npz does it."""
    arrays = {"X": x}
    if issparse(x):
        arrays = {"format": b"csr", "shape": x.shape, "data": x.data, "indices": x.indices, "indptr": x.indptr}
    buffer = io.BytesIO()
    np.savez(buffer, y=y, **arrays)
    return buffer.getvalue()
