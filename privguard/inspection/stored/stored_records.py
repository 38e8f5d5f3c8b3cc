"""A search of everything that a model stores for its members' rows, values and words."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from privguard.inspection.stored.columns import FEWEST_VALUES, Alignment, Columns
from privguard.inspection.stored.matrices import Matrix, coded, dense, finite, numbers_and_text, transposed
from privguard.inspection.stored.numbers import Numbers
from privguard.inspection.stored.persons import HANDFUL, Holders, Persons
from privguard.inspection.stored.rows import WIDE, Rows
from privguard.inspection.stored.words import Words

_LIST_SHARE = 0.01
_PAIR_DISCOUNT = 5  # so many times more members make a list when each shares a value with another

Kind = Literal["rows", "values", "statistics"]


@dataclass(frozen=True)
class Disclosure:
    """What one place in the model gives away. It holds no stored value."""

    place: str
    kind: Kind  # "values" are ids, categories and words; "statistics", such as bin edges, equal members' numbers
    members: int  # persons singled out
    blocks: bool  # the file lists members; if not, the finding is worth a mention only


def stored_records(
    contents: Iterable[tuple[str, Any]], views: Iterable[Any], member: np.ndarray, units: np.ndarray
) -> list[Disclosure]:
    """The places that single members out, worst first.

    `contents` are (place, value): numeric arrays, sparse matrices and arrays of strings. Each of `views` is all the
    records in one form: a table, an array, a sparse matrix or a list of texts. `member` and `units` are [record].
    A member is singled out by a row or a value that at most two persons have, and no non-member.
    """
    persons = Persons(member, units)
    strings = defaultdict(set)
    arrays = []
    text_tables = []
    for place, value in contents:
        if value.dtype.kind in "OU":
            strings[place].update(value.ravel().tolist())
            if value.ndim > 1:
                text_tables.append((place, coded(value.astype(object))))
        elif min(value.shape):
            arrays.append((place, finite(value)))

    words = Words(strings, persons)
    found: dict[tuple[str, Kind], list[Holders]] = defaultdict(list)
    copies: set[int] = set()
    with np.errstate(over="ignore", invalid="ignore"):  # stored numbers may be past float32
        for view in views:
            numbers, text = numbers_and_text(view)
            for place, kind, holders in _View(numbers, persons).search(arrays, copies):
                found[place, kind].append(holders)
            for place, kind, holders in _View(coded(text), persons).search(text_tables, copies):
                if kind == "rows":
                    found[place, kind].append(holders)
            for column in text.T:
                words.read_column(column)
            if isinstance(view, pd.DataFrame):
                words.read_indicators(view)
    for place, holders in words.holders():
        found[place, "values"].append(holders)
    return _findings(found, int(persons.member.sum()))


def _findings(found: dict[tuple[str, Kind], list[Holders]], members: int) -> list[Disclosure]:
    """One copied row blocks. Values block when they name 1% of the members, and more than a handful."""
    list_length = max(_LIST_SHARE * members, min(HANDFUL, members / 2))
    counts = {key: len(set().union(*(holders.members for holders in groups))) for key, groups in found.items()}
    findings = []
    for (place, kind), count in counts.items():
        if kind == "rows":
            findings.append(Disclosure(place, kind, count, blocks=True))
        elif count <= counts.get((place, "rows"), 0):
            continue
        elif kind == "values":
            lone = len(set().union(*(holders.lone_members for holders in found[place, kind])))
            findings.append(Disclosure(place, kind, count, blocks=max(lone, count / _PAIR_DISCOUNT) >= list_length))
        elif count >= list_length and (place, "values") not in counts:
            findings.append(Disclosure(place, kind, count, blocks=False))
    return sorted(findings, key=lambda finding: (not finding.blocks, -finding.members, finding.place))


class _View:
    """The records as one matrix, with indexes that are built when an array first needs them."""

    def __init__(self, records: Matrix, persons: Persons) -> None:
        self.records = records
        self.persons = persons
        self.width = records.shape[1]
        self.numbers: dict[int, Numbers] = {}

    @cached_property
    def rows(self) -> Rows:
        return Rows(self.records, self.persons)

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.records, self.persons.member_records)

    def search(self, arrays: list[tuple[str, Matrix]], copies: set[int]) -> Iterator[tuple[str, Kind, Holders]]:
        """`copies` gains the ids of arrays that hold rows, and later views spare those the search by columns."""
        if not self.width:
            return
        for place, array in arrays:
            layouts = self._layouts(array)
            whole = [self.rows.holders_in(matrix) for matrix in layouts if matrix.shape[1] == self.width > 1]
            hits: list[tuple[Kind, Holders | None]] = [("rows", holders) for holders in whole]
            if not any(whole) and id(array) not in copies:
                hits = [hit for matrix in layouts for hit in self._search_columns(matrix)]
            for kind, holders in hits:
                if holders is None:
                    continue
                if kind == "rows":
                    copies.add(id(array))
                yield place, kind, holders

    def _layouts(self, array: Matrix) -> list[Matrix]:
        """The matrices as which an array may hold records, one to a row."""
        if sparse.issparse(array):
            return [array, transposed(array)]
        layouts = [array.reshape(len(array), -1), array.reshape(-1, array.shape[-1]).T]
        if array.ndim == 1:
            layouts = [np.unique(array)[:, None], array[None]]
        flattened = self.width >= WIDE and array.size % self.width == 0
        if flattened and all(matrix.shape[1] != self.width for matrix in layouts):
            layouts.append(array.reshape(-1, self.width))
        return layouts

    def _search_columns(self, stored: Matrix) -> Iterator[tuple[Kind, Holders | None]]:
        """For a matrix that has only some of the records' columns, or others beside them."""
        if stored.shape[0] < FEWEST_VALUES:
            return
        if stored.shape[1] > 1 and len(ordered := self.columns.by_order(stored)) > 1:
            shared = self.records[:, list(ordered)]
            yield "rows", Rows(shared, self.persons).holders_in(shared[self.persons.member_records])
            return
        by_values = self.columns.by_values(stored)
        for alignment in (self.columns.by_position(stored), by_values):
            if len(alignment) > 1 and (holders := self._partial_rows(stored, alignment)):
                yield "rows", holders
                return
        for column, at in by_values.items():
            if column not in self.numbers:
                self.numbers[column] = Numbers(dense(self.records[:, [column]]).ravel(), self.persons)
            holders, listed = self.numbers[column].holders_in(dense(stored[:, [at]]).ravel())
            yield "values" if listed else "statistics", holders

    def _partial_rows(self, stored: Matrix, alignment: Alignment) -> Holders | None:
        part = stored[:, list(alignment.values())]
        return Rows(self.records[:, list(alignment)], self.persons).holders_in(part)
