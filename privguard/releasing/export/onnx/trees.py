"""Trees as one TreeEnsembleRegressor, which holds their splits and their leaves' values and nothing else.

The converters are not used for these. skl2onnx forgets where a forest sends missing values, and reads the categories
of histogram boosting as numbers. onnxmltools rounds LightGBM's thresholds, between which coarsened values often lie.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import numpy_helper

from privguard.frameworks.ensembles.base import Tree
from privguard.releasing.export.onnx.graph import ML, Graph, Matrix


@dataclass(frozen=True, eq=False)
class RoutedTree:
    """A record goes left if it is at most the threshold, or has one of the node's categories."""

    tree: Tree
    missing_left: np.ndarray  # [node]
    categories: Mapping[int, np.ndarray] = field(default_factory=dict)  # by node
    output: int = 0  # the first of those that its leaves' values are added to


def summed(
    graph: Graph, inputs: Matrix, trees: Sequence[RoutedTree], start: np.ndarray, is_rounded: bool = False
) -> Matrix:
    """`start` [output] plus each tree's leaf. `is_rounded` says that the model saw these inputs as float64."""
    nodes: dict[str, list[Any]] = defaultdict(list)
    leaves: dict[str, list[Any]] = defaultdict(list)
    for number, routed in enumerate(trees):
        for name, listed in _nodes(routed).items():
            nodes[name] += listed
        nodes["treeids"] += [number] * (len(nodes["nodeids"]) - len(nodes["treeids"]))
        tree = routed.tree
        values = tree.values.reshape(len(tree), -1)
        leaf, output = np.nonzero(np.broadcast_to(tree.is_leaf[:, None], values.shape))
        leaves["treeids"] += [number] * len(leaf)
        leaves["nodeids"] += leaf.tolist()
        leaves["ids"] += (routed.output + output).tolist()
        leaves["weights"] += values[leaf, output].tolist()
    attributes: dict[str, Any] = {f"nodes_{name}": values for name, values in nodes.items()}
    attributes |= {f"target_{name}": values for name, values in leaves.items()}
    attributes["base_values"] = start.astype(float).tolist()
    if inputs.dtype == np.float32:
        attributes["nodes_values"] = _in_float32(np.array(nodes["values"]), is_rounded).tolist()
    else:
        for name in ("nodes_values", "target_weights", "base_values"):
            attributes[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(attributes.pop(name)))
    sums = graph.add("TreeEnsembleRegressor", inputs.name, domain=ML, n_targets=len(start), **attributes)
    return Matrix(sums, len(start), np.float32)


def _nodes(routed: RoutedTree) -> dict[str, list[Any]]:
    """A split on categories becomes a chain of tests for one category each, which share their left child."""
    tree = routed.tree
    is_leaf = tree.is_leaf
    columns = {
        "nodeids": np.arange(len(tree)),
        "modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "featureids": np.where(is_leaf, 0, tree.features),
        "values": np.where(is_leaf, 0.0, tree.thresholds),
        "truenodeids": np.where(is_leaf, 0, tree.left),
        "falsenodeids": np.where(is_leaf, 0, tree.right),
        "missing_value_tracks_true": np.where(is_leaf, 0, routed.missing_left).astype(int),
    }
    nodes = {name: values.tolist() for name, values in columns.items()}
    for node, categories in routed.categories.items():
        first, *others = categories.astype(float).tolist() or [-1.0]
        nodes["modes"][node], nodes["values"][node] = "BRANCH_EQ", first
        for category in others:
            added = len(nodes["nodeids"])
            for values in nodes.values():
                values.append(values[node])
            nodes["nodeids"][added], nodes["values"][added] = added, category
            nodes["falsenodeids"][node] = added
            node = added
    return nodes


def _in_float32(thresholds: np.ndarray, is_rounded: bool) -> np.ndarray:
    """Only the float32 that is nearest to a threshold is in doubt. It goes the way of the number that it stands for.

    Of rounded inputs, that is a short decimal such as 0.3 if the threshold is that but for its last digit, and
    otherwise the threshold itself, unless the threshold has so few bits that the model must have seen float32.
    """
    largest = np.finfo(np.float32).max
    nearest = thresholds.clip(-largest, largest).astype(np.float32)
    meant = nearest.astype(np.float64)
    if is_rounded:
        decimal = nearest.astype(str).astype(np.float64)
        bits = np.frexp(thresholds.clip(-largest, largest))[0] * 2**32
        has_few_bits = np.abs(bits - bits.round()) < 1e-5
        is_decimal = np.isclose(decimal, thresholds, rtol=1e-14, atol=0)
        meant = np.select([has_few_bits, is_decimal], [meant, decimal], thresholds)
    return np.where(meant <= thresholds, nearest, np.nextafter(nearest, np.float32(-largest)))
