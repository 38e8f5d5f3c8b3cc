"""Members' rows among the rows of a stored matrix."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.stats import binom

from privguard.inspection.stored.columns import FEWEST_VALUES
from privguard.inspection.stored.matrices import Matrix, dense, directions, sketch, spread_sample
from privguard.inspection.stored.persons import Holders, Persons

WIDE = 5  # non-zero cells; a row with fewer can equal some counts or settings by chance
# How far a stored row may be from a record, as shares of that record's length and of the way to the next record.
_COPY = (1e-3, 0.01)  # float16 is within this
_NEAR_COPY = (0.1, 0.25)  # a randomised PCA, whose fit_transform and transform differ, is within this
_SUMMARIES = (np.min, np.median, np.max)


class Rows:
    """An index of the distinct rows of `records`, by their random projections."""

    def __init__(self, records: Matrix, persons: Persons) -> None:
        self.records = records
        self.persons = persons
        extremes = [dense(extreme).ravel().astype(np.float64) for extreme in (records.min(axis=0), records.max(axis=0))]
        sizes = np.abs(extremes).max(axis=0)
        self.weights = directions(len(sizes)) / np.where(sizes > 0, sizes, 1)[:, None]
        sketches = sketch(records, self.weights).astype(np.float32)
        whole_rows = sketches.view(f"V{sketches[0].nbytes}").ravel()
        _, first, row_of_record = np.unique(whole_rows, return_index=True, return_inverse=True)
        self.tree = KDTree(sketches[first], balanced_tree=False)
        self.lengths = np.linalg.norm(sketches, axis=1)[first]
        self.cells = (records != 0).sum(axis=1)[first]
        self.holders = persons.holders(row_of_record)
        sharing = np.bincount(self.holders.values, minlength=len(first)) != 1
        # Good and Turing's estimate of the chance that a new person's row equals one of these.
        self.repeat_rate = float(sharing[row_of_record].mean())

    def holders_in(self, stored: Matrix) -> Holders | None:
        """The persons whose distinctive rows are in `stored`, unless chance explains them."""
        if not sparse.issparse(stored) and len(stored) >= FEWEST_VALUES and (stored[1:] >= stored[:-1]).all():
            return None  # quantiles: each column is sorted on its own
        sketches = sketch(stored, self.weights)
        if len(self._matches(spread_sample(sketches), *_NEAR_COPY)) > 1:  # the wide search is slow
            near = self.holders.of(self._distinctive(self._matches(sketches, *_NEAR_COPY)))
            if near.beyond_chance():
                return near
        copies = self._matches(sketches, *_COPY)
        found = self._distinctive(copies)
        if 0 < found.sum() <= len(_SUMMARIES) and not sparse.issparse(self.records):
            # A scaler or an imputer keeps these, and where columns rise together they are one member's row.
            members = self.records[self.persons.member_records]
            summaries = np.stack([summary(members, axis=0) for summary in _SUMMARIES])
            found[self._matches(sketch(summaries, self.weights), *_COPY)] = False
        if not found.any():
            return None
        mostly_records = found.sum() > len(_SUMMARIES) and 2 * len(copies) >= len(sketches)
        telling = found.sum() if mostly_records else (found & (self.cells >= WIDE)).sum()
        unlike_new_persons = binom.sf(telling - 1, len(sketches), self.repeat_rate) < 0.01
        holders = self.holders.of(found)
        return holders if len(holders.members) and (unlike_new_persons or holders.beyond_chance()) else None

    def _matches(self, sketches: np.ndarray, tolerance: float, clearance: float) -> np.ndarray:
        """The distinct row that each sketch stands for, for those that stand for one."""
        longest = self.lengths.max()
        sketches = sketches[np.linalg.norm(sketches, axis=1) <= (1 + tolerance) * longest]
        sketches = sketches[np.isfinite(self.tree.query(sketches, distance_upper_bound=tolerance * longest)[0])]
        distances, rows = self.tree.query(sketches, k=2)
        limits = np.minimum(tolerance * self.lengths[rows[:, 0]], clearance * distances[:, 1])
        return rows[distances[:, 0] <= limits, 0]

    def _distinctive(self, rows: np.ndarray) -> np.ndarray:
        """As a mask. Zeros, and the rows of an identity matrix, copy nobody."""
        return (np.bincount(rows, minlength=len(self.cells)) > 0) & (self.cells > 1)
