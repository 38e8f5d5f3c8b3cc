"""XGBoost's trees, from its JSON document."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from privguard.errors import InputError
from privguard.extras import require
from privguard.frameworks.boosters import XGBOOST, xgboost_json
from privguard.frameworks.ensembles.base import (
    SINGLE,
    Boosting,
    Splitter,
    Tree,
    TreeEnsemble,
    rounded,
    starting_margins,
)
from privguard.frameworks.ensembles.constrained import ConstrainedBoosting, monotone

_READ_OBJECTIVES = ("binary:logistic", "multi:softprob", "multi:softmax", "reg:squarederror")
_START_AT_A_LABEL = ("reg:absoluteerror", "reg:quantileerror")


class XgBoostTrees(TreeEnsemble):
    estimator_class = XGBOOST
    dtype = np.float32
    has_whole_covers = False
    default_depth = 6

    @cached_property
    def _json(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return xgboost_json(self.model.get_booster())

    @property
    def _learner(self) -> Any:
        return self._json[0]["learner"]

    @property
    def _stored(self) -> Any:
        return self._json[1]

    @property
    def _objective(self) -> str:
        return str(self._learner["objective"]["name"])

    def _read_trees(self) -> list[Tree]:
        trees = self._stored["trees"]
        weights = self._learner["gradient_booster"].get("weight_drop", [1] * len(trees))
        return [_tree(tree, weight) for tree, weight in zip(trees, weights, strict=True)]

    @property
    def outputs(self) -> int:
        return len(set(self._stored["tree_info"]))

    def apply(self, inputs: Any) -> Iterable[np.ndarray]:
        """Its own `apply` refuses categories in 2.1."""
        model = self.model
        matrix = require("xgboost", "An XGBoost model").DMatrix(
            inputs, missing=model.missing, feature_types=model.feature_types, enable_categorical=True, nthread=1
        )
        leaves = model.get_booster().predict(matrix, pred_leaf=True, validate_features=False)
        return list(leaves.reshape(matrix.num_row(), -1).astype(np.int32).T)

    def root_cover(self) -> float:
        return float(_tree(xgboost_json(self.model.get_booster()[:1])[1]["trees"][0]).covers[0])

    def boosting(self, inputs: Any, weights: np.ndarray, members: np.ndarray) -> Boosting | None:
        model = self.model
        parameters = model.get_params()
        subsample = _setting(parameters, 1, "subsample")
        is_plain = self._learner["gradient_booster"]["name"] == "gbtree" and not callable(model.objective)
        samples_by_gradient = parameters.get("sampling_method") == "gradient_based" and subsample < 1
        if not is_plain or samples_by_gradient or self._objective not in _READ_OBJECTIVES:
            return None
        rounds = model.get_booster().num_boosted_rounds()
        margins = model.predict(inputs, output_margin=True, iteration_range=(0, rounds))
        if len(self.trees) != rounds * margins[0].size:  # a forest in each round, or one tree for all classes
            return None
        reached = list(self.apply(inputs))
        weights = np.ones(len(weights))
        if self._objective == "binary:logistic":
            weights[-1] = _setting(parameters, 1, "scale_pos_weight")
        names = model.get_booster().feature_names or range(model.n_features_in_)
        return ConstrainedBoosting(
            self.trees,
            reached,
            starting_margins(margins, self.trees, reached),
            rate=_setting(parameters, 0.3, "learning_rate", "eta"),
            weights=weights,
            l1=_setting(parameters, 0, "reg_alpha", "alpha"),
            l2=_setting(parameters, 1, "reg_lambda", "lambda"),
            curvature=2 if self._objective.startswith("multi:") else 1,
            subsample=subsample,
            follows_rule=not parameters.get("max_delta_step"),
            precision=SINGLE,
            monotone=monotone(parameters.get("monotone_constraints"), names),
        )

    @property
    def splitter(self) -> Splitter:
        return "best" if self.model.tree_method == "exact" else "histogram"

    def share_drawn(self, tree: Tree, members: int) -> float:
        return float(self.model.subsample or 1)

    @property
    def unit(self) -> float:
        """It stores no counts. So a member's usual hessian stands in, or the least cover of the first tree."""
        usual = 0.1 if self._objective.startswith(("binary:", "multi:")) else 0.5
        covers = self.trees[0].covers
        return float(covers[covers > 0].min(initial=usual))

    def write(self, trees: Sequence[Tree], step: float) -> None:
        if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in self._stored["trees"]):
            raise InputError("strip knows only XGBoost's trees with one value in each leaf.")
        for stored, tree in zip(self._stored["trees"], trees, strict=True):
            stored["split_conditions"] = np.where(tree.is_leaf, tree.values, stored["split_conditions"]).tolist()
            stored["base_weights"] = tree.values.tolist()
            stored["sum_hessian"] = tree.covers.tolist()
            stored["loss_changes"] = [0.0] * len(tree)
        if self._objective in _START_AT_A_LABEL:
            sizes = self._learner["learner_model_param"]
            start = sizes["base_score"].strip("[]")  # XGBoost 2 silently takes 0.5 for one with too many digits
            sizes["base_score"] = sizes["base_score"].replace(start, f"{rounded(start, step):.7E}")
        self.model.get_booster().load_model(bytearray(json.dumps(self._json[0]).encode()))


def _tree(stored: dict[str, Any], weight: float = 1) -> Tree:
    """A node's condition is its threshold, or a leaf's value. For vector leaves, 2.1 stores no gains or hessians."""
    conditions = np.array(stored["split_conditions"])
    is_numeric = np.array(stored["split_type"]) == 0
    hessians = np.array(stored.get("sum_hessian", [0.0] * len(conditions)))
    return Tree(
        np.array(stored["left_children"]),
        np.array(stored["right_children"]),
        np.array(stored["split_indices"]),
        np.where(is_numeric, conditions.astype(np.float32).astype(np.float64), np.nan),
        conditions,
        gains=np.array(stored.get("loss_changes", [np.nan] * len(conditions))),
        covers=hessians,
        hessians=hessians,
        weight=weight,
    )


def _setting(parameters: dict[str, Any], default: float, *names: str) -> float:
    """By the first of its aliases that is set."""
    return next((float(parameters[name]) for name in names if parameters.get(name) is not None), default)
