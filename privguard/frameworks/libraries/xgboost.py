"""XGBoost. Its files hold the trees and the objective. Only an exported one has the other parameters too."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from privguard.data.kinds import MULTI_OUTPUT_REGRESSOR, RANKER, SURVIVAL_MODEL, KindError
from privguard.errors import InputError
from privguard.extras import require
from privguard.frameworks.boosters import XGBOOST, xgboost_json
from privguard.frameworks.damage import damaged_part
from privguard.frameworks.ensembles import ensemble_of
from privguard.frameworks.ensembles.constrained import kept_signs
from privguard.frameworks.libraries.base import Estimator, Library
from privguard.frameworks.libraries.trial import damaged, try_loading
from privguard.training.recipe import Rounds

_TRIAL = "import sys, xgboost; xgboost.Booster(model_file=bytearray(open(sys.argv[1], 'rb').read())).save_raw('json')"
_COUNTS = ("max_depth", "max_leaves", "max_bin", "max_cat_threshold", "max_cat_to_onehot")
_NUMBERS = ("learning_rate", "gamma", "min_child_weight", "max_delta_step", "reg_alpha", "reg_lambda", "subsample")
_OLD_BINARY = b"binf"
_STORED = (
    "objective",
    "num_class",
    "booster",
    "enable_categorical",
    "feature_types",
    "n_estimators",
    "num_parallel_tree",
)
_GIVE_PROBABILITIES = ("binary:logistic", "binary:hinge", "reg:logistic", "multi:softprob", "multi:softmax")
_GIVE_NO_NUMBER = ("binary:logitraw", "multi:softprob", "multi:softmax")
_KINDS = {"rank": RANKER, "survival": SURVIVAL_MODEL}
_AS_JSON = str.maketrans("()", "[]")
_SAMPLED = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")
_CHOICES = ("grow_policy", "tree_method", "multi_strategy", "monotone_constraints", "interaction_constraints")
# Those that a file may state. One that came from elsewhere must not choose the machine, or name files.
_STATED = {*_COUNTS, *_NUMBERS, *_SAMPLED, *_CHOICES, "random_state", "base_score", "scale_pos_weight"}
_IDLE = ("missing", "n_jobs", "device", "verbosity", "eval_metric", "importance_type")  # they shape no tree
_RECIPE = "recipe"  # the attribute that states them


class XgBoost(Library):
    name = "xgboost"
    estimator_class = XGBOOST
    booster_class = "xgboost.core.Booster"

    def wrote(self, head: bytes) -> bool:
        return head.startswith(_OLD_BINARY) or (head.lstrip().startswith(b"{") and b"learner" in head)

    def read(self, path: Path) -> Estimator:
        content = path.read_bytes()
        if content.startswith(_OLD_BINARY):
            raise InputError(
                f"{path} is in XGBoost's old binary format, which XGBoost 3.1 removed. Load it with the version that "
                "wrote it, save it under a name that ends in .ubj or .json, and audit and ship that file."
            )
        xgboost = require("xgboost", "Opening an XGBoost file")
        try_loading(_TRIAL, path, "an XGBoost file")
        booster = xgboost.Booster(model_file=bytearray(content))
        if damaged_part(booster):
            raise damaged(path, "its trees")
        return self.wrapped(booster)

    def file_bytes(self, fitted: Estimator, suffix: str) -> bytes | None:
        return bytes(fitted.get_booster().save_raw(suffix[1:])) if suffix in (".json", ".ubj") else None

    def wrapped(self, booster: Any) -> Estimator:
        xgboost = require("xgboost", "An XGBoost model")
        learner = json.loads(booster.save_config())["learner"]
        objective = learner["objective"]["name"]
        saved_as = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
        classifies = saved_as == "classifier" if saved_as else objective.startswith(("binary:", "multi:"))
        _check_objective(objective, classifies)
        booster = booster.copy()
        if booster.attr("scikit_learn") is None:  # only an estimator stops at the best round, and a Booster goes on
            booster.set_attr(best_iteration=None)
        booster.set_attr(scikit_learn=None)
        estimator = xgboost.XGBClassifier() if classifies else xgboost.XGBRegressor()
        estimator.load_model(booster.save_raw())
        has_categories = "c" in (booster.feature_types or ())
        estimator.set_params(n_estimators=booster.num_boosted_rounds(), enable_categorical=has_categories)
        stated = _by_position(_stated(booster) or {}, estimator)
        return estimator.set_params(**{"base_score": None} | _parameters(learner) | stated)

    def check_kind(self, estimator: Estimator) -> None:
        classifies = hasattr(estimator, "predict_proba")
        if isinstance(estimator.objective, str):
            _check_objective(estimator.objective, classifies)
        if not classifies and (count := _outputs(estimator)) > 1:
            raise KindError("This XGBoost model", f"{MULTI_OUTPUT_REGRESSOR}, of {count} labels or quantiles")

    def check(self, estimator: Estimator, labels: int = 1) -> None:
        if (count := _outputs(estimator)) not in (1, labels):
            raise InputError(
                f"This XGBoost model predicts {count} labels for each record, and the records have {labels}. "
                "Give one --label for each of its outputs, in their order."
            )

    def lost_recipe(self, fitted: Estimator) -> str | None:
        learner = json.loads(fitted.get_booster().save_config())["learner"]
        was_told = any(fitted.get_params()[name] is not None for name in ("max_depth", "learning_rate"))
        is_known = was_told or _was_trained_here(learner) or _stated(fitted.get_booster()) is not None
        return None if is_known else "its parameters, such as learning_rate"

    def likely_recipe(self, fitted: Estimator) -> dict[str, Any]:
        ensemble = ensemble_of(fitted)
        if ensemble is None:
            return {}
        depth = max(1, *(len(tree.splits) for tree in ensemble.trees))
        signs = kept_signs(ensemble.trees, fitted.n_features_in_)
        constraints = {"monotone_constraints": signs} if any(signs) else {}
        return {"max_depth": depth} | constraints | _rate_and_penalty(xgboost_json(fitted.get_booster())[1]["trees"])

    def with_recipe(self, fitted: Estimator, fresh: Estimator) -> None:
        """The file knows its own objective, kind of booster, columns and number of trees."""
        given = {name: value for name, value in fresh.get_params().items() if value is not None and name not in _STORED}
        fitted.set_params(**_by_position(given, fitted))
        if (ensemble := ensemble_of(fitted)) is None:
            return
        depth = max((len(tree.splits) for tree in ensemble.trees), default=0)
        most = given.get("max_depth", ensemble.default_depth)
        if 0 < most < depth:
            raise InputError(f"The file has trees of depth {depth}, and --model has max_depth {most}.")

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


def state_recipe(booster: Any, estimator: Estimator) -> None:
    """Store the estimator's parameters in the booster, so that its file can be audited alone."""
    given = {name: value for name, value in estimator.get_params().items() if value is not None}
    parameters = {name: value for name, value in given.items() if name not in (*_STORED, *_IDLE)}
    if parameters.keys() <= _STATED:
        recipe = {"rounds": booster.num_boosted_rounds(), "parameters": parameters}
        booster.set_attr(**{_RECIPE: json.dumps(recipe, default=lambda array: array.tolist())})


def _stated(booster: Any) -> dict[str, Any] | None:
    """The parameters that it states. They are not its recipe if it has been trained further since."""
    with suppress(ValueError, TypeError, KeyError):  # the attribute may be the user's own
        recipe = json.loads(booster.attr(_RECIPE))
        parameters = dict(recipe["parameters"])
        if recipe["rounds"] == booster.num_boosted_rounds() and parameters.keys() <= _STATED:
            return {name: _as_given(name, value) for name, value in parameters.items()}
    return None


def _by_position(parameters: dict[str, Any], fitted: Estimator) -> dict[str, Any]:
    """A booster that is already fitted takes no constraints by their columns' names."""
    constraints = parameters.get("monotone_constraints")
    if not isinstance(constraints, dict):
        return parameters
    names = fitted.get_booster().feature_names or ()
    return parameters | {"monotone_constraints": tuple(constraints.get(name, 0) for name in names)}


def _as_given(name: str, value: Any) -> Any:
    """JSON has no tuples."""
    return tuple(value) if name == "monotone_constraints" and isinstance(value, list) else value


def _rate_and_penalty(trees: list[dict[str, Any]]) -> dict[str, float]:
    """A node's gradients add up to its weight times (hessian + penalty), and two leaves' to their parent's.

    A leaf stores its weight times the rate, so each such pair is linear in the rate, the penalty and their product.
    """
    rows = []
    for tree in trees:
        left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
        weights, hessians = np.array(tree["base_weights"]), np.array(tree["sum_hessian"])
        values = np.array(tree["split_conditions"])
        for node in np.flatnonzero((left >= 0) & (left[left] < 0) & (left[right] < 0)):
            pair = [left[node], right[node]]
            weight = weights[node]
            rows.append([weight * hessians[node], weight, -values[pair].sum(), values[pair] @ hessians[pair]])
    system = np.array(rows).reshape(-1, 4)
    (rate, _, penalty), _, rank, _ = np.linalg.lstsq(system[:, :3], system[:, 3])
    if rank < 3 or not 0 < rate <= 1:  # as in a stripped file
        return {}
    return {"learning_rate": float(f"{rate:.3g}"), "reg_lambda": max(round(float(penalty), 1), 0)}


def _outputs(estimator: Estimator) -> int:
    if not estimator.__sklearn_is_fitted__():
        return np.size(estimator.get_params().get("quantile_alpha"))
    return int(json.loads(estimator.get_booster().save_config())["learner"]["learner_model_param"]["num_target"])


def _check_objective(objective: str, classifies: bool) -> None:
    if kind := _KINDS.get(objective.partition(":")[0]):
        raise KindError(f"This XGBoost model, with the objective {objective},", kind)
    if (objective not in _GIVE_PROBABILITIES) if classifies else (objective in _GIVE_NO_NUMBER):
        raise InputError(
            f"With the objective {objective}, this XGBoost model's answers are not "
            f"{'probabilities' if classifies else 'the number that it learned'}. Give its margins as the logits of "
            "--predictions, or train a classifier with binary:logistic or multi:softprob."
        )


def _was_trained_here(learner: dict[str, Any]) -> bool:
    """A booster that came from a file has default parameters, and differs only in having no metric."""
    return bool(learner["metrics"]) or learner["learner_train_param"]["disable_default_eval_metric"] != "0"


def _parameters(learner: dict[str, Any]) -> dict[str, Any]:
    """Those that a booster's configuration really knows."""
    groups = [group for group in learner["objective"].values() if isinstance(group, dict)]
    of_loss = {name: json.loads(text.translate(_AS_JSON)) for group in groups for name, text in group.items()}
    known = {name: value for name, value in of_loss.items() if (name, value) != ("scale_pos_weight", 1)}
    ensemble, model = learner["gradient_booster"], learner["learner_model_param"]
    trees = ensemble.get("gbtree", ensemble)
    if "gbtree_model_param" in trees:
        known["num_parallel_tree"] = int(trees["gbtree_model_param"]["num_parallel_tree"])
    if not _was_trained_here(learner) or "tree_train_param" not in trees:  # a linear booster forgets its own
        return known
    known["random_state"] = int(learner["generic_param"]["seed"]) or None
    if model["boost_from_average"] == "0":
        known["base_score"] = json.loads(model["base_score"])
    of_dart = ensemble.get("dart_train_param", {})
    known |= {name: text if text.isalpha() else json.loads(text) for name, text in of_dart.items()}
    stored = trees["tree_train_param"]
    known |= {name: int(stored[name]) for name in _COUNTS}
    known |= {name: float(f"{float(stored[name]):.7g}") for name in (*_NUMBERS, *_SAMPLED)}
    constraints = {name: stored[name] for name in ("monotone_constraints", "interaction_constraints")}
    return known | {
        **{name: value for name, value in constraints.items() if value.strip("()")},
        "grow_policy": stored["grow_policy"],
        "tree_method": trees["gbtree_train_param"]["tree_method"],
        "multi_strategy": learner["learner_train_param"]["multi_strategy"],
    }
