"""The settings of a tree model that a search may try, from the user's own toward safer ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from privguard.frameworks.libraries import library_of
from privguard.frameworks.trees import tree_models
from privguard.models.trees.strip import can_strip

# Each library's names for a setting. An alias that the user gave overrides the estimator's own, and so comes first.
_NAMES = {
    "depth": ("depth", "max_depth"),
    "leaf": ("min_data_in_leaf", "min_child_samples", "min_samples_leaf", "min_child_weight"),
    "penalty": ("lambda_l2", "l2_leaf_reg", "reg_lambda", "l2_regularization"),
    "rate": ("eta", "learning_rate"),
    "rounds": ("iterations", "num_iterations", "num_boost_round", "num_trees", "n_estimators", "max_iter"),
}
_CATBOOST = {"depth": "depth", "penalty": "l2_leaf_reg", "rate": "learning_rate", "rounds": "iterations"}
_BOOSTED_DEPTHS = (1, 5.4)
_FOREST_DEPTHS = (3, 16)
_RATES = (0.15, 0.9)
_LEAVES = 1000  # of all a booster's trees together, for up to _RECORDS records. Each is a sum that an audit must solve.
_RECORDS = 40_000
_HESSIAN = 0.1  # of a usual record, to a classifier
# Rounding then adds about half as much noise to an answer as the draw of the training records does.
_BOOSTED_CLASSIFIER_FACTOR = 40
_OTHER_FACTOR = 10


@dataclass(frozen=True)
class TreeSettings:
    """A point of the unit cube, with one axis for each of `ranges`, stands for one setting of each."""

    names: Mapping[str, str]  # the estimator's parameter for each setting that it has
    ranges: Mapping[str, tuple[float, float]]
    leaves: float
    weighs_leaves: bool  # its least leaf is given as a sum of a classifier's hessians
    strip_factor: float  # 0 if it cannot be stripped
    fixed: Mapping[str, Any]

    @classmethod
    def of(cls, estimator: Any, records: int) -> "TreeSettings | None":
        """None unless it has just one tree model, whose depth can be set."""
        models = tree_models(estimator)
        if len(models) != 1:
            return None
        [model] = models
        own = model.get_params()
        found = {setting: next((name for name in names if name in own), "") for setting, names in _NAMES.items()}
        names = {setting: name for setting, name in found.items() if name}
        if hasattr(model, "get_all_params"):  # CatBoost lists only the parameters that were set
            names = _CATBOOST | {setting: name for setting, name in names.items() if setting != "leaf"}
        if "depth" not in names:
            return None
        is_boosted = "rate" in names
        weighs_leaves = names.get("leaf") == "min_child_weight" and is_classifier(model)
        given = {setting: max(own.get(name) or 0, 0) for setting, name in names.items() if setting != "rounds"}
        shallowest, deepest = _BOOSTED_DEPTHS if is_boosted else _FOREST_DEPTHS
        deepest = min(deepest, given["depth"] + 0.4) if given["depth"] else deepest
        least_leaf = max(given.get("leaf", 0) / (_HESSIAN if weighs_leaves else 1), 10)
        least_penalty = max(given.get("penalty", 0), 10)
        ranges = {
            "depth": (min(shallowest, deepest / 2), deepest),
            "leaf": (least_leaf, max(records / (100 if "penalty" in names else 15), 5 * least_leaf)),
            "penalty": (least_penalty, max(records / 10, 30 * least_penalty)),
            "rate": _RATES,
        }
        factor = _BOOSTED_CLASSIFIER_FACTOR if is_boosted and is_classifier(model) else _OTHER_FACTOR
        library = library_of(model)
        return cls(
            names,
            {setting: span for setting, span in ranges.items() if setting in names},
            _LEAVES * max(records / _RECORDS, 1),
            weighs_leaves,
            factor if can_strip(estimator) else 0,
            library.safer(model) if library else {},
        )

    def spec(self, point: np.ndarray) -> str:
        spans = zip(self.ranges.items(), point.clip(0, 1), strict=True)
        values = {setting: low * (high / low) ** share for (setting, (low, high)), share in spans}
        values["depth"] = max(round(values["depth"]), 1)
        if "rate" in values and "rounds" in self.names:  # shallower trees get more rounds
            values["rounds"] = self.leaves / 2 ** values["depth"]
        if self.weighs_leaves:
            values["leaf"] *= _HESSIAN
        chosen = {self.names[setting]: _plain(value, setting != "rate") for setting, value in values.items()}
        return ":".join(["hyperparameter", *(f"{name}={value}" for name, value in (chosen | dict(self.fixed)).items())])


def _plain(value: float, is_whole: bool) -> float:
    """With two digits."""
    rounded = float(f"{value:.2g}")
    return round(rounded) if is_whole else rounded
