"""An ONNX graph in the making."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import compose, helper, numpy_helper

from privguard.errors import InputError

ML = "ai.onnx.ml"
OPSETS = {"": 20, ML: 3}  # the first with regular expressions, and with thresholds of double precision


def refusal(reason: str) -> InputError:
    return InputError(f"--format onnx cannot hold this model: {reason}.")


@dataclass(frozen=True)
class Matrix:
    """A value of the graph, [record, width]."""

    name: str
    width: int
    dtype: Any = np.float64


class Graph:
    """Its values are known by their names, which are numbers that say nothing of the model."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """The name of the result. An input that is no name is a constant."""
        return self.add_several(operator, 1, *inputs, **attributes)[0]

    def add_several(self, operator: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        results = [f"node/{len(self._nodes)}/{at}" for at in range(count)]
        self._nodes.append(helper.make_node(operator, names, results, **attributes))
        return results

    def _constant(self, value: Any) -> str:
        name = f"constant/{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def cast(self, name: str, dtype: Any) -> str:
        return self.add("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def as_type(self, matrix: Matrix, dtype: Any) -> Matrix:
        return matrix if matrix.dtype == dtype else Matrix(self.cast(matrix.name, dtype), matrix.width, dtype)

    def one_hot(self, slots: str, width: int) -> Matrix:
        """From int64 [record, 1]. A slot of -1 gives only zeros."""
        return Matrix(self.cast(self.add("Equal", slots, np.arange(width)), np.float32), width, np.float32)

    def embed(self, model: onnx.ModelProto, given: str) -> str:
        """Apply a converter's model to a value. The result is its last output, before any ZipMap."""
        inner = compose.add_prefix_graph(model.graph, f"model/{len(self._nodes)}/")
        nodes = [node for node in inner.node if node.op_type != "ZipMap"]
        mapped = [node.input[0] for node in inner.node if node.op_type == "ZipMap"]
        self._nodes += [helper.make_node("Identity", [given], [inner.input[0].name]), *nodes]
        self._constants += inner.initializer
        return str(mapped[0] if mapped else inner.output[-1].name)

    def to_bytes(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[tuple[onnx.ValueInfoProto, str]]
    ) -> bytes:
        """Each output comes with the value that it gives, which no node may read."""
        names = {value: output.name for output, value in outputs}
        for node in self._nodes:
            node.output[:] = [names.get(name, name) for name in node.output]
        graph = helper.make_graph(self._nodes, "model", inputs, [output for output, _ in outputs], self._constants)
        for node in _every_node(graph):
            node.ClearField("name")
            node.ClearField("doc_string")
            node.ClearField("metadata_props")
        opsets = [helper.make_opsetid(*pair) for pair in OPSETS.items()]
        model = helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="privguard")
        return bytes(model.SerializeToString())


def _every_node(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _every_node(attribute.g)


def session_of(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def dtype_of(value: onnx.ValueInfoProto) -> np.dtype:
    return np.dtype(helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))


def shape_of(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    """Of one record, with -1 for a size that is left open."""
    return tuple(size.dim_value or -1 for size in value.type.tensor_type.shape.dim[1:])


def declared(name: str, dtype: Any, shape: Sequence[int]) -> onnx.ValueInfoProto:
    """An input or an output, for any number of records of that shape."""
    sizes = [None, *(size if size > 0 else None for size in shape)]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), sizes)
