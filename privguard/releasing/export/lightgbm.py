"""LightGBM's text file."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from privguard.bundle.bundle import Bundle
from privguard.data import Features
from privguard.extras import require
from privguard.frameworks.libraries.lightgbm import LightGbm
from privguard.releasing.export.boosters import FoldingExporter
from privguard.releasing.export.folding import FoldedTrees, Node

_ON_CATEGORIES, _MISSING_GOES_LEFT, _NAN_IS_MISSING = 1, 2, 8  # the bits of a split's decision_type


class LightGbmExporter(FoldingExporter):
    name = "lightgbm"
    file = "model.txt"
    library = LightGbm

    def outputs(self, path: Path, inputs: Features, bundle: Bundle) -> np.ndarray:
        return require("lightgbm", "--format lightgbm").Booster(model_file=path).predict(inputs)

    def folded_content(self, trees: FoldedTrees) -> bytes:
        """It states no parameters, since none of LightGBM's would train such trees."""
        require("lightgbm", "--format lightgbm")
        header: dict[str, Sequence[Any]] = {
            "version": ["v4"],
            "num_class": [trees.outputs],
            "num_tree_per_iteration": [trees.outputs],
            "label_index": [0],
            "max_feature_idx": [len(trees.columns) - 1],
            "objective": [_objective(trees)],
            "feature_names": ["_".join(column.name.split()) or "_" for column in trees.columns],
            "feature_infos": ["none"] * len(trees.columns),
        }
        blocks = [_lines({"Tree": [index]} | _tree(nodes)) for index, nodes in enumerate(trees.trees)]
        categories = json.dumps([column.categories for column in trees.columns if column.categories])
        ending = f"end of trees\n\npandas_categorical:{categories}\n"
        return "\n".join([f"tree\n{_lines(header)}", *blocks, ending]).encode()


def _objective(trees: FoldedTrees) -> str:
    if trees.link == "identity":
        return "regression"
    if trees.link == "softmax":
        return f"multiclass num_class:{trees.outputs}"
    return "binary sigmoid:1" if trees.outputs == 1 else f"multiclassova num_class:{trees.outputs} sigmoid:1"


def _lines(fields: Mapping[str, Sequence[Any]]) -> str:
    return "".join(f"{name}={' '.join(map(str, values))}\n" for name, values in fields.items())


def _tree(nodes: Sequence[Node]) -> dict[str, Sequence[Any]]:
    """Splits count up from 0, and leaves down from -1. The categories that a split lists go left here."""
    is_split = np.array([node.split is not None for node in nodes])
    numbers = np.where(is_split, is_split.cumsum() - 1, -(~is_split).cumsum())
    splits = [(node, node.split) for node in nodes if node.split]
    leaves = [node.value for node in nodes if not node.split]
    thresholds: list[float] = []
    types, words, boundaries = [], [], [0]
    for _, split in splits:
        if split.categories:
            thresholds.append(len(boundaries) - 1)
            types.append(_NAN_IS_MISSING | _ON_CATEGORIES)
            words += _bitset(split.categories)
            boundaries.append(len(words))
        else:
            thresholds.append(split.threshold)
            types.append(_NAN_IS_MISSING | _MISSING_GOES_LEFT * split.missing_goes_left)
    return {
        "num_leaves": [len(leaves)],
        "num_cat": [len(boundaries) - 1],
        "split_feature": [split.column for _, split in splits],
        "split_gain": [0] * len(splits),
        "threshold": thresholds,
        "decision_type": types,
        "left_child": [numbers[node.left + bool(split.categories)] for node, split in splits],
        "right_child": [numbers[node.left + (not split.categories)] for node, split in splits],
        "leaf_value": leaves,
        "leaf_count": [1] * len(leaves),
        "internal_count": [node.leaves for node, _ in splits],
        "cat_boundaries": boundaries,
        "cat_threshold": words,
        "shrinkage": [1],
    }


def _bitset(codes: Sequence[int]) -> list[int]:
    bits = sum(1 << code for code in codes)
    return [bits >> start & 0xFFFFFFFF for start in range(0, bits.bit_length(), 32)]
