"""How much memory reading and solving an estimator's sums will take, known from its parameters before it is trained."""

from typing import Any, NamedTuple

from privguard.frameworks.ensembles import ensemble_of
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
    last = ensemble_of(last_step(estimator))
    models = 1 if last and not last.is_boosted else labels  # only a forest's trees serve all labels at once
    sizes = [size for part in parts if (size := _of_trees(part, records, outputs // models, rounds, labels // models))]
    sizes *= models
    if is_linear(estimator):
        sizes.append(_Size(records * values * labels, (values + 1) * outputs, is_exact=True))
    terms = sum(size.terms for size in sizes)
    solving = max((solver_bytes(size.equations, records, size.is_exact) for size in sizes), default=0)
    return _TERM_BYTES * terms + solving


def _rounds(booster: Any, default: int) -> int:
    """A limit that early stopping will not reach must not get a run refused."""
    settings = booster.get_params()
    most: int = settings.get("max_iter") or settings.get("n_estimators") or settings.get("iterations") or default
    library = library_of(booster)
    stops = library.stops_early(booster) if library else getattr(booster, "early_stopping", booster.n_iter_no_change)
    return min(most, _USUAL_ROUNDS) if stops else most


def _of_trees(model: Any, records: int, outputs: int, rounds: int | None, labels: int) -> _Size | None:
    """Each tree stores one to three kinds of sum, and every record has one term in each."""
    ensemble = ensemble_of(model)
    if ensemble is None:
        return None
    settings = model.get_params()
    if ensemble.is_boosted:
        trees = outputs * (rounds or _rounds(model, ensemble.default_rounds))
        sums = trees * ensemble.sums_per_leaf
    else:
        trees = settings.get("n_estimators", 1)
        sums = trees * (1 + labels if labels > 1 or settings.get("bootstrap") else 1)
    depth = settings.get("max_depth") or settings.get("depth") or ensemble.default_depth
    limits = [settings.get(name) for name in ("num_leaves", "max_leaves", "max_leaf_nodes")]
    leaves = min(records // 4 + 1, 2**depth if depth > 0 else records, *filter(None, limits))
    is_exact = not settings.get("bootstrap") and settings.get("subsample") in (None, 1)
    if is_exact and ensemble.is_boosted:
        sums = min(sums, ENOUGH_EQUATIONS * records // leaves + 1)
    sums = min(sums, MOST_TERMS // records + 1)
    return _Size(sums * records, sums * leaves, is_exact)
