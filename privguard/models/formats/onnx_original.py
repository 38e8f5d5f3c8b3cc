"""An ONNX file, given as `--model`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from privguard.data import Dataset, Features, match_names
from privguard.data.names import listed
from privguard.data.values import is_text, with_columns
from privguard.errors import InputError, blame
from privguard.models.formats.onnx_runtime import likely_codings
from privguard.models.original import Original


@dataclass(frozen=True, eq=False)
class OriginalOnnx(Original):
    """It takes one input for each column, or one matrix in which categories have pandas' codes."""

    @property
    def _inputs(self) -> Sequence[Any]:
        graph = self.trained.graph.graph
        weights = {one.name for one in graph.initializer}
        return [one for one in graph.input if one.name not in weights]

    @property
    def goes_by_position(self) -> bool:
        return len(self._inputs) == 1

    def _columns(self, table: pd.DataFrame) -> list[str]:
        places = match_names([one.name for one in self._inputs], [re.sub(r"\W", "_", str(name)) for name in table])
        if None in places:
            raise InputError(
                f"{self.name} takes columns that the data lacks: {listed(one.name for one in self._inputs)}."
            )
        return list(table.columns[places])

    def with_its_columns(self, dataset: Dataset) -> Dataset:
        if not dataset.is_table:
            return dataset
        if len(self._inputs) > 1:
            return self._with_only(dataset, self._columns(dataset.features))
        if texts := [name for name, cells in dataset.visible.items() if is_text(cells)]:
            raise InputError(
                f"{self.name} takes codes for the text in {listed(texts)}. Which code a category has follows from the "
                "records, and no guarantee covers that. Put the codes into the table."
            )
        return dataset

    def in_its_terms(self, dataset: Dataset) -> Dataset:
        return super().in_its_terms(self._as_it_reads(dataset) if dataset.is_table else dataset)

    def _as_it_reads(self, dataset: Dataset) -> Dataset:
        table = dataset.features
        if len(self._inputs) > 1:
            return replace(dataset, left_out=tuple(table.columns.drop(self._columns(table))))
        width = np.prod([size.dim_value for size in self._inputs[0].type.tensor_type.shape.dim[1:]])
        dataset = replace(dataset, left_out=()) if width == table.shape[1] else dataset
        [codings] = likely_codings(dataset.visible, np.ones(len(table), bool))
        codes = {name: pd.Series(known.get_indexer(table[name]), table.index) for name, known in codings.items()}
        table = with_columns(table, {name: coded.where(coded >= 0) for name, coded in codes.items()})
        notes = [f"As {self.name} takes one matrix, these columns get pandas' codes: {listed(codes)}."] if codes else []
        return replace(dataset, features=table, cells=None, notes=(*dataset.notes, *notes))

    def answers(self, dataset: Dataset) -> pd.DataFrame | None:
        inputs: Features = dataset.visible
        if dataset.is_images:
            return None
        with blame(f"{self.name} cannot take these records"):
            answers = self.trained.outputs(inputs, {})
        return pd.DataFrame({0: -answers[0], 1: answers[0]}) if answers.shape[1] == 1 else answers
