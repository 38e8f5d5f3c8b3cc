"""The graph's outputs: those of the original file, or else a label and probabilities, or a prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from privguard.data import match_names
from privguard.data.names import listed, typed_names
from privguard.releasing.export.onnx.graph import ML, Graph, Matrix, declared, dtype_of, refusal, shape_of
from privguard.tasks import ScoreKind, Task
from privguard.tasks.class_order import are_numbered

_CLASS_LABELS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")


@dataclass(frozen=True)
class Scores:
    """A model's outputs, as a `Predictor` has them. In regression their kind says nothing."""

    matrix: Matrix
    kind: ScoreKind

    def as_chances(self, graph: Graph) -> "Scores":
        """Of yes-or-no labels."""
        matrix = graph.as_type(self.matrix, np.float64)
        name = graph.add("Sigmoid", matrix.name) if self.kind == "logits" else matrix.name
        return Scores(Matrix(name, matrix.width), "probabilities")

    def of_classes(self, graph: Graph, count: int, columns: np.ndarray | None) -> Matrix:
        """Probabilities. One output stands for the second of two classes, and a class that it never saw gets none."""
        name, width = graph.as_type(self.matrix, np.float64).name, self.matrix.width
        if width == 1:
            second = self.as_chances(graph).matrix.name
            name, width = graph.add("Concat", graph.add("Sub", 1.0, second), second, axis=1), 2
        elif self.kind == "logits":
            name = graph.add("Softmax", name)
        else:
            name = graph.add("Max", name, 0.0)  # one less a float32 may fall below it
            name = graph.add("Div", name, graph.add("ReduceSum", name, [1]))
        if columns is not None and columns.tolist() != list(range(count)):
            name = graph.add("MatMul", name, np.eye(count)[columns])
        return Matrix(name, count)


def _is_map(output: onnx.ValueInfoProto) -> bool:
    return bool(output.type.HasField("sequence_type"))


def _is_label(output: onnx.ValueInfoProto) -> bool:
    return not _is_map(output) and dtype_of(output).kind != "f"


def class_labels(original: onnx.GraphProto | None, classes: Sequence[str]) -> tuple[list[Any], list[int]]:
    """What the file calls the class of each of its probabilities, and which of the `classes` that is."""
    own = typed_names(classes).tolist()
    if original is None:
        return own, list(range(len(classes)))
    stored = [one for node in original.node for one in node.attribute if one.name in _CLASS_LABELS]
    if stored:
        labels = [one.decode() if isinstance(one, bytes) else one for one in helper.get_attribute_value(stored[-1])]
    elif any(_is_label(output) and dtype_of(output).kind == "O" for output in original.output):
        labels = list(classes)
    else:
        labels = own if isinstance(own[0], int) else list(range(len(classes)))
    places = match_names(labels, classes)
    if None in places and are_numbered(labels):  # the classes are in the order of the original's outputs
        places = list(range(len(classes)))
    if len(labels) != len(classes) or None in places:
        raise refusal(f"the original's classes are {listed(labels)}, and those of the records are {listed(classes)}")
    return labels, [place for place in places if place is not None]


def outputs_for(
    graph: Graph, answers: Matrix, task: Task, classes: Sequence[str], original: onnx.GraphProto | None
) -> list[tuple[onnx.ValueInfoProto, str]]:
    """Each output, with its value."""
    labels: list[Any] = []
    decisions = ""
    scores = answers.name
    if task.class_count:
        labels, order = class_labels(original, classes)
        decisions = graph.add("Gather", np.array(labels)[np.argsort(order)], graph.add("ArgMax", scores, axis=1))
        scores = graph.add("Gather", scores, order, axis=1)
    elif task.has_likelihood:
        decisions = graph.add("Greater", scores, 0.5)
    wanted = list(original.output) if original else _usual_outputs(task, labels)
    if sum(not _is_label(output) for output in wanted) != 1 or (len(wanted) > 1 and not decisions):
        raise refusal(f"the original's outputs, {listed(one.name for one in wanted)}, are not those of {task.name}")
    outputs = []
    for output in wanted:
        if _is_map(output):
            outputs.append(_zipped(graph, output.name, scores, labels))
            continue
        shape = shape_of(output)
        value = decisions if _is_label(output) else scores
        width = 1 if _is_label(output) and task.class_count else answers.width
        if task.class_count == width == 2 and shape in ((), (1,)):
            value, width = graph.add("Gather", value, [1], axis=1), 1
        value = graph.add("Reshape", graph.cast(value, dtype_of(output)), [-1, width] if shape or width > 1 else [-1])
        outputs.append((declared(output.name, dtype_of(output), [width] if shape or width > 1 else []), value))
    return outputs


def _usual_outputs(task: Task, labels: Sequence[Any]) -> list[onnx.ValueInfoProto]:
    if not task.has_likelihood:
        return [declared("output_prediction", np.float64, [1])]
    label = declared("output_label", object if labels and isinstance(labels[0], str) else np.int64, [])
    return [label, declared("output_probability", np.float32, [task.outputs])]


def _zipped(graph: Graph, name: str, scores: str, labels: Sequence[Any]) -> tuple[onnx.ValueInfoProto, str]:
    is_text = isinstance(labels[0], str)
    keys = {"classlabels_strings" if is_text else "classlabels_int64s": labels}
    number = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
    entry = helper.make_map_type_proto(onnx.TensorProto.STRING if is_text else onnx.TensorProto.INT64, number)
    output = helper.make_value_info(name, helper.make_sequence_type_proto(entry))
    return output, graph.add("ZipMap", graph.cast(scores, np.float32), domain=ML, **keys)
