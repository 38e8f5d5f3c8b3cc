"""Records and stored arrays as matrices of finite numbers, dense or sparse."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

Matrix = Any  # [row, column]: a numpy array, or a sparse array in CSR form

_SAMPLE_ROWS = 32
_SKETCH_WIDTH = 6
_BLOCK_CELLS = 2**20


def finite(values: Any) -> Matrix:
    """Missing and infinite cells become 0."""
    if sparse.issparse(values):
        matrix = sparse.csr_array(values if values.ndim == 2 else values.reshape(1, -1))
        return sparse.csr_array((finite(matrix.data), matrix.indices, matrix.indptr), shape=matrix.shape)
    if values.dtype == bool:
        return values.view(np.uint8)
    usable = np.isfinite(values)
    return values if usable.all() else np.where(usable, values, 0)


def dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def transposed(matrix: Matrix) -> Matrix:
    return matrix.T.tocsr() if sparse.issparse(matrix) else matrix.T


def spread_sample(matrix: Matrix) -> np.ndarray:
    """A few evenly spaced rows."""
    rows = np.linspace(0, matrix.shape[0] - 1, min(_SAMPLE_ROWS, matrix.shape[0])).astype(np.intp)
    return dense(matrix[rows])


def directions(width: int) -> np.ndarray:
    """Random, and the same for every matrix of this width."""
    return np.random.default_rng(0).standard_normal((width, _SKETCH_WIDTH))


def sketch(matrix: Matrix, weights: np.ndarray) -> np.ndarray:
    """`matrix @ weights` in float64, without a whole copy of the matrix. Rows that differ get different sketches."""
    step = matrix.shape[0] if sparse.issparse(matrix) else max(1, _BLOCK_CELLS // matrix.shape[1])
    return np.concatenate([matrix[start : start + step] @ weights for start in range(0, matrix.shape[0], step)])


def coded(text: np.ndarray) -> np.ndarray:
    """A number for each string, so that rows of text are matched as other rows are."""
    return (pd.util.hash_array(text.ravel()) % 2**24).astype(np.float32).reshape(text.shape)


def numbers_and_text(view: Any) -> tuple[Matrix, np.ndarray]:
    """A view's numeric columns, with dates as seconds since 1970, and its other columns as strings."""
    if sparse.issparse(view):
        return finite(view), np.empty((view.shape[0], 0), object)
    if not isinstance(view, pd.DataFrame):
        cells = np.array(view, object) if isinstance(view, list) else np.asarray(view)
        cells = cells.reshape(len(cells), -1)
        if cells.dtype.kind in "biuf":
            return finite(cells), np.empty((len(cells), 0), object)
        view = pd.DataFrame(cells)
    numbers = [np.empty((len(view), 0), np.uint8)]
    text = [np.empty((len(view), 0), object)]
    for _, column in view.items():
        if column.dtype.kind == "O":
            column = column.astype(object).where(column.notna(), np.nan).infer_objects()
        if column.dtype.kind == "M":
            numbers.append(column.to_numpy("datetime64[s]").astype(np.int64))
        elif column.dtype.kind in "biuf":
            numbers.append(column.to_numpy(np.float64, na_value=np.nan))
        else:
            text.append(column.astype(object).where(column.notna(), "").map(str).to_numpy(object))
    return finite(np.column_stack(numbers)), np.column_stack(text)
