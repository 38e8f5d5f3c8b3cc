"""LightGBM. Its text file holds the parameters, and the first tree shows the classes' weights."""

import re
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from privguard.data.kinds import RANKER, KindError
from privguard.errors import InputError
from privguard.extras import require
from privguard.frameworks.boosters import LIGHTGBM
from privguard.frameworks.contents import is_a
from privguard.frameworks.damage import is_damaged_lightgbm
from privguard.frameworks.ensembles.base import Tree
from privguard.frameworks.ensembles.class_weights import class_totals, two_weights
from privguard.frameworks.ensembles.lightgbm import LightGbmTrees
from privguard.frameworks.ensembles.lightgbm_start import less_start, regularization, with_all_digits
from privguard.frameworks.libraries.base import Estimator, Library
from privguard.frameworks.libraries.trial import damaged, try_loading
from privguard.training.recipe import Rounds

# Read as text, since LightGBM finds its trees by offsets that Windows' line ends shift.
_TRIAL = "import sys, lightgbm; lightgbm.Booster(model_str=open(sys.argv[1], encoding='utf8').read()).model_to_string()"
_DUMP = re.compile(rb'\s*\{\s*"(name":\s*"tree"|average_output")')  # as it is, or with its keys sorted
_CLASSIFIES = ("binary", "multiclass", "multiclassova", "cross_entropy")
_REGRESSES = ("regression", "regression_l1", "huber", "fair", "poisson", "quantile", "mape", "gamma", "tweedie")
_RANKS = re.compile("rank|ndcg")  # in each name of its objectives for ranking
_RENAMED = {
    "boosting": "boosting_type",
    "bin_construct_sample_cnt": "subsample_for_bin",
    "min_gain_to_split": "min_split_gain",
    "min_sum_hessian_in_leaf": "min_child_weight",
    "min_data_in_leaf": "min_child_samples",
    "bagging_fraction": "subsample",
    "bagging_freq": "subsample_freq",
    "feature_fraction": "colsample_bytree",
    "lambda_l1": "reg_alpha",
    "lambda_l2": "reg_lambda",
    "seed": "random_state",
    "categorical_feature": "categorical_column",
}
# The other parameters that shape the trees. The rest concern the machine, or name files and hosts, and a file
# that came from elsewhere must not set those.
_KEPT = """
    objective learning_rate num_leaves max_depth data_sample_strategy pos_bagging_fraction neg_bagging_fraction
    feature_fraction_bynode extra_trees max_delta_step linear_lambda drop_rate max_drop skip_drop xgboost_dart_mode
    uniform_drop top_rate other_rate min_data_per_group max_cat_threshold cat_l2 cat_smooth max_cat_to_onehot
    monotone_constraints monotone_constraints_method monotone_penalty feature_contri cegb_tradeoff cegb_penalty_split
    path_smooth interaction_constraints use_quantized_grad num_grad_quant_bins quant_train_renew_leaf
    stochastic_rounding linear_tree max_bin max_bin_by_feature min_data_in_bin use_missing zero_as_missing
    feature_pre_filter is_unbalance scale_pos_weight sigmoid boost_from_average reg_sqrt alpha fair_c
    poisson_max_delta_step tweedie_variance_power
""".split()  # noqa: SIM905
_UNSEEDED = 3  # the bagging_seed that shows that no seed was set
_STOPPING = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")
_ROUNDS = ("n_estimators", "num_iterations", "n_iter", "num_trees", "num_round", "num_rounds", "num_boost_round")
_LOST = "lost_weights_"  # stands for weights that the file does not show, and is then the name of an attribute


class LightGbm(Library):
    name = "lightgbm"
    estimator_class = LIGHTGBM
    booster_class = "lightgbm.basic.Booster"

    def wrote(self, head: bytes) -> bool:
        return (head.split()[:1] == [b"tree"] and b"version=" in head) or bool(_DUMP.match(head))

    def read(self, path: Path) -> Estimator:
        lightgbm = require("lightgbm", "Opening a LightGBM file")
        text = path.read_text("utf-8")
        if text.lstrip().startswith("{"):
            raise InputError(
                f"{path} is LightGBM's JSON dump, from dump_model, which LightGBM itself cannot load. Save the model "
                "with save_model."
            )
        if "\nend of parameters" not in text:
            raise InputError(f"{path} is cut short, or lacks LightGBM's parameters. Save the model again.")
        if is_damaged_lightgbm(text):
            raise damaged(path, "its trees")
        try_loading(_TRIAL, path, "a LightGBM file")
        return self.wrapped(lightgbm.Booster(model_str=text))

    def file_bytes(self, fitted: Estimator, suffix: str) -> bytes | None:
        return fitted.booster_.model_to_string().encode() if suffix in (".txt", ".lgb", ".model") else None

    def wrapped(self, booster: Any) -> Estimator:
        lightgbm = require("lightgbm", "A LightGBM model")
        text = booster.model_to_string()  # up to the best round
        with TemporaryDirectory() as folder:  # 4.6 reads the parameters only from a file
            Path(folder, "model.txt").write_bytes(text.encode())
            booster = lightgbm.Booster(model_file=Path(folder, "model.txt"))
        stored = booster.params
        _check_objective(stored.get("objective"))
        if stored.get("objective") not in (*_CLASSIFIES, *_REGRESSES):
            raise InputError(f"This LightGBM model's objective is {stored.get('objective')}. Use --predictions.")
        parameters = {_RENAMED.get(name, name): stored[name] for name in (*_RENAMED, *_KEPT) if name in stored}
        if stored["num_class"] == 2:  # an estimator sets it only for more
            parameters["num_class"] = 2
        if stored["bagging_seed"] == _UNSEEDED:
            parameters["random_state"] = None
        classifies = stored["objective"] in _CLASSIFIES
        kind = lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor
        # An estimator cannot be given a booster, so one is fitted on a few blank records and its own is replaced.
        labels = np.arange(max(stored["num_class"], 2))
        blank = np.zeros((len(labels), booster.num_feature()))
        is_named = booster.feature_name()[0] != "Column_0"
        estimator = kind(n_estimators=1, verbose=-1, n_jobs=1)
        estimator.fit(pd.DataFrame(blank, columns=booster.feature_name()) if is_named else blank, labels)
        estimator._Booster = booster
        estimator.set_params(**parameters, n_estimators=booster.current_iteration(), n_jobs=None)
        weights = _weights(LightGbmTrees(estimator), stored)
        if weights == _LOST:
            vars(estimator)[_LOST] = True
            return estimator
        return estimator.set_params(class_weight=weights)

    def check_kind(self, estimator: Estimator) -> None:
        if is_a(estimator, "lightgbm.sklearn.LGBMRanker"):
            raise KindError(type(estimator).__name__, RANKER)
        _check_objective(estimator.objective)

    def lost_recipe(self, fitted: Estimator) -> str | None:
        return "the weights that its records or classes had" if hasattr(fitted, _LOST) else None

    def inherit(self, copy: Estimator, fitted: Estimator) -> None:
        stored = fitted.booster_.params
        if places := stored.get("categorical_column") or stored.get("categorical_feature"):
            copy.set_params(categorical_column=places)

    def prepare(self, copy: Estimator, seed: int) -> None:
        warnings.filterwarnings("ignore", "categorical_(column|feature) in param dict is overridden")
        copy.set_params(verbose=-1, **dict.fromkeys({"num_threads", "nthread"} & copy.get_params().keys(), 1))

    def stops_early(self, estimator: Estimator) -> bool:
        return any(estimator.get_params().get(name) for name in _STOPPING)

    def rounds(self, fitted: Estimator) -> Rounds | None:
        best = fitted.best_iteration_ or (fitted.booster_.current_iteration() if self.stops_early(fitted) else 0)
        return Rounds(stored=best, used=best) if best > 0 else None

    def fix_rounds(self, copy: Estimator, rounds: Rounds) -> None:
        changes = dict.fromkeys(_STOPPING, 0) | dict.fromkeys(_ROUNDS, rounds.stored)
        copy.set_params(**{name: value for name, value in changes.items() if name in copy.get_params()})

    def fit_until_no_better(self, copy: Estimator, training: tuple[Any, Any], held_out: tuple[Any, Any]) -> None:
        with warnings.catch_warnings(action="ignore"):  # eval_set's successor is not in 4.6
            copy.fit(*training, eval_set=[held_out])


def _check_objective(objective: Any) -> None:
    if isinstance(objective, str) and _RANKS.search(objective):
        raise KindError(f"This LightGBM model, with the objective {objective},", RANKER)


def _weights(ensemble: LightGbmTrees, stored: dict[str, Any]) -> Any:
    """The `class_weight`. In the first round all records have one margin, so a leaf's hessian shows their weight."""
    first, outputs = ensemble.trees[0], ensemble.outputs
    starts = np.array(ensemble.roots) * stored["boost_from_average"]
    is_even = stored["boost_from_average"] and np.abs(starts - (starts.mean() if outputs > 1 else 0)).max() < 0.02
    if stored["objective"] in _REGRESSES:
        return None if stored["objective"] != "regression" or _is_flat(first) else _LOST
    if ensemble.is_stripped:
        return "balanced" if is_even else None
    if _is_flat(first) or stored["is_unbalance"] or stored["scale_pos_weight"] != 1:
        return None
    if outputs > 1:
        return "balanced" if is_even else _LOST
    rate, l1, l2 = regularization(stored)
    start = with_all_digits(starts[0], first, l1)
    totals = class_totals(less_start(first, start), expit(start), rate, l1, l2)
    weights = two_weights(totals, first.covers)
    if np.isnan(weights).any():
        return _LOST
    is_balanced = is_even and abs((1 / weights).sum() - 2) < 0.01
    return "balanced" if is_balanced else {index: float(f"{weight:.5g}") for index, weight in enumerate(weights)}


def _is_flat(first: Tree) -> bool:
    """Whether every record has the same hessian."""
    if first.hessians is None:
        return True
    each = (first.hessians / np.maximum(first.covers, 1))[first.is_leaf]
    return bool(np.ptp(each) < 1e-3 * each.mean())
