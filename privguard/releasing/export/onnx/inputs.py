"""The graph's inputs: those of the original file, or else one for each column, or one array."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import pandas as pd

from privguard.data import match_names
from privguard.data.names import listed
from privguard.data.values import MISSING, as_floats
from privguard.releasing.export.onnx.graph import Graph, Matrix, declared, dtype_of, refusal, shape_of
from privguard.releasing.export.onnx.spellings import NUMBER, any_of, patterns

ARRAY = "input"


@dataclass(frozen=True)
class Column:
    """Of a matrix, or else of the records. What first reads one of the records' decides whether it is text."""

    place: int
    matrix: Matrix | None = None
    fill: Any = np.nan  # an imputer's, for its missing cells


def columns_of(matrix: Matrix) -> list[Column]:
    return [Column(place, matrix) for place in range(matrix.width)]


def places_by_name(wanted: Iterable[object], available: Iterable[object]) -> list[int | None]:
    """skl2onnx names an input for its column, with underscores for other signs."""
    wanted, available = list(wanted), list(available)
    plain = match_names(*([re.sub(r"\W", "_", str(name)) for name in names] for names in (wanted, available)))
    return [other if at is None else at for at, other in zip(match_names(wanted, available), plain, strict=True)]


def is_one_array(inputs: Sequence[Any], shape: Sequence[int], width: int) -> bool:
    """Whether those inputs, of which the first has that shape, take all the values of a record together."""
    return len(inputs) == 1 and (math.prod(shape) == width or -1 in shape)


class Inputs:
    """`names` are those of the model's columns, if it takes a table. `shape` is that of one record."""

    def __init__(
        self, graph: Graph, original: onnx.GraphProto | None, names: Sequence[str] | None, shape: tuple[int, ...]
    ) -> None:
        self.graph = graph
        self.names = names
        self.shape = shape
        self.width = math.prod(shape)
        self._declared: dict[int, onnx.ValueInfoProto] = {}  # by their order
        self._is_settled = original is not None
        if original is not None:
            weights = {constant.name for constant in original.initializer}
            kept = [one for one in original.input if one.name not in weights]
            self._declared = {at: declared(one.name, dtype_of(one), shape_of(one)) for at, one in enumerate(kept)}

    @property
    def declared(self) -> list[onnx.ValueInfoProto]:
        return [self._declared[place] for place in sorted(self._declared)]

    @property
    def columns(self) -> list[Column]:
        return [Column(place) for place in range(self.width)]

    @property
    def is_array(self) -> bool:
        if not self._is_settled:
            return self.names is None
        return self.names is None or is_one_array(self.declared, shape_of(self._declared[0]), self.width)

    def array(self, dtype: Any) -> Matrix:
        """All the values of each record, in the type of the input. That is `dtype` unless the original has another."""
        given = self._declared.setdefault(0, declared(ARRAY, dtype, self.shape))
        shape = shape_of(given)
        is_reordered = min(len(shape), len(self.shape)) == 3 and -1 not in shape and shape != self.shape
        if is_reordered or not is_one_array(self.declared, shape, self.width):
            raise refusal(f"the original does not take one array of the shape {self.shape}, as the new model does")
        return self._as_matrix(given, self.width)

    def _as_matrix(self, given: onnx.ValueInfoProto, width: int) -> Matrix:
        name = given.name if len(shape_of(given)) == 1 else self.graph.add("Reshape", given.name, [-1, width])
        return Matrix(name, width, dtype_of(given))

    def _found(self, column: Column, dtype: Any) -> tuple[Matrix, int]:
        """The matrix that holds it, and its place there."""
        if column.matrix:
            return column.matrix, column.place
        if self.is_array:
            return self.array(dtype), column.place
        assert self.names is not None
        name = self.names[column.place]
        if not self._is_settled:
            return self._as_matrix(self._declared.setdefault(column.place, declared(name, dtype, [1])), 1), 0
        [place] = places_by_name([name], [one.name for one in self.declared])
        if place is None or shape_of(self._declared[place]) not in ((), (1,), (-1,)):
            raise refusal(
                f"the original has no input for '{name}' alone, nor one matrix for all of {listed(self.names)}. "
                "Give the columns that it takes, and leave out others with --drop"
            )
        return self._as_matrix(self._declared[place], 1), 0

    def _alone(self, matrix: Matrix, place: int) -> Matrix:
        if matrix.width == 1:
            return matrix
        return Matrix(self.graph.add("Gather", matrix.name, [place], axis=1), 1, matrix.dtype)

    def _as_numbers(self, matrix: Matrix) -> Matrix:
        if matrix.dtype in (np.float32, np.float64):
            return matrix
        if matrix.dtype == np.dtype(object):
            is_number = self.graph.add("RegexFullMatch", matrix.name, pattern=NUMBER)
            matrix = Matrix(self.graph.add("Where", is_number, matrix.name, np.array("NaN")), matrix.width, object)
        return self.graph.as_type(matrix, np.float64)

    def numbers(self, columns: Sequence[Column]) -> Matrix:
        """Side by side, as float32 if all of them are, and otherwise as float64."""
        graph = self.graph
        array = self.array(np.float64) if self.is_array and not all(one.matrix for one in columns) else None
        found = [(array, one.place) if array and not one.matrix else self._found(one, np.float64) for one in columns]
        sources = {matrix: self._as_numbers(matrix) for matrix in dict.fromkeys(matrix for matrix, _ in found)}
        dtype = np.result_type(*{matrix.dtype for matrix in sources.values()})
        parts = [graph.as_type(matrix, dtype).name for matrix in sources.values()]
        name = parts[0] if len(parts) == 1 else graph.add("Concat", *parts, axis=1)
        ends = np.cumsum([matrix.width for matrix in sources])
        starts = {matrix: end - matrix.width for matrix, end in zip(sources, ends, strict=True)}
        order = [starts[matrix] + place for matrix, place in found]
        if order != list(range(ends[-1])):
            name = graph.add("Gather", name, order, axis=1)
        fills = np.array([one.fill for one in columns], dtype)
        if not np.isnan(fills).all():
            name = graph.add("Where", graph.add("IsNaN", name), fills, name)
        return Matrix(name, len(columns), dtype)

    def looked_up(
        self, column: Column, categories: Sequence[Any], table: np.ndarray, blanks: Iterable[str] = MISSING
    ) -> str:
        """Each cell's row of the table, which has one for each category, one for a missing cell, and one for the rest.

        Text is missing if it is one of the `blanks`, and no category.
        """
        graph = self.graph
        is_text = not categories or any(isinstance(category, str) for category in categories)
        cells = self._alone(*self._found(column, object if is_text else np.float64))
        if cells.dtype == np.dtype(object):
            wanted = [*patterns(categories), any_of(blanks), "(?s).*"]
            matches = [graph.add("RegexFullMatch", cells.name, pattern=pattern) for pattern in wanted]
        else:
            cells = self._as_numbers(cells)
            codes = as_floats(pd.Series(categories, dtype=object))
            if len(codes) and np.isnan(codes).all():
                raise refusal(f"the original takes numbers where the new model has the categories {listed(categories)}")
            is_missing = graph.add("IsNaN", cells.name)
            is_equal = graph.add("Equal", cells.name, codes.astype(cells.dtype))
            matches = [is_equal, is_missing, graph.add("Not", is_missing)]
        first = graph.add("ArgMax", graph.cast(graph.add("Concat", *matches, axis=1), np.uint8), axis=1, keepdims=0)
        return graph.add("Gather", table.reshape(len(table), -1), first)
