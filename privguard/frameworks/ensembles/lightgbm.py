"""LightGBM's trees, from its text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from privguard.errors import InputError
from privguard.frameworks.boosters import LIGHTGBM, Block, lightgbm_blocks, numbers
from privguard.frameworks.ensembles.base import SINGLE, Boosting, Tree, TreeEnsemble, constrains, rounded
from privguard.frameworks.ensembles.class_weights import with_shown_weights
from privguard.frameworks.ensembles.constrained import ConstrainedBoosting, Goss, monotone
from privguard.frameworks.ensembles.lightgbm_start import (
    bagging,
    less_start,
    plain_start,
    regularization,
    reweighted_start,
    with_all_digits,
)

_READ_OBJECTIVES = ("binary", "multiclass", "regression")
_CLAMPS = ("max_delta_step", "path_smooth", "use_quantized_grad")


class LightGbmTrees(TreeEnsemble):
    """A tree's inner nodes come first, and then its leaves. LightGBM writes leaf i as the child -i - 1."""

    estimator_class = LIGHTGBM
    sums_per_leaf = 3

    @cached_property
    def _text(self) -> str:
        return str(self.model.booster_.model_to_string(num_iteration=-1))

    @cached_property
    def _parsed(self) -> tuple[Block, list[Block]]:
        return lightgbm_blocks(self._text)

    @property
    def _header(self) -> Block:
        return self._parsed[0]

    @property
    def _blocks(self) -> list[Block]:
        return self._parsed[1]

    @cached_property
    def _parameters(self) -> dict[str, str]:
        lines = self._text.partition("\nparameters:\n")[2].splitlines()
        return dict(line.strip("[]").split(": ", 1) for line in lines if line.startswith("["))

    @cached_property
    def category_l2(self) -> np.ndarray:
        """[column]: the further penalty on the leaves of a split on its categories, if it has many."""
        bins = np.array([info.count(":") + 1 for info in self._header["feature_infos"].split()])
        return np.where(bins > int(self._parameters["max_cat_to_onehot"]), float(self._parameters["cat_l2"]), 0)

    def _read_trees(self) -> list[Tree]:
        return [with_category_l2(_tree(block), self.category_l2) for block in self._blocks]

    @property
    def outputs(self) -> int:
        return int(self._header["num_class"])

    @property
    def roots(self) -> list[float]:
        """The values of the first round's roots, which include the starting margins."""
        blocks = self._blocks[: self.outputs]
        return [float(np.r_[numbers(block, "internal_value"), numbers(block, "leaf_value")][0]) for block in blocks]

    def apply(self, inputs: Any) -> Iterable[np.ndarray]:
        leaves = self.model.predict(inputs, pred_leaf=True, num_iteration=-1).reshape(-1, len(self.trees))
        leaves += [len(tree) // 2 for tree in self.trees]
        return list(leaves.T)

    def root_cover(self) -> float:
        root = self.model.booster_.dump_model(num_iteration=1)["tree_info"][0]["tree_structure"]
        return float(root.get("internal_count", 0))

    def boosting(self, inputs: Any, weights: np.ndarray, members: np.ndarray) -> Boosting | None:
        parameters, outputs = self._parameters, self.outputs
        is_plain = parameters["boosting"] == "gbdt"
        is_known_loss = parameters["objective"] in _READ_OBJECTIVES and parameters["sigmoid"] == "1"
        if not (is_plain and is_known_loss) or parameters["reg_sqrt"] == "1" or parameters["linear_tree"] == "1":
            return None
        is_exact = self.has_exact_sums
        trees = [tree if is_exact else replace(tree, hessians=None) for tree in self.trees]
        rate, l1, l2 = regularization(parameters)
        is_balanced = self.model.class_weight == "balanced" and is_classifier(self.model)
        is_binary = parameters["objective"] == "binary"
        is_unbalance = is_binary and parameters["is_unbalance"] == "1"
        starts_at_zero = parameters["boost_from_average"] == "0"
        positive = float(parameters["scale_pos_weight"]) if is_binary else 1
        uses_goss = parameters["data_sample_strategy"] == "goss"
        chances = np.ones(len(weights)) if uses_goss else bagging(parameters, len(weights))
        odds = members[-1] / members[0]  # until the file shows better
        if starts_at_zero:
            start = [0.0] * outputs
        elif is_balanced:
            start = [with_all_digits(-np.log(outputs), tree, l1) for tree in trees[:outputs]]
        elif is_unbalance or positive != 1 or np.ptp(chances):
            start = [reweighted_start(self.roots[0], trees[0], parameters, weights, members)]
            odds = np.exp(start[0]) * weights[0] / weights[1]
        else:
            start = [plain_start(root, tree, parameters) for root, tree in zip(self.roots, trees, strict=False)]
        weights = np.r_[weights[:-1], positive * weights[-1]]
        if is_unbalance:  # the rarer class is raised to the other
            weights *= np.maximum([odds, 1 / odds], 1)
        trees[:outputs] = [less_start(tree, margin) for tree, margin in zip(trees, start, strict=False)]
        boosting = ConstrainedBoosting(
            trees,
            list(self.apply(inputs)),
            np.array(start),
            rate=rate,
            weights=weights,
            l1=l1,
            l2=l2,
            curvature=outputs / max(outputs - 1, 1),
            subsample=chances,
            follows_rule=not any(constrains(parameters[name]) for name in _CLAMPS),
            precision=SINGLE,
            monotone=monotone(
                parameters["monotone_constraints"],
                self._header["feature_names"].split(),
                is_basic=parameters["monotone_constraints_method"] == "basic",
            ),
            goss=Goss(float(parameters["top_rate"]), float(parameters["other_rate"])) if uses_goss else None,
        )
        if is_exact and (is_balanced or (is_unbalance and starts_at_zero)):
            return with_shown_weights(boosting, trees[:outputs])
        return boosting

    def unused_edges(self, used: Mapping[int, set[float]]) -> Mapping[int, Iterable[float]]:
        """Only each numeric column's least and greatest value."""
        infos = enumerate(self._header["feature_infos"].split())
        return {column: list(map(float, info.strip("[]").split(":"))) for column, info in infos if info[0] == "["}

    @property
    def slope(self) -> float:
        sigmoid = re.search(r"sigmoid:(\S+)", self._header.get("objective", ""))
        return float(sigmoid[1]) if sigmoid else 1

    def write(self, trees: Sequence[Tree], step: float) -> None:
        if any(block.get("is_linear") == "1" for block in self._blocks):
            raise InputError("strip knows only LightGBM's trees with one value in each leaf.")
        roots = rounded(self.roots, 0 if is_classifier(self.model) else step)
        lines = [self._text.partition("\nTree=")[0]]
        for index, (block, tree) in enumerate(zip(self._blocks, trees, strict=True)):
            inner, leaves = np.split(tree.covers.astype(int), [len(tree) // 2])
            inner_values = np.zeros(len(inner))
            if index < self.outputs:
                inner_values[:1] = roots[index]
            changes = {
                "split_gain": np.zeros_like(inner),
                "leaf_value": tree.values[tree.is_leaf],
                "leaf_weight": leaves,
                "leaf_count": leaves,
                "internal_value": inner_values,
                "internal_weight": inner,
                "internal_count": inner,
            }
            written = block | {name: " ".join(map(str, changed.tolist())) for name, changed in changes.items()}
            lines += [f"Tree={index}", *(f"{name}={value}" for name, value in written.items()), "", ""]
        self._load("\n".join(lines) + self._text[self._text.index("\nend of trees") :])

    def drop_statistics(self) -> None:
        """Each numeric column's least and greatest value, and the scores from training."""
        model = self.model
        text = model.booster_.model_to_string(num_iteration=-1)
        infos = re.compile(r"^feature_infos=.*$", re.MULTILINE)
        self._load(infos.sub(lambda line: re.sub(r"\[\S+\]", "none", line[0]), text, count=1))
        model._evals_result, model._best_score, model.booster_.best_score = {}, {}, {}

    def _load(self, text: str) -> None:
        self.model.booster_.model_from_string(re.sub(r"^tree_sizes=.*\n", "", text, flags=re.MULTILINE))


def with_category_l2(tree: Tree, category_l2: np.ndarray) -> Tree:
    splits = np.flatnonzero(~tree.is_leaf & np.isnan(tree.thresholds))
    extra_l2 = np.zeros(len(tree))
    extra_l2[tree.left[splits]] = extra_l2[tree.right[splits]] = category_l2[tree.features[splits]]
    return replace(tree, extra_l2=extra_l2)


def _tree(block: Block) -> Tree:
    leaves = int(block["num_leaves"])
    inner = leaves - 1

    def at_splits(values: np.ndarray, elsewhere: float) -> np.ndarray:
        return np.concatenate([values, np.full(leaves, elsewhere)])

    def at_leaves(name: str, elsewhere: np.ndarray | float) -> np.ndarray:
        return np.concatenate([np.full(inner, elsewhere), np.resize(numbers(block, name), leaves)])

    sides = (numbers(block, name).astype(int) for name in ("left_child", "right_child"))
    left, right = (np.where(side < 0, inner + ~side, side) for side in sides)
    features = numbers(block, "split_feature").astype(int)
    by_category = numbers(block, "decision_type") % 2 == 1
    counts = at_leaves("leaf_count", numbers(block, "internal_count"))
    return Tree(
        at_splits(left, -1),
        at_splits(right, -1),
        at_splits(features, 0),
        at_splits(np.where(by_category, np.nan, numbers(block, "threshold")), np.nan),
        at_leaves("leaf_value", numbers(block, "internal_value")),
        gains=at_splits(numbers(block, "split_gain"), 0),
        covers=counts,
        counts=counts,
        hessians=at_leaves("leaf_weight", np.nan) if inner else None,
    )
