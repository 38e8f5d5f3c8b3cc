"""The equations `A m = b` in the coins `m`, with the two forms that the matrix `A` [equation, record] takes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg.lapack import dtrtri

from privguard.inspection.equations.cholesky import WIDTH, Symmetric

_CHUNK_VALUES = 2**22
_SPARSE_SLOWDOWN = 200  # of a product of sparse matrices, for each multiplication
_DENSE_SHARE = 0.15  # of the records, that are in an equation
_MOST_WHITENED = 4096  # columns; more are only scaled
_NULL = 1e-10  # an eigenvalue below this share of the largest is rounding error

Fit = Literal["exact", "noisy", "proportional"]
"""Exact sums hold up to rounding and convergence. Noisy ones were drawn from a sample of the members. Proportional
ones, such as a network's weights, are near a sum in which each member has a coefficient of its own."""


def chunks(count: int, width: int) -> Iterator[slice]:
    """Of `count` rows with `width` values each."""
    step = max(_CHUNK_VALUES // max(width, 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


class Terms(ABC):
    """What each record would add to each sum."""

    shape: tuple[int, int]  # equations, records

    @abstractmethod
    def apply(self, coins: np.ndarray) -> np.ndarray:
        """From [record, k] to [equation, k]."""

    @abstractmethod
    def adjoint(self, sums: np.ndarray) -> np.ndarray:
        """From [equation, k] to [record, k]."""

    @abstractmethod
    def of_records(self, rows: slice, dtype: type = np.float64) -> np.ndarray:
        """[record, equation]"""

    @abstractmethod
    def squared_norms(self) -> np.ndarray:
        """[record]"""

    @abstractmethod
    def record_gram(self) -> Symmetric:
        """A'A"""

    def equation_gram(self, weights: np.ndarray, dtype: type = np.float64) -> Symmetric:
        """A diag(weights) A'. Its products may be taken in `dtype`."""
        equations, records = self.shape
        gram = Symmetric(equations)
        for rows in chunks(records, equations // 4):
            scaled = self.of_records(rows, dtype)
            scaled *= np.sqrt(weights[rows, None])
            gram.add_gram(scaled.T)
        return gram

    def gram_work(self) -> float:
        """About what `equation_gram` costs, in dense floating-point operations."""
        return self.shape[0] ** 2 * self.shape[1]

    @abstractmethod
    def product_work(self) -> float:
        """The same for `apply`, on one vector."""


class SparseTerms(Terms):
    """Those of trees: a record adds only to the sums of the leaves that it reaches. They are never copied whole."""

    def __init__(self, matrix: sparse.sparray) -> None:
        self._by_record = matrix.T.tocsr()
        self.shape = matrix.shape

    def _chunks(self) -> Iterator[slice]:
        return chunks(self.shape[1], self._by_record.nnz // (2 * self.shape[1]))

    def apply(self, coins: np.ndarray) -> np.ndarray:
        return self._by_record.T @ coins

    def adjoint(self, sums: np.ndarray) -> np.ndarray:
        return self._by_record @ sums

    def of_records(self, rows: slice, dtype: type = np.float64) -> np.ndarray:
        part = self._by_record[rows]
        part.data = part.data.astype(dtype)
        return part.toarray()

    def of_equations(self, places: np.ndarray) -> np.ndarray:
        """[record, equation]"""
        return self._by_record[:, places].toarray()

    def supports(self) -> np.ndarray:
        """A number [equation], shared by the nth equations of any two systems that have just the same records."""
        keys = np.random.default_rng(0).integers(2**30, size=self.shape[1]).astype(np.float64)
        totals = pd.Series(sum(self._by_record[rows].astype(bool).T @ keys[rows] for rows in self._chunks()))
        return np.asarray(totals + totals.groupby(totals).cumcount())

    def squared_norms(self) -> np.ndarray:
        return self._squared_norms

    @cached_property
    def _squared_norms(self) -> np.ndarray:
        return np.concatenate([self._by_record[rows].power(2).sum(axis=1) for rows in self._chunks()])

    def record_gram(self) -> Symmetric:
        gram = Symmetric(self.shape[1])
        order, dense = self._by_density
        for part in chunks(dense, gram.size // 2):
            gram.add_gram(self._by_record[:, order[part]].toarray())
        rest = self._by_record[:, order[dense:]]

        def add(columns: slice, block: np.ndarray) -> None:
            block += (rest[: columns.stop] @ rest[columns].T).toarray()

        gram.fill(add)
        return gram

    @cached_property
    def _by_density(self) -> tuple[np.ndarray, int]:
        """The equations, fullest first, and how many of them are best multiplied as dense arrays.

        A tree's few large leaves hold most records, and so would take nearly all the time of a sparse product.
        """
        sizes = sum(np.bincount(self._by_record[rows].indices, minlength=self.shape[0]) for rows in self._chunks())
        full = np.count_nonzero(sizes > _DENSE_SHARE * self.shape[1])
        return np.argsort(-sizes, kind="stable"), min(math.ceil(full / WIDTH) * WIDTH, self.shape[0])

    def equation_gram(self, weights: np.ndarray, dtype: type = np.float64) -> Symmetric:
        order, dense = self._by_density
        gram = Symmetric(self.shape[0], order)

        def add(matrix: sparse.csr_array, full: np.ndarray, columns: slice, block: np.ndarray) -> None:
            if columns.start >= dense:
                own = matrix[columns]
                block[:dense] += (own @ full).T
                block[dense:] += (matrix[dense : columns.stop] @ own.T).toarray()

        for rows in chunks(self.shape[1], max(dense, self._by_record.nnz // self.shape[1]) // 2):
            matrix = self._by_record[rows].T.tocsr()[order]
            matrix.data *= np.sqrt(weights[rows])[matrix.indices]
            full = matrix[:dense].astype(dtype).T.toarray(order="C")
            gram.add_gram(full.T)
            gram.fill(partial(add, matrix, full))
        return gram

    def gram_work(self) -> float:
        return min(_SPARSE_SLOWDOWN * self._by_record.nnz**2 / self.shape[1], super().gram_work())

    def product_work(self) -> float:
        return _SPARSE_SLOWDOWN * self._by_record.nnz / 8


class OuterTerms(Terms):
    """Those of linear layers: a record adds the outer product of its `inputs` and its `errors` to each layer."""

    def __init__(self, layers: Sequence[tuple[Any, np.ndarray]]) -> None:
        self._layers = layers
        self._sizes = [inputs.shape[1] * errors.shape[1] for inputs, errors in layers]
        self.shape = sum(self._sizes), len(layers[0][1])

    @classmethod
    def stacked(cls, parts: Sequence["OuterTerms"]) -> "OuterTerms":
        return cls([layer for part in parts for layer in part._layers])

    def apply(self, coins: np.ndarray) -> np.ndarray:
        def total(coin: np.ndarray) -> np.ndarray:
            sums = (inputs.T @ (errors * coin[:, None].astype(errors.dtype)) for inputs, errors in self._layers)
            return np.concatenate([part.ravel() for part in sums])

        return np.column_stack([total(coin) for coin in coins.T])

    def adjoint(self, sums: np.ndarray) -> np.ndarray:
        products = np.zeros((self.shape[1], sums.shape[1]))
        for (inputs, errors), part in zip(self._layers, np.split(sums, np.cumsum(self._sizes)[:-1]), strict=True):
            for index, weights in enumerate(part.T.astype(errors.dtype, order="C")):
                layer = weights.reshape(inputs.shape[1], errors.shape[1])
                products[:, index] += np.einsum("ro,ro->r", inputs @ layer, errors)
        return products

    def of_records(self, rows: slice, dtype: type = np.float64) -> np.ndarray:
        outer = (_dense(inputs[rows])[:, :, None] * errors[rows, None] for inputs, errors in self._layers)
        return np.hstack([part.reshape(len(part), -1) for part in outer], dtype=dtype)

    def squared_norms(self) -> np.ndarray:
        return self._squared_norms

    @cached_property
    def _squared_norms(self) -> np.ndarray:
        return np.sum([(inputs**2).sum(axis=1) * (errors**2).sum(axis=1) for inputs, errors in self._layers], axis=0)

    def record_gram(self) -> Symmetric:
        gram = Symmetric(self.shape[1])

        def add(columns: slice, block: np.ndarray) -> None:
            above = slice(columns.stop)
            for inputs, errors in self._layers:
                block += _dense(inputs[above] @ inputs[columns].T) * (errors[above] @ errors[columns].T)

        gram.fill(add)
        return gram

    def product_work(self) -> float:
        return sum(inputs.size * errors.shape[1] for inputs, errors in self._layers)


@dataclass(frozen=True, eq=False)
class Equations:
    terms: Terms
    sums: np.ndarray  # [equation]
    fit: Fit
    noise: float  # a sum's variance, as a share of the mean sum of its squared terms
    share: float  # of the candidates, that the sums are over
    is_linear: bool = False  # they are a linear model's, whose answers give them away


@dataclass(frozen=True, eq=False)
class StoredSums:
    """All the sums that were read from one model's file."""

    parts: Sequence[Equations] = ()
    unread: str | None = None  # what else it holds that may give members away
    scores: np.ndarray | None = None  # [record], from parts too large to keep, which were solved as they were read
    work: float = 0  # that those took
    spared: tuple[np.ndarray, ...] = ()  # learned numbers that nothing reads, too few to give members away

    @property
    def is_read(self) -> bool:
        return bool(self.parts) or self.scores is not None

    def __add__(self, other: "StoredSums") -> "StoredSums":
        """Only the first may have `scores`."""
        parts, spared = [*self.parts, *other.parts], self.spared + other.spared
        return replace(self, parts=parts, unread=self.unread or other.unread, spared=spared)


def with_linear_parts_stacked(sums: StoredSums, share: float) -> StoredSums:
    """Linear models' exact sums over the same `share` of the records say far more as one system than one by one."""
    alike = [part for part in sums.parts if part.is_linear and part.fit == "exact" and part.share == share]
    if not alike:
        return sums
    terms = OuterTerms.stacked([cast(OuterTerms, part.terms) for part in alike])
    stacked = np.concatenate([part.sums for part in alike])
    system = Equations(terms, stacked, "exact", max(part.noise for part in alike), share, is_linear=True)
    return replace(sums, parts=[system, *(part for part in sums.parts if part not in alike)])


def _whitener(values: Any, weights: np.ndarray, damping: float) -> Any:
    """The map after which the columns are uncorrelated and equally large, over records with these weights."""
    if sparse.issparse(values) or values.shape[1] > _MOST_WHITENED:
        energies = weights @ values**2
        directions = sparse.eye_array(len(energies), format="csc")
    else:
        rooted = values * np.sqrt(weights)[:, None].astype(values.dtype)
        if damping:
            return _damped_whitener((rooted.T @ rooted).astype(np.float64), damping).astype(values.dtype)
        sizes = np.linalg.norm(rooted, axis=0)
        sizes[sizes == 0] = 1
        rooted /= sizes  # columns may differ in size by more than an eigensolver resolves
        energies, directions = np.linalg.eigh((rooted.T @ rooted).astype(np.float64))
        directions /= sizes[:, None]
    kept = np.flatnonzero(energies > _NULL * energies.max(initial=0))
    scales = (energies[kept] + damping * energies.mean()) ** -0.5
    return (directions[:, kept] @ sparse.diags_array(scales)).astype(values.dtype)


def _damped_whitener(gram: np.ndarray, damping: float) -> np.ndarray:
    """Any root of the inverse serves, and a Cholesky factor's takes a tenth of the time of the eigenvectors."""
    if not gram.any():
        return gram[:, :0]
    gram[np.diag_indices(len(gram))] += damping * gram.trace() / len(gram)
    return dtrtri(np.linalg.cholesky(gram).T)[0]


def layer_equations(
    layers: Sequence[tuple[Any, np.ndarray, np.ndarray]], damping: float = 0
) -> tuple[Terms, np.ndarray]:
    """From each layer's inputs [record, in], errors [record, out] and their stored sum [in, out].

    What an optimizer leaves unconverged is largest along the directions in which the records vary most, so the
    equations are whitened. `damping` spares the weak directions, where a network keeps its random start.
    """
    factors = []
    sums = []
    for inputs, errors, stored in layers:
        inputs = sparse.csr_array(inputs) if sparse.issparse(inputs) else inputs
        across = _whitener(inputs, (errors**2).sum(axis=1), damping)
        inputs = inputs @ across
        sizes = (inputs**2).sum(axis=1)
        width = float(sizes @ (errors**2).sum(axis=1))  # so that each layer's equations are equally large
        along = _whitener(errors, sizes, damping) * width**0.5
        factors.append((inputs, errors @ along))
        sums.append((across.T @ stored @ along).ravel())
    return OuterTerms(factors), np.concatenate(sums).astype(np.float64)


def leaf_terms(leaves: np.ndarray, values: np.ndarray | float, count: int) -> sparse.csr_array:
    """[leaf, record]: each record adds its value to the one of `count` leaves that it reaches."""
    records = len(leaves)
    starts = np.arange(records + 1, dtype=np.int32)
    cells = np.broadcast_to(values, records).astype(np.float64), leaves.astype(np.int32), starts
    return sparse.csc_array(cells, shape=(count, records)).tocsr()


class LeafSums(NamedTuple):
    """One kind of sum, for each node of one tree."""

    terms: sparse.csr_array  # [node, record]
    stored: np.ndarray  # [node]
    least_size: np.ndarray | float = 0  # where terms cancel, their rounding error is a share of this

    @property
    def reached(self) -> np.ndarray:
        """The nodes that have terms."""
        return np.flatnonzero(np.diff(self.terms.indptr))


def _scaled(part: LeafSums) -> tuple[sparse.csc_array, np.ndarray]:
    sizes = np.sqrt(part.terms.power(2).sum(axis=1))
    kept = np.flatnonzero(sizes)
    sizes = np.maximum(sizes, part.least_size)[kept]
    terms = part.terms[kept]
    terms.data /= np.repeat(sizes, np.diff(terms.indptr))
    return terms.tocsc(), part.stored[kept] / sizes


def leaf_equations(parts: Sequence[LeafSums]) -> tuple[Terms, np.ndarray]:
    """Each equation is scaled to length 1, and one with no terms is dropped.

    The terms are written straight to their places by record, since stacking and transposing would copy them twice.
    """
    starts = np.zeros(parts[0].terms.shape[1] + 1, np.int32)
    for terms, _ in map(_scaled, parts):
        starts += terms.indptr
    values, equations = np.empty(starts[-1]), np.empty(starts[-1], np.int32)
    free = starts[:-1].copy()
    sums = []
    count = 0
    for terms, stored in map(_scaled, parts):
        lengths = np.diff(terms.indptr)
        places = np.repeat(free - terms.indptr[:-1], lengths) + np.arange(terms.nnz)
        values[places] = terms.data
        equations[places] = count + terms.indices
        free += lengths
        sums.append(stored)
        count += len(stored)
    matrix = sparse.csc_array((values, equations, starts), shape=(count, len(free)))
    return SparseTerms(matrix), np.concatenate(sums)
