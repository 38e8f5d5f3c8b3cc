"""Forests, histogram boosting, LightGBM and dp-trees: where they send a record, and what their sums mean."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from privguard.frameworks.boosters import lightgbm_blocks, numbers
from privguard.frameworks.ensembles.base import Tree
from privguard.frameworks.ensembles.decision_trees import DecisionTrees
from privguard.frameworks.ensembles.histogram import HistogramTrees
from privguard.frameworks.ensembles.lightgbm import LightGbmTrees
from privguard.releasing.export.onnx.graph import Graph, Matrix, refusal
from privguard.releasing.export.onnx.outputs import Scores
from privguard.releasing.export.onnx.trees import RoutedTree, summed
from privguard.training.dp.trees import Trees

_LOG_LINK = ("poisson", "gamma", "tweedie")
_BY_LIGHTGBM_OBJECTIVE = {"multiclassova": "Sigmoid", "cross_entropy": "Sigmoid"} | dict.fromkeys(_LOG_LINK, "Exp")
_PLAIN_OBJECTIVES = ("binary", "multiclass", "regression", "regression_l1", "huber", "fair", "quantile", "mape")
_BY_CATEGORY, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8  # the bits of LightGBM's decision_type


def _members(bitset: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(bitset.astype("<u4").view(np.uint8), bitorder="little"))


def _applied(graph: Graph, operator: str, matrix: Matrix, *more: Any) -> Matrix:
    return Matrix(graph.add(operator, graph.as_type(matrix, np.float64).name, *more), matrix.width)


def forest(graph: Graph, inputs: Matrix, model: Any) -> Scores:
    """Or a single tree. Of several labels, it gives the chance of each one's second class."""
    trees = []
    for tree, part in zip(DecisionTrees(model).trees, getattr(model, "estimators_", [model]), strict=True):
        values = tree.values[:, 0] if model.n_outputs_ == 1 else tree.values[:, :, -1]
        trees.append(RoutedTree(replace(tree, values=values), part.tree_.missing_go_to_left))
    sums = summed(graph, graph.as_type(inputs, np.float32), trees, np.zeros(values.shape[1]))
    return Scores(_applied(graph, "Div", sums, float(len(trees))), "probabilities")


def histogram_boosting(graph: Graph, inputs: Matrix, model: Any) -> Scores:
    """`inputs` have passed its own encoder of categories."""
    ensemble = HistogramTrees(model)
    predictors = [predictor for iteration in model._predictors for predictor in iteration]
    trees = []
    for at, (tree, predictor) in enumerate(zip(ensemble.trees, predictors, strict=True)):
        nodes = predictor.nodes
        by_category = np.flatnonzero(nodes["is_categorical"] & ~tree.is_leaf).tolist()
        categories = {node: _members(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]]) for node in by_category}
        trees.append(RoutedTree(tree, nodes["missing_go_to_left"], categories, at % ensemble.outputs))
    sums = summed(graph, inputs, trees, model._baseline_prediction.ravel(), is_rounded=True)
    return Scores(_applied(graph, "Exp", sums) if model.loss in _LOG_LINK else sums, "logits")


def lightgbm(graph: Graph, inputs: Matrix, model: Any) -> Scores:
    ensemble = LightGbmTrees(model)
    text = model.booster_.model_to_string()  # up to its best round
    header, blocks = lightgbm_blocks(text)
    objective, *options = header.get("objective", "custom").split()
    if objective not in (*_PLAIN_OBJECTIVES, *_BY_LIGHTGBM_OBJECTIVE) or "sqrt" in options:
        raise refusal(f"LightGBM's objective '{' '.join([objective, *options])}' is not known. Use --format lightgbm")
    factor = ensemble.slope * (ensemble.outputs / len(blocks) if "\naverage_output\n" in text else 1)
    trees = [
        _lightgbm_tree(replace(tree, values=factor * tree.values), block, at % ensemble.outputs)
        for at, (tree, block) in enumerate(zip(ensemble.trees, blocks, strict=False))
    ]
    sums = summed(graph, inputs, trees, np.zeros(ensemble.outputs), is_rounded=True)
    if link := _BY_LIGHTGBM_OBJECTIVE.get(objective):
        return Scores(_applied(graph, link, sums), "probabilities")
    is_chance = objective == "binary" and not is_classifier(model)
    return Scores(_applied(graph, "Sigmoid", sums) if is_chance else sums, "logits")


def _lightgbm_tree(tree: Tree, block: dict[str, str], output: int) -> RoutedTree:
    """A column that had no gaps in training takes a missing value for 0. A missing category goes right."""
    kinds = np.zeros(len(tree), int)
    kinds[~tree.is_leaf] = numbers(block, "decision_type")
    if block.get("is_linear") == "1" or (kinds & _ZERO_IS_MISSING).any():
        raise refusal("ONNX has no trees for LightGBM's linear_tree and zero_as_missing. Use --format lightgbm")
    by_category = (kinds & _BY_CATEGORY) > 0
    missing_left = np.where(kinds & _NAN_IS_MISSING, (kinds & _DEFAULT_LEFT) > 0, tree.thresholds >= 0)
    bitsets = np.split(numbers(block, "cat_threshold"), numbers(block, "cat_boundaries")[1:].astype(int))
    which = numbers(block, "threshold")
    categories = {node: _members(bitsets[int(which[node])]) for node in np.flatnonzero(by_category).tolist()}
    return RoutedTree(tree, missing_left & ~by_category, categories, output)


def random_trees(graph: Graph, inputs: Matrix, model: Trees) -> Matrix:
    """Their margins."""
    splits = model.columns.shape[1]
    node = np.arange(2 * splits + 1)
    left, right = (np.where(node < splits, 2 * node + side, -1) for side in (1, 2))
    zeros = np.zeros(len(node))
    trees = []
    for columns, thresholds, values in zip(model.columns, model.thresholds, model.values, strict=True):
        features, thresholds = (np.pad(one, (0, splits + 1)) for one in (columns, thresholds))
        tree = Tree(left, right, features, thresholds, np.pad(values, ((splits, 0), (0, 0))), zeros, zeros)
        trees.append(RoutedTree(tree, missing_left=np.ones(len(node), bool)))
    return summed(graph, inputs, trees, np.zeros(model.values.shape[2]))
