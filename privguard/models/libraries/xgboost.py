"""XGBoost. Its files hold the trees and the objective, and no other parameter of the training."""

import json
from pathlib import Path
from typing import Any

from privguard.errors import InputError
from privguard.extras import require
from privguard.models.boosters import XGBOOST, xgboost_json
from privguard.models.damage import damaged_part
from privguard.models.libraries.base import Estimator, Library
from privguard.models.libraries.trial import damaged, try_loading
from privguard.training.recipe import Rounds

_TRIAL = "import sys, xgboost; xgboost.Booster(model_file=bytearray(open(sys.argv[1], 'rb').read())).save_raw('json')"
_COUNTS = ("max_depth", "max_leaves", "max_bin", "max_cat_threshold", "max_cat_to_onehot")
_NUMBERS = ("learning_rate", "gamma", "min_child_weight", "max_delta_step", "reg_alpha", "reg_lambda", "subsample")
_USUAL_DEPTH = 6
_SIDES = ("left_children", "right_children")
_AS_JSON = str.maketrans("()", "[]")
_SAMPLED = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")


class XgBoost(Library):
    estimator_class = XGBOOST
    booster_class = "xgboost.core.Booster"

    def wrote(self, head: bytes) -> bool:
        return head.lstrip().startswith(b"{") and b"learner" in head

    def read(self, path: Path) -> Estimator:
        xgboost = require("xgboost", "Opening an XGBoost file")
        try_loading(_TRIAL, path, "an XGBoost file")
        booster = xgboost.Booster(model_file=bytearray(path.read_bytes()))
        if damaged_part(booster):
            raise damaged(path, "its trees")
        return self.wrapped(booster)

    def file_bytes(self, fitted: Estimator, suffix: str) -> bytes | None:
        return bytes(fitted.get_booster().save_raw(suffix[1:])) if suffix in (".json", ".ubj") else None

    def wrapped(self, booster: Any) -> Estimator:
        xgboost = require("xgboost", "An XGBoost model")
        learner = json.loads(booster.save_config())["learner"]
        objective = learner["objective"]["name"]
        classifies = objective.startswith(("binary:logistic", "multi:"))
        if not (classifies or objective.startswith(("reg:", "count:"))):
            raise InputError(f"This XGBoost model's objective is {objective}. Use --predictions.")
        booster = booster.copy()
        if booster.attr("scikit_learn") is None:  # only an estimator stops at the best round, and a Booster goes on
            booster.set_attr(best_iteration=None)
        booster.set_attr(scikit_learn=None)
        estimator = xgboost.XGBClassifier() if classifies else xgboost.XGBRegressor()
        estimator.load_model(booster.save_raw())
        estimator.set_params(n_estimators=booster.num_boosted_rounds(), base_score=None)
        return estimator.set_params(**_parameters(learner))

    def lost_recipe(self, fitted: Estimator) -> str | None:
        learner = json.loads(fitted.get_booster().save_config())["learner"]
        was_told = any(fitted.get_params()[name] is not None for name in ("max_depth", "learning_rate"))
        return None if was_told or _was_trained_here(learner) else "its parameters, such as learning_rate"

    def with_recipe(self, fitted: Estimator, fresh: Estimator) -> None:
        """The file knows its own objective, columns and number of rounds."""
        stored = ("objective", "num_class", "enable_categorical", "feature_types", "n_estimators")
        given = {name: value for name, value in fresh.get_params().items() if value is not None and name not in stored}
        fitted.set_params(**{"max_depth": _USUAL_DEPTH} | given)
        depth = max(map(_depth, xgboost_json(fitted.get_booster())[1].get("trees", ())), default=0)
        if 0 < fitted.max_depth < depth:
            raise InputError(f"The file has trees of depth {depth}, and --model has max_depth {fitted.max_depth}.")

    def stops_early(self, estimator: Estimator) -> bool:
        callbacks = [type(callback).__name__ for callback in estimator.callbacks or ()]
        return bool(estimator.early_stopping_rounds) or "EarlyStopping" in callbacks

    def rounds(self, fitted: Estimator) -> Rounds | None:
        booster = fitted.get_booster()
        best, stored = booster.attr("best_iteration"), booster.num_boosted_rounds()
        if best is None and not self.stops_early(fitted):
            return None
        return Rounds(stored=stored, used=stored if best is None else min(int(best) + 1, stored))

    def fix_rounds(self, copy: Estimator, rounds: Rounds) -> None:
        callbacks = [callback for callback in copy.callbacks or () if type(callback).__name__ != "EarlyStopping"]
        copy.set_params(n_estimators=rounds.stored, early_stopping_rounds=None, callbacks=callbacks or None)

    def use_rounds(self, fitted: Estimator, rounds: Rounds) -> None:
        fitted.get_booster().best_iteration = rounds.used - 1


def _depth(tree: dict[str, Any]) -> int:
    level, depth = [0], -1
    while level:
        level = [tree[side][node] for node in level for side in _SIDES if tree["left_children"][node] >= 0]
        depth += 1
    return depth


def _was_trained_here(learner: dict[str, Any]) -> bool:
    """A booster that came from a file has default parameters, and differs only in having no metric."""
    return bool(learner["metrics"]) or learner["learner_train_param"]["disable_default_eval_metric"] != "0"


def _parameters(learner: dict[str, Any]) -> dict[str, Any]:
    """Those that a booster's configuration really knows."""
    groups = [group for group in learner["objective"].values() if isinstance(group, dict)]
    of_loss = {name: json.loads(text.translate(_AS_JSON)) for group in groups for name, text in group.items()}
    known = {name: value for name, value in of_loss.items() if name != "num_class" and value != 1}
    trees = learner["gradient_booster"].get("gbtree", learner["gradient_booster"])
    if not _was_trained_here(learner) or "tree_train_param" not in trees:
        return known
    stored = trees["tree_train_param"]
    known |= {name: int(stored[name]) for name in _COUNTS}
    known |= {name: float(f"{float(stored[name]):.7g}") for name in (*_NUMBERS, *_SAMPLED)}
    constraints = {name: stored[name] for name in ("monotone_constraints", "interaction_constraints")}
    return known | {
        **{name: value for name, value in constraints.items() if value.strip("()")},
        "grow_policy": stored["grow_policy"],
        "tree_method": trees["gbtree_train_param"]["tree_method"],
        "num_parallel_tree": int(trees["gbtree_model_param"]["num_parallel_tree"]),
        "random_state": int(learner["generic_param"]["seed"]) or None,
    }
