"""XGBoost's JSON file."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from privguard.bundle.bundle import Bundle
from privguard.data import Categorical, Dataset, Encoder, Features
from privguard.extras import require
from privguard.frameworks.boosters import xgboost_json
from privguard.frameworks.libraries.xgboost import XgBoost, state_recipe
from privguard.releasing.export.boosters import FoldingExporter
from privguard.releasing.export.columns import RawColumn
from privguard.releasing.export.folding import FoldedTrees, Node

_OBJECTIVES = {"identity": "reg:squarederror", "logistic": "binary:logistic", "softmax": "multi:softprob"}
_LARGEST = np.finfo(np.float32).max
_NO_PARENT = 2**31 - 1


class XgBoostExporter(FoldingExporter):
    name = "xgboost"
    file = "model.json"
    library = XgBoost
    advice = f"XGBoost keeps seven digits of a number. {FoldingExporter.advice}"

    def check_estimator(self, model: Any) -> None:
        super().check_estimator(model)
        if pd.notna(model.missing):
            raise self.refusal(f"the file would not store that {model.missing} means missing. Use --format skops")

    def content(self, bundle: Bundle) -> bytes:
        used = _up_to_best_round(bundle.model)
        if not bundle.manifest.train_fn:
            state_recipe(used, bundle.model)
        return bytes(used.save_raw("json"))

    def columns(self, encoder: Encoder) -> list[RawColumn]:
        return list(map(_of_one_type, super().columns(encoder)))

    def inputs(self, bundle: Bundle, records: Dataset) -> Features:
        """XGBoost refuses a category that the file does not list, so production makes those missing."""
        table, encoder = super().inputs(bundle, records), bundle.manifest.encoder
        for column in self.columns(encoder) if encoder else ():
            if column.categories:
                table[column.name] = table[column.name].cat.set_categories(list(column.categories))
        return table

    def outputs(self, path: Path, inputs: Features, bundle: Bundle) -> np.ndarray:
        xgboost = require("xgboost", "--format xgboost")
        opened = xgboost.XGBRegressor() if bundle.manifest.label_scale else xgboost.XGBClassifier()
        opened.load_model(path)
        return opened.predict(inputs) if bundle.manifest.label_scale else opened.predict_proba(inputs)

    def folded_content(self, trees: FoldedTrees) -> bytes:
        booster = _blank_booster(trees)
        categories = {column.name: column.categories for column in trees.columns if column.categories}
        if categories and not hasattr(booster, "get_categories"):
            raise self.refusal("XGBoost before 3.1 does not store its categories. Upgrade it")
        booster.set_attr(categories=json.dumps(categories))  # for production, which sets any others to missing
        document, model = xgboost_json(booster)
        count = len(trees.trees)
        model["trees"] = [_tree(nodes, len(trees.columns)) | {"id": at} for at, nodes in enumerate(trees.trees)]
        model["tree_info"] = [at % trees.outputs for at in range(count)]
        model["iteration_indptr"] = list(range(0, count + 1, trees.outputs))
        model["gbtree_model_param"]["num_trees"] = str(count)
        return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def _up_to_best_round(estimator: Any) -> Any:
    """A copy of its booster. The estimator stops at that round, and a Booster would go on."""
    booster, rounds = estimator.get_booster(), XgBoost().rounds(estimator)
    if rounds is None or rounds.used == rounds.stored or estimator.booster == "gblinear":
        return booster.copy()
    document, model = xgboost_json(booster[: rounds.used])
    if "cats" in model:  # a slice loses them
        model["cats"] = xgboost_json(booster)[1]["cats"]
    return type(booster)(model_file=bytearray(json.dumps(document, ensure_ascii=False), "utf-8"))


def _of_one_type(column: RawColumn) -> RawColumn:
    """XGBoost's categories are whole numbers or texts, and not both.

    Version 3.2 garbles its list from the first text that is not ASCII, so such texts come last.
    """
    if not isinstance(column.encoder, Categorical):
        return column
    names = list(filter(None, column.encoder.values))
    are_whole = names and all(name.removeprefix("-").isdecimal() for name in names)
    texts = sorted((one for one in column.categories if isinstance(one, str)), key=lambda text: not text.isascii())
    return replace(column, categories=tuple(dict.fromkeys(map(int, names)) if are_whole else texts))


def _blank_booster(trees: FoldedTrees) -> Any:
    """It is trained on one empty record, so that XGBoost writes the columns and the objective in its own way."""
    xgboost = require("xgboost", "--format xgboost")
    types = {column.name: pd.CategoricalDtype(list(column.categories)) for column in trees.columns if column.categories}
    blank = pd.DataFrame(np.nan, [0], [column.name for column in trees.columns]).astype(types)
    parameters = {"objective": _OBJECTIVES[trees.link], "base_score": 0.5 if trees.link == "logistic" else 0}
    is_softmax = trees.link == "softmax"
    labels = np.zeros((1, 1 if is_softmax else trees.outputs))
    records = xgboost.DMatrix(blank, labels, enable_categorical=True)
    booster = xgboost.train(parameters | {"num_class": trees.outputs * is_softmax, "nthread": 1}, records, 1)
    if all(column.name.isdecimal() for column in trees.columns):  # an array's, which has no names to match
        booster.feature_names = None
    return booster


def _condition(threshold: float) -> float:
    """XGBoost rounds a number to float32, and sends it left if it is below this.

    The numbers that round as the threshold does must all go one way. They follow the one with the fewest digits.
    """
    rounded = np.float32(np.clip(threshold, -_LARGEST, _LARGEST))
    goes_left = float(str(rounded)) <= threshold
    return float(str(np.nextafter(rounded, _LARGEST) if goes_left else rounded))


def _tree(nodes: Sequence[Node], columns: int) -> dict[str, Any]:
    splits = [node.split for node in nodes]
    on_categories = {at: split.categories for at, split in enumerate(splits) if split and split.categories}
    sizes = list(map(len, on_categories.values()))
    shape = {"num_deleted": 0, "num_feature": columns, "num_nodes": len(nodes), "size_leaf_vector": 1}
    return {
        "tree_param": {name: str(value) for name, value in shape.items()},
        "parents": [_NO_PARENT, *(at for at, split in enumerate(splits) if split for _ in range(2))],
        "left_children": [node.left for node in nodes],
        "right_children": [node.left + 1 if node.split else -1 for node in nodes],
        "split_indices": [split.column if split else 0 for split in splits],
        "split_type": [int(at in on_categories) for at in range(len(nodes))],
        "split_conditions": [_condition(node.split.threshold) if node.split else node.value for node in nodes],
        "default_left": [int(split.missing_goes_left) if split else 0 for split in splits],
        "categories_nodes": list(on_categories),
        "categories": [code for codes in on_categories.values() for code in codes],
        "categories_segments": [0, *accumulate(sizes)][:-1],
        "categories_sizes": sizes,
        "base_weights": [node.value for node in nodes],
        "loss_changes": [0.0] * len(nodes),
        "sum_hessian": [float(node.leaves) for node in nodes],
    }
