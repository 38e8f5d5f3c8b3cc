"""How much memory reading and solving an estimator's sums will take, known from its parameters before it is trained."""

from typing import Any, NamedTuple

from sklearn.ensemble._forest import BaseForest
from sklearn.ensemble._gb import BaseGradientBoosting
from sklearn.ensemble._hist_gradient_boosting.gradient_boosting import BaseHistGradientBoosting
from sklearn.tree import BaseDecisionTree

from privguard.frameworks.boosters import LIGHTGBM, XGBOOST
from privguard.frameworks.contents import is_a
from privguard.frameworks.libraries import library_of
from privguard.inspection.equations.gaussian import solver_bytes
from privguard.inspection.sums.boosting import ENOUGH_EQUATIONS
from privguard.inspection.sums.estimators import is_linear, last_step
from privguard.inspection.sums.forests import MOST_TERMS

_USUAL_ROUNDS = 100
_TERM_BYTES = 26  # each is held twice while it is read, and a thread may not give the freed half back


class _Size(NamedTuple):
    terms: int
    equations: int
    is_exact: bool


def solving_bytes(estimator: Any, records: int, values: int, outputs: int, rounds: int | None, labels: int = 1) -> int:
    """For records of that many `values`, `labels` and free `outputs`, which are those of all labels together.

    `rounds` are those that early stopping chose, if it did.
    """
    parts = (estimator, *estimator.get_params().values())
    is_one_forest = isinstance(last_step(estimator), BaseForest | BaseDecisionTree)
    models = 1 if is_one_forest else labels  # any other has trees of its own for each label
    sizes = [size for part in parts if (size := _of_trees(part, records, outputs // models, rounds, labels // models))]
    sizes *= models
    if is_linear(estimator):
        sizes.append(_Size(records * values * labels, (values + 1) * outputs, is_exact=True))
    terms = sum(size.terms for size in sizes)
    solving = max((solver_bytes(size.equations, records, size.is_exact) for size in sizes), default=0)
    return _TERM_BYTES * terms + solving


def _rounds(booster: Any, most: int) -> int:
    """A limit that early stopping will not reach must not get a run refused."""
    library = library_of(booster)
    stops = library.stops_early(booster) if library else getattr(booster, "early_stopping", booster.n_iter_no_change)
    return min(most, _USUAL_ROUNDS) if stops else most


def _of_trees(model: Any, records: int, outputs: int, rounds: int | None, labels: int) -> _Size | None:
    """Each tree stores one to three kinds of sum, and every record has one term in each."""
    if isinstance(model, BaseForest | BaseDecisionTree):
        each = 1 + labels if labels > 1 or getattr(model, "bootstrap", False) else 1
        sums = each * getattr(model, "n_estimators", 1)
    elif isinstance(model, BaseHistGradientBoosting):
        sums = 2 * outputs * _rounds(model, model.max_iter)
    elif is_a(model, XGBOOST) and model.booster != "gblinear":
        sums = 2 * outputs * (rounds or _rounds(model, model.n_estimators or _USUAL_ROUNDS))
    elif is_a(model, LIGHTGBM) or isinstance(model, BaseGradientBoosting):
        sums = 3 * outputs * (rounds or _rounds(model, model.n_estimators))
    else:
        return None
    settings = model.get_params()
    depth = settings.get("max_depth") or (6 if is_a(model, XGBOOST) else -1)
    limits = [settings.get(name) for name in ("num_leaves", "max_leaves", "max_leaf_nodes")]
    leaves = min(records // 4 + 1, 2**depth if depth > 0 else records, *filter(None, limits))
    is_exact = not settings.get("bootstrap") and settings.get("subsample") in (None, 1)
    if is_exact and not isinstance(model, BaseForest):
        sums = min(sums, ENOUGH_EQUATIONS * records // leaves + 1)
    sums = min(sums, MOST_TERMS // records + 1)
    return _Size(sums * records, sums * leaves, is_exact)
