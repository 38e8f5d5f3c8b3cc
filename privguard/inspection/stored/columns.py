"""Which of the records' columns a stored column was copied from."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from privguard.inspection.stored.matrices import Matrix, directions, sketch, spread_sample, transposed

FEWEST_VALUES = 5  # fewer different ones fit many columns
_LOW_BITS = np.uint64(2**32 - 1)

Alignment = dict[int, int]  # a stored column for each of the records' columns that has one


def _keys(values: np.ndarray) -> np.ndarray:
    """The value as a float32 in the high bits, which leaves the low ones for a column's number."""
    return (values.astype(np.float32) + np.float32(0)).view(np.uint32).astype(np.uint64) << np.uint64(32)


def _shapes(matrix: Matrix) -> np.ndarray:
    """A sketch of each column that shifting and scaling leave alone. It is 0 for a constant column."""
    weights = directions(matrix.shape[0])
    columns = transposed(matrix)
    sketches = sketch(columns, weights - weights.mean(axis=0))
    lengths = np.linalg.norm(sketches, axis=1, keepdims=True)
    varies = lengths > 1e-9 * np.linalg.norm(sketch(columns, weights), axis=1, keepdims=True)
    return np.divide(sketches, lengths, out=np.zeros_like(sketches), where=varies)


class Columns:
    """An index of the values in each column of `records`."""

    def __init__(self, records: Matrix, member_records: np.ndarray) -> None:
        self.records = records
        self.member_records = member_records
        if sparse.issparse(records):
            self.keys, self.counts = np.unique(
                _keys(records.data) | records.indices.astype(np.uint64), return_counts=True
            )
            return
        found = [np.unique(column.astype(np.float32), return_counts=True) for column in records.T]
        keys = np.concatenate([_keys(values) | np.uint64(at) for at, (values, _) in enumerate(found)])
        order = np.argsort(keys)
        self.keys = keys[order]
        self.counts = np.concatenate([counts.astype(np.int32) for _, counts in found])[order]

    def by_position(self, stored: Matrix) -> Alignment:
        """The columns of an equally wide matrix whose values fit. A cross-fitted encoder, for one, changes others."""
        width = self.records.shape[1]
        if stored.shape[1] != width or not len(self.keys):
            return {}
        probes = _keys(spread_sample(stored))
        keys = probes | np.arange(width, dtype=np.uint64)
        known = self.keys.take(np.searchsorted(self.keys, keys), mode="clip") == keys
        return {int(at): int(at) for at in np.flatnonzero((known | (probes == 0)).all(axis=0))}

    def by_values(self, stored: Matrix) -> Alignment:
        """For each varied column, the one in which its values are likeliest, if that has at least half of them."""
        probes = np.sort(_keys(spread_sample(stored)), axis=0)
        distinct = np.diff(probes, axis=0, prepend=_LOW_BITS) != 0
        varied = np.flatnonzero(distinct.sum(axis=0) >= FEWEST_VALUES)
        starts = np.searchsorted(self.keys, probes[:, varied])
        ends = np.searchsorted(self.keys, probes[:, varied] | _LOW_BITS)
        distinct = distinct[:, varied]
        known = distinct & (ends > starts)
        alignment: Alignment = {}
        for at in np.flatnonzero(2 * known.sum(axis=0) >= distinct.sum(axis=0)):
            spans = zip(starts[known[:, at], at], ends[known[:, at], at], strict=True)
            entries = np.concatenate([np.arange(start, end) for start, end in spans])
            columns = (self.keys[entries] & _LOW_BITS).astype(np.intp)
            shared = np.bincount(columns)
            likelihood = np.bincount(columns, weights=np.log(self.counts[entries]))
            best = int(np.where(shared == shared.max(), likelihood, -1).argmax())
            if 2 * shared[best] >= distinct[:, at].sum():
                alignment.setdefault(best, int(varied[at]))
        return alignment

    def by_order(self, stored: Matrix) -> Alignment:
        """The columns that hold every member in order, however they were shifted and scaled."""
        if stored.shape[0] != len(self.member_records) or stored.shape[0] < FEWEST_VALUES:
            return {}
        shapes = _shapes(stored)
        distances, columns = self._member_shapes.query(shapes, distance_upper_bound=1e-4)
        return {int(columns[at]): int(at) for at in np.flatnonzero(np.isfinite(distances) & shapes.any(axis=1))}

    @cached_property
    def _member_shapes(self) -> KDTree:
        return KDTree(_shapes(self.records[self.member_records]))
