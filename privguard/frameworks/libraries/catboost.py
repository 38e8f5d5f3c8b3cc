"""CatBoost. Its file holds the parameters that were set, and those that it chose itself."""

from pathlib import Path
from typing import Any

from privguard.data.kinds import MULTI_OUTPUT_REGRESSOR, RANKER, SURVIVAL_MODEL, KindError
from privguard.extras import require
from privguard.frameworks.contents import is_a
from privguard.frameworks.ensembles.catboost_json import CATBOOST
from privguard.frameworks.libraries.base import Estimator, Library
from privguard.frameworks.libraries.trial import try_loading
from privguard.training.recipe import Rounds

_PREDICT = "model.predict([[0] * len(model.feature_names_)]) if not model.get_text_feature_indices() else 0"
_TRIAL = f"import sys, catboost; model = catboost.CatBoost().load_model(sys.argv[1]); {_PREDICT}"
ARCHIVE_TRIAL = f"""
import sys, zipfile, catboost
archive = zipfile.ZipFile(sys.argv[1])
for blob in map(archive.read, archive.namelist()):
    if blob.startswith(b"CBM1"):
        model = catboost.CatBoost().load_model(blob=blob)
        {_PREDICT}
"""
_MOST_ONE_HOT = 65535  # categories, which is all that CatBoost allows
_CHOSEN = ("leaf_estimation_iterations", "max_ctr_complexity")  # it lowers these for fewer than 200 rounds
_ROUNDS = ("iterations", "n_estimators", "num_boost_round", "num_trees")
_STOPPING = ("early_stopping_rounds", "od_type", "od_wait", "od_pval", "use_best_model", "eval_fraction")
_OUTPUT = ("verbose", "silent", "logging_level", "verbose_eval", "train_dir", "save_snapshot", "snapshot_file")
_MACHINES = ("task_type", "devices", "node_type", "node_port", "file_with_hosts")


def _set(copy: Estimator, without: tuple[str, ...], **changes: Any) -> None:
    """`set_params` cannot unset a parameter, and CatBoost refuses two names for one."""
    kept = {name: value for name, value in copy.get_params().items() if name not in without}
    copy._init_params = kept | changes


def _loss(estimator: Estimator) -> Any:
    parameters = estimator.get_all_params() if estimator.is_fitted() else estimator.get_params()
    return parameters.get("objective") or parameters.get("loss_function")


def _kind(estimator: Estimator, loss: str) -> str | None:
    """CatBoost counts the three losses that are named here as plain regression."""
    if estimator._is_ranking_objective(loss):
        return RANKER
    if estimator._is_survivalregression_objective(loss) or loss.startswith("Cox"):
        return SURVIVAL_MODEL
    if estimator._is_multiregression_objective(loss) or loss.startswith(("MultiQuantile", "RMSEWithUncertainty")):
        return MULTI_OUTPUT_REGRESSOR
    return None


def allow_cloning() -> None:
    """scikit-learn refuses to clone an estimator whose `get_params` copies its lists, as CatBoost's does."""
    base = require("catboost", "A CatBoost model").CatBoost
    base.__sklearn_clone__ = lambda self: type(self)(**self.get_params())


class CatBoost(Library):
    name = "catboost"
    estimator_class = booster_class = CATBOOST

    def wrote(self, head: bytes) -> bool:
        return head.startswith(b"CBM1")

    def read(self, path: Path) -> Estimator:
        catboost = require("catboost", "Opening a CatBoost file")
        try_loading(_TRIAL, path, "a CatBoost file")
        return self.wrapped(catboost.CatBoost().load_model(str(path)))

    def file_bytes(self, fitted: Estimator, suffix: str) -> bytes | None:
        return bytes(fitted._serialize_model()) if suffix == ".cbm" else None

    def wrapped(self, booster: Any) -> Estimator:
        catboost = require("catboost", "A CatBoost model")
        if type(booster) is not catboost.CatBoost or not booster.is_fitted():
            return booster
        self.check_kind(booster)
        classifies = booster._is_classification_objective(_loss(booster))
        return (catboost.to_classifier if classifies else catboost.to_regressor)(booster.copy())

    def check_kind(self, estimator: Estimator) -> None:
        if is_a(estimator, "catboost.core.CatBoostRanker"):
            raise KindError(type(estimator).__name__, RANKER)
        loss = _loss(estimator)
        if isinstance(loss, str) and (kind := _kind(estimator, loss)):
            raise KindError(f"This CatBoost model, with the loss {loss},", kind)

    def column_names(self, fitted: Estimator) -> Any:
        names = fitted.feature_names_
        return None if names == [str(place) for place in range(len(names))] else names

    def column_count(self, fitted: Estimator) -> int:
        return len(fitted.feature_names_)

    def inherit(self, copy: Estimator, fitted: Estimator) -> None:
        """Left to itself, it would choose another learning rate for fewer records or rounds."""
        columns = {"cat_features": fitted.get_cat_feature_indices(), "text_features": fitted.get_text_feature_indices()}
        given = {name: places for name, places in columns.items() if places}
        chosen = {name: value for name, value in fitted.get_all_params().items() if name in _CHOSEN}
        _set(copy, ("eta",), learning_rate=fitted.learning_rate_, **given, **chosen)

    def safer(self, estimator: Estimator) -> dict[str, Any]:
        """No target statistics, which cannot all be read, and one step for each leaf, since more undo its penalty."""
        columns = estimator.get_cat_feature_indices() if estimator.is_fitted() else estimator.get_param("cat_features")
        without_tables = {} if columns is None or not len(columns) else {"one_hot_max_size": _MOST_ONE_HOT}
        return {"leaf_estimation_iterations": 1} | without_tables

    def prepare(self, copy: Estimator, seed: int) -> None:
        is_seeded = {"random_seed", "random_state"} & copy.get_params().keys()
        seeding = {} if is_seeded else {"random_seed": seed}
        _set(copy, (*_OUTPUT, *_MACHINES), thread_count=1, verbose=False, allow_writing_files=False, **seeding)

    def stops_early(self, estimator: Estimator) -> bool:
        return any(estimator.get_params().get(name) for name in _STOPPING)

    def rounds(self, fitted: Estimator) -> Rounds:
        return Rounds(stored=fitted.tree_count_, used=fitted.tree_count_)

    def fix_rounds(self, copy: Estimator, rounds: Rounds) -> None:
        _set(copy, (*_ROUNDS, *_STOPPING), iterations=rounds.stored)
