"""A symmetric matrix in half the memory of a square one, and its Cholesky factor.

The factor is worked out in blocks. Unlike SciPy's LAPACK, that lets other threads run, and works on a GPU too.
"""

from collections.abc import Iterator

import numpy as np
import torch

from privguard.training.products import product

WIDTH = 512  # of a block


class Symmetric:
    """Each block of columns is kept down to its last row on the diagonal. `order` [row] permutes rows and columns."""

    def __init__(self, size: int, order: np.ndarray | None = None) -> None:
        self.size = size
        self.order = np.arange(size) if order is None else order
        self._columns = [slice(start, min(start + WIDTH, size)) for start in range(0, size, WIDTH)]
        self._blocks = [np.zeros((columns.stop, columns.stop - columns.start)) for columns in self._columns]

    def __iter__(self) -> Iterator[tuple[slice, np.ndarray]]:
        return zip(self._columns, self._blocks, strict=True)

    def add_gram(self, vectors: np.ndarray) -> None:
        """Of `vectors` [row, value], which may be for the first few blocks alone."""
        for columns, block in self:
            if columns.start < len(vectors):
                block += vectors[: columns.stop] @ vectors[columns].T

    def divided(self, divisor: float) -> "Symmetric":
        result = Symmetric(self.size, self.order)
        for ours, theirs in zip(self._blocks, result._blocks, strict=True):
            np.divide(ours, divisor, out=theirs)
        return result


class Cholesky:
    """The upper triangular U for which U'U is the `matrix` plus a `diagonal`. It takes over the matrix's memory."""

    def __init__(self, matrix: Symmetric, diagonal: np.ndarray | float, device: torch.device) -> None:
        self._order = matrix.order
        self._device = device
        self._blocks: list[tuple[slice, torch.Tensor]] = []
        added = np.broadcast_to(diagonal, matrix.size)[matrix.order]
        for columns, values in matrix:
            values[columns] += np.diag(added[columns])
            block = torch.from_numpy(values).to(device)
            above = self._forward(block[: columns.start])
            block[columns] = torch.linalg.cholesky(block[columns] - product(above.T, above), upper=True)
            self._blocks.append((columns, block))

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
        parts = []
        for columns, block in self._blocks:
            identity = torch.eye(
                len(self._order) - columns.start, block.shape[1], dtype=block.dtype, device=block.device
            )
            parts.append(self._forward(identity, columns.start).square_().sum(dim=0))
        return torch.cat(parts).cpu().numpy()[self._order.argsort()]
