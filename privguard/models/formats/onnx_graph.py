"""What an ONNX graph is made of, and the recipe that it suggests."""

import re
from collections.abc import Iterator
from copy import deepcopy
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn import ensemble, linear_model

from privguard.extras import require
from privguard.frameworks.ensembles.onnx import OnnxTrees

_ENSEMBLES = ("TreeEnsembleClassifier", "TreeEnsembleRegressor")
_LINEAR = {"LinearClassifier": linear_model.LogisticRegression, "LinearRegressor": linear_model.Ridge}
_NUMBER = re.compile(r"\d{1,18}(?:\.\d+)?")
_OPSET = 13
_USUAL_RATE = 0.1
_USUAL_ROUNDS = 100


def ensemble_node(model: Any) -> Any | None:
    """The node that holds its trees, if just one does."""
    nodes = [node for node in model.graph.node if node.op_type in _ENSEMBLES]
    return nodes[0] if len(nodes) == 1 else None


def up_to(model: Any, node: Any) -> bytes:
    """A model whose one output is the input of that `node`."""
    onnx = require("onnx", "Reading an ONNX graph")
    cut = deepcopy(model)
    del cut.graph.node[list(model.graph.node).index(node) :], cut.graph.output[:]
    output = f"{node.input[0]} as {node.op_type} takes it"
    cut.graph.node.append(onnx.helper.make_node("Identity", node.input[:1], [output]))
    cut.graph.output.add(name=output)
    if not any(one.domain == "" for one in cut.opset_import):
        cut.opset_import.add(domain="", version=_OPSET)
    return bytes(cut.SerializeToString())


def attributes(node: Any) -> dict[str, np.ndarray]:
    """Those that are numbers or texts, each as a vector."""
    return {one.name: values.ravel() for one in node.attribute if (values := _values(one)) is not None}


def _values(attribute: Any) -> np.ndarray | None:
    onnx = require("onnx", "Reading an ONNX graph")
    value = onnx.helper.get_attribute_value(attribute)
    array = np.atleast_1d(onnx.numpy_helper.to_array(value) if attribute.HasField("t") else value)
    if array.dtype.kind == "S":
        return np.char.decode(array, errors="replace").astype(object)
    return array if array.dtype.kind != "O" or attribute.HasField("t") else None


def held(message: Any, trees: Any, place: str = "graph") -> Iterator[tuple[str, np.ndarray]]:
    """The tensors, attributes and notes in any part of a model, by place. Those of the node `trees` are left out."""
    kind = message.DESCRIPTOR.name
    if notes := getattr(message, "doc_string", "") or (kind == "StringStringEntryProto" and message.value):
        yield f"{place}.notes", np.array(notes.split(), object)
        yield f"{place}.notes", np.array(_NUMBER.findall(notes), np.float64)
    if kind == "TensorProto":
        yield f"{place}.tensors", np.atleast_1d(require("onnx", "Reading an ONNX graph").numpy_helper.to_array(message))
    elif kind == "AttributeProto" and (values := _values(message)) is not None:
        yield f"{place}.{message.name}", values
    elif not (kind == "NodeProto" and message == trees):
        inner = f"{place}.{message.op_type}" if kind == "NodeProto" else place
        for field, value in message.ListFields():
            for part in ([value] if hasattr(value, "ListFields") else value) if field.message_type else ():
                yield from held(part, trees, inner)


def likely_estimator(model: Any, classifies: bool) -> Any | None:
    node = ensemble_node(model)
    if node is None:
        linear = [_LINEAR[one.op_type] for one in model.graph.node if one.op_type in _LINEAR]
        return linear[0]() if len(linear) == 1 else None
    stored = OnnxTrees(attributes(node))
    depth = max(1, *(len(tree.splits) for tree in stored.trees))
    leaves = max(2, *(len(tree.leaves) for tree in stored.trees))
    if _are_averaged(stored, classifies):
        forest = ensemble.RandomForestClassifier if classifies else ensemble.RandomForestRegressor
        return forest(len(stored.trees), max_depth=depth, max_leaf_nodes=leaves)
    rounds = stored.rounds
    rate = _USUAL_RATE * min(_USUAL_ROUNDS / rounds, 1)
    if find_spec("lightgbm"):
        lightgbm = require("lightgbm", "A LightGBM model")
        booster = lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor
        return booster(n_estimators=rounds, learning_rate=rate, max_depth=depth, num_leaves=leaves, verbose=-1)
    booster = ensemble.HistGradientBoostingClassifier if classifies else ensemble.HistGradientBoostingRegressor
    return booster(max_iter=rounds, learning_rate=rate, max_depth=depth, max_leaf_nodes=leaves, early_stopping=False)


def _are_averaged(stored: OnnxTrees, classifies: bool) -> bool:
    """A forest has no start, and its last tree is like its first. A classifier's leaves then hold shares."""
    first, last = (tree.values[tree.leaves] for tree in (stored.trees[0], stored.trees[-1]))
    if classifies:
        return bool(min(tree.values.min() for tree in stored.trees) >= 0)
    is_alike = abs(first.mean() - last.mean()) <= first.std() <= 1.5 * last.std()
    return bool(is_alike and not stored.start.any())
