"""From a trained model, with all that comes before and after it, to one ONNX file; and from that to its answers."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import pandas as pd
import torch

from privguard.data import Dataset, Encoder, Numeric
from privguard.data.dataset import densified
from privguard.data.encoding.preprocessor import Layout
from privguard.data.names import spelling
from privguard.data.values import as_floats
from privguard.defenses import Stack
from privguard.models import Predictor
from privguard.models.learners.columns import known_columns
from privguard.releasing.export.onnx.converters import network
from privguard.releasing.export.onnx.defenses import defended
from privguard.releasing.export.onnx.encoder import encoded
from privguard.releasing.export.onnx.ensembles import random_trees
from privguard.releasing.export.onnx.estimators import estimator_scores
from privguard.releasing.export.onnx.graph import Graph, Matrix, dtype_of, session_of, shape_of
from privguard.releasing.export.onnx.inputs import Inputs, columns_of, is_one_array, places_by_name
from privguard.releasing.export.onnx.outputs import Scores, class_labels, outputs_for
from privguard.tasks import Regression
from privguard.training.dp.trees import Trees

_BATCH = 1000


@dataclass(frozen=True, eq=False)
class Conversion:
    predictor: Predictor
    encoder: Encoder | None
    layout: Layout | None
    classes: Sequence[str]
    stack: Stack
    original: onnx.GraphProto | None  # of which only the inputs, the outputs and the names of the classes are read

    @property
    def _names(self) -> list[str] | None:
        """Of the columns that it takes, if it takes a table. An array's are numbered from 1, or from Column_0."""
        if self.encoder:
            names = [column.name for column in self.encoder.columns]
            is_numeric = all(isinstance(column, Numeric) for column in self.encoder.columns)
            return None if is_numeric and names == [str(at + 1) for at in range(len(names))] else names
        if self.layout:
            return self.layout.columns
        known = known_columns(self.predictor.model)[0]
        return None if known is None or known[0] == "Column_0" else list(map(str, known))

    @property
    def _shape(self) -> tuple[int, ...]:
        """Of a raw record."""
        if self.encoder:
            return self.encoder.image_shape or (len(self.encoder.columns),)
        return self.layout.shape if self.layout else (known_columns(self.predictor.model)[1] or 0,)

    @property
    def _is_eight_bit(self) -> bool:
        return self.encoder.eight_bit if self.encoder else bool(self.layout and self.layout.divisor > 1)

    def to_bytes(self) -> bytes:
        graph, task = Graph(), self.predictor.task
        inputs = Inputs(graph, self.original, self._names, self._shape)
        with warnings.catch_warnings(action="ignore"):
            scores = self._scores(inputs)
        if task.class_count:
            answers = defended(graph, scores.of_classes(graph, task.class_count, self.predictor.columns), self.stack)
        else:
            answers = scores.as_chances(graph).matrix if task.has_likelihood else scores.matrix
        return graph.to_bytes(inputs.declared, outputs_for(graph, answers, task, self.classes, self.original))

    def _scores(self, inputs: Inputs) -> Scores:
        graph, model, task = inputs.graph, self.predictor.model, self.predictor.task
        form = self.layout or self.encoder
        if form is None:
            return estimator_scores(inputs, inputs.columns, model)
        matrix = self._arranged(inputs)
        if isinstance(model, Trees):
            scores, in_deviations = Scores(random_trees(graph, matrix, model), "logits"), True
        elif isinstance(model, torch.nn.Module):
            scores, in_deviations = network(graph, matrix, form.shape, model), getattr(task, "standardised", False)
        else:
            return estimator_scores(inputs, columns_of(matrix), model)
        if not (isinstance(task, Regression) and in_deviations):
            return scores
        spread = graph.add("Mul", graph.as_type(scores.matrix, np.float64).name, float(task.spread))
        return Scores(Matrix(graph.add("Add", spread, float(task.center)), 1), "logits")

    def _arranged(self, inputs: Inputs) -> Matrix:
        """What the encoder and the layout make of the records. An original that takes floats takes them from 0 to 1."""
        graph = inputs.graph
        dtype = np.dtype(self.layout.dtype if self.layout else np.float32)
        if self.encoder and self.encoder.columns:
            matrix = encoded(inputs, self.encoder)
        elif self._names:
            matrix = inputs.numbers(inputs.columns)
        else:
            matrix = inputs.array(np.uint8 if self._is_eight_bit else dtype)
        if self._is_eight_bit and matrix.dtype.kind in "iu":
            return Matrix(graph.add("Div", graph.cast(matrix.name, np.float32), np.float32(255)), matrix.width, dtype)
        return graph.as_type(matrix, dtype)

    def answers(self, content: bytes, records: Dataset) -> np.ndarray:
        """Those of the file on the raw records, [record, output]."""
        session = session_of(content)
        feed = self._feed(onnx.load_from_string(content).graph.input, records)
        [wanted] = [one.name for one in session.get_outputs() if "float" in one.type or "double" in one.type]
        batches = (
            {name: cells[at : at + _BATCH] for name, cells in feed.items()} for at in range(0, len(records), _BATCH)
        )
        answers = pd.concat(pd.DataFrame(session.run([wanted], batch)[0]) for batch in batches)
        if not self.predictor.task.class_count:
            return answers.to_numpy(np.float64)
        labels, order = class_labels(self.original, self.classes)
        is_mapped = any(one.type.startswith("seq") for one in session.get_outputs())
        chances = (answers[labels] if is_mapped else answers).to_numpy(np.float64)
        return (np.hstack([1 - chances, chances]) if chances.shape[1] == 1 else chances)[:, np.argsort(order)]

    def _feed(self, inputs: Sequence[onnx.ValueInfoProto], records: Dataset) -> dict[str, np.ndarray]:
        first = inputs[0]
        if not records.is_table and self._names is None:
            return {first.name: self._array(first, records)}
        table = pd.DataFrame((records.as_written() if self.encoder else records).features)
        table = table if records.is_table else table.rename(columns=lambda at: str(at + 1))
        if is_one_array(inputs, shape_of(first), self._shape[0]):
            # A matrix has no names, so production gives its columns in the order of the table.
            places = places_by_name(self._names or records.visible.columns, table.columns)
            cells = [self._cells(table.iloc[:, at], first) for at in sorted(at for at in places if at is not None)]
            return {first.name: np.column_stack(cells).reshape(len(table), *shape_of(first))}
        feed = {}
        for one, at in zip(inputs, places_by_name([one.name for one in inputs], table.columns), strict=True):
            column = pd.Series(0, table.index) if at is None else table.iloc[:, at]  # the model reads no such column
            feed[one.name] = self._cells(column, one).reshape(len(table), *shape_of(one))
        return feed

    def _array(self, wanted: onnx.ValueInfoProto, records: Dataset) -> np.ndarray:
        array = densified(records.features)
        if self.layout:
            array = self.layout.model_copy(update={"divisor": 1, "dtype": str(array.dtype)}).arrange(array)
        if self._is_eight_bit and dtype_of(wanted).kind == "f":
            array = array / np.float32(255)
        return np.asarray(array, dtype_of(wanted)).reshape(len(array), *shape_of(wanted))

    def _cells(self, column: pd.Series, wanted: onnx.ValueInfoProto) -> np.ndarray:
        if dtype_of(wanted).kind == "O":
            return np.array([_as_text(cell) for cell in column], object)
        encoders = self.encoder.columns if self.encoder else []
        read = next((one.read for one in encoders if isinstance(one, Numeric) and one.name == column.name), as_floats)
        with np.errstate(over="ignore", invalid="ignore"):
            return read(column).astype(dtype_of(wanted))


def _as_text(cell: Any) -> str:
    return cell if isinstance(cell, str) else "" if pd.isna(cell) else spelling(cell)
