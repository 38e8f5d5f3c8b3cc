"""A symmetric matrix in half the memory of a square one, and its Cholesky factor.

The factor is worked out in blocks. Unlike SciPy's LAPACK, that lets other threads run, and works on a GPU too.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from privguard.training.products import product
from privguard.training.run.cores import in_threads

WIDTH = 512  # of a block


class Symmetric:
    """Each block of columns is kept down to its last row on the diagonal. `order` [row] permutes rows and columns."""

    def __init__(self, size: int, order: np.ndarray | None = None) -> None:
        self.size = size
        self.order = np.arange(size) if order is None else order
        self._columns = [slice(start, min(start + WIDTH, size)) for start in range(0, size, WIDTH)]
        lengths = [columns.stop * (columns.stop - columns.start) for columns in self._columns]
        self._values = np.zeros(sum(lengths))  # one piece, which goes back to the system when it is freed
        parts = np.split(self._values, np.cumsum(lengths)[:-1])
        self._blocks = [part.reshape(columns.stop, -1) for columns, part in zip(self._columns, parts, strict=False)]

    def __iter__(self) -> Iterator[tuple[slice, np.ndarray]]:
        return zip(self._columns, self._blocks, strict=True)

    def fill(self, add: Callable[[slice, np.ndarray], None]) -> None:
        """Call `add` with each block's columns and values, the largest first and side by side."""
        in_threads(lambda pair: add(*pair), list(self)[::-1])

    def add_gram(self, vectors: np.ndarray) -> None:
        """Of `vectors` [row, value], which may be for the first few blocks alone."""

        def add(columns: slice, block: np.ndarray) -> None:
            if columns.start < len(vectors):
                block += vectors[: columns.stop] @ vectors[columns].T

        self.fill(add)

    def divided(self, divisor: float) -> "Symmetric":
        result = Symmetric(self.size, self.order)
        np.divide(self._values, divisor, out=result._values)
        return result


class Cholesky:
    """The upper triangular U for which U'U is the `matrix` plus a `diagonal`. It takes over the matrix's memory."""

    def __init__(self, matrix: Symmetric, diagonal: np.ndarray | float, device: torch.device) -> None:
        self._order = matrix.order
        self._device = device
        added = np.broadcast_to(diagonal, matrix.size)[matrix.order]
        for columns, values in matrix:
            values[columns] += np.diag(added[columns])
        self._blocks = [(columns, torch.from_numpy(values).to(device)) for columns, values in matrix]
        for index, (rows, block) in enumerate(self._blocks):
            own_and_later = [later for _, later in self._blocks[index:]]
            in_threads(partial(_subtract_above, rows, block), own_and_later[::-1])
            block[rows] = torch.linalg.cholesky(block[rows], upper=True)
            in_threads(partial(_divide, rows, block), own_and_later[1:])

    def _forward(self, values: torch.Tensor, first: int = 0) -> torch.Tensor:
        """Solve U'x = `values` in place. Their rows before `first`, which starts a block, are zero and left out."""
        for rows, block in self._blocks[first // WIDTH :]:
            own = values[rows.start - first : rows.stop - first]
            own -= product(block[first : rows.start].T, values[: rows.start - first])
            own.copy_(torch.linalg.solve_triangular(block[rows].T, own, upper=False))
        return values

    def _placed(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.require(values[self._order], np.float64, "C")).to(self._device)

    def solve(self, values: np.ndarray) -> np.ndarray:
        """The matrix's inverse times `values` [row, k]."""
        solved = self._forward(self._placed(values))
        for rows, block in reversed(self._blocks):
            solved[rows] = torch.linalg.solve_triangular(block[rows], solved[rows], upper=True)
            solved[: rows.start] -= product(block[: rows.start], solved[rows])
        return solved.cpu().numpy()[self._order.argsort()]

    def quadratic_forms(self, values: np.ndarray) -> np.ndarray:
        """[k]: each column of `values` [row, k], times the inverse, times itself."""
        return self._forward(self._placed(values)).square_().sum(dim=0).cpu().numpy()

    def inverse_diagonal(self) -> np.ndarray:
        def part(pair: tuple[slice, torch.Tensor]) -> torch.Tensor:
            columns, block = pair
            shape = len(self._order) - columns.start, block.shape[1]
            identity = torch.eye(*shape, dtype=block.dtype, device=block.device)
            return self._forward(identity, columns.start).square_().sum(dim=0)

        return torch.cat(in_threads(part, self._blocks)).cpu().numpy()[self._order.argsort()]


def _subtract_above(rows: slice, block: torch.Tensor, later: torch.Tensor) -> None:
    """Take off what the finished rows explain. `block` is the one that has these `rows` on the diagonal."""
    later[rows] -= product(block[: rows.start].T, later[: rows.start])


def _divide(rows: slice, block: torch.Tensor, later: torch.Tensor) -> None:
    later[rows] = torch.linalg.solve_triangular(block[rows].T, later[rows], upper=False)
