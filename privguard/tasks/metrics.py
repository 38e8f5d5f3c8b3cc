"""Utility metrics, each as scikit-learn's scorer of that name has it, and replicated for the jackknife."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from privguard.report.metrics import CALIBRATION_ERROR
from privguard.stats.jackknife import Jackknife, ratio

_BINS = 10  # of the stated probability, for the calibration error


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What one model served on some records. With two classes, the positive one is numbered 1."""

    labels: np.ndarray
    answers: np.ndarray  # probabilities [record, class]; unused in regression
    decisions: np.ndarray
    jackknife: Jackknife

    def take(self, rows: np.ndarray) -> "Outcomes":
        return Outcomes(self.labels[rows], self.answers[rows], self.decisions[rows], self.jackknife.take(rows))

    def flipped(self) -> "Outcomes":
        """With the two classes exchanged."""
        return replace(self, labels=1 - self.labels, answers=self.answers[:, ::-1], decisions=1 - self.decisions)

    @property
    def is_binary(self) -> bool:
        return bool(self.answers.shape[1] == 2)

    @cached_property
    def confusion(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Replicated [class]: the right decisions, the records, and the decisions."""
        sums, classes = self.jackknife.sums, self.answers.shape[1]
        right = sums(self.labels, classes, self.decisions == self.labels)
        return right, sums(self.labels, classes), sums(self.decisions, classes)

    @cached_property
    def rankings(self) -> np.ndarray:
        """ROC AUC and average precision, each replicated. Over more than two classes, the mean of each's own."""
        classes = [1] if self.is_binary else np.unique(self.labels)
        return defined_mean(np.array([_ranking(self, positive) for positive in classes]), axis=0)


Replicator = Callable[[Outcomes], np.ndarray]


def defined_mean(values: np.ndarray, axis: int) -> np.ndarray:
    """Of those that are not NaN."""
    return ratio(np.nansum(values, axis=axis), (~np.isnan(values)).sum(axis=axis))


def _ranking(outcomes: Outcomes, positive: int) -> np.ndarray:
    """Only the positives' scores are thresholds, so the negatives between two of them share a cell."""
    is_positive = outcomes.labels == positive
    scores = -outcomes.answers[:, positive]
    thresholds = np.unique(scores[is_positive])
    place = np.searchsorted(thresholds, scores)
    is_tied = np.append(thresholds, np.inf)[place] == scores
    cells = 3 * place + is_tied + is_positive
    counts = outcomes.jackknife.sums(cells, 3 * len(thresholds) + 3)
    above, tied, hits = counts[:, 0::3], counts[:, 1::3], counts[:, 2::3]
    false_alarms, found = (above + tied).cumsum(axis=1), hits.cumsum(axis=1)
    auc = 1 - ratio((hits * (false_alarms - tied / 2)).sum(axis=1), found[:, -1] * false_alarms[:, -1])
    precision = ratio((hits * found / np.maximum(found + false_alarms, 1)).sum(axis=1), found[:, -1])
    return np.stack([auc, precision])


def _recalls(outcomes: Outcomes) -> np.ndarray:
    right, records, _ = outcomes.confusion
    return ratio(right, records)


def _precision(outcomes: Outcomes) -> np.ndarray:
    right, _, decided = outcomes.confusion
    return right[:, 1] / np.maximum(decided[:, 1], 1)


def _f1_macro(outcomes: Outcomes) -> np.ndarray:
    right, records, decided = outcomes.confusion
    return defined_mean(ratio(2 * right, records + decided), axis=1)


def _neg_brier_score(outcomes: Outcomes) -> np.ndarray:
    true = outcomes.answers[np.arange(len(outcomes.labels)), outcomes.labels]
    squares = np.square(outcomes.answers).sum(axis=1) - 2 * true + 1
    return -outcomes.jackknife.mean(squares) / (2 if outcomes.is_binary else 1)


def _squared_calibration_error(outcomes: Outcomes) -> np.ndarray:
    """Of the positive's probability, or of the likeliest class's. It is unbiased (Kumar, Liang and Ma 2019)."""
    if outcomes.is_binary:
        stated, happened = outcomes.answers[:, 1], outcomes.labels
    else:
        stated, happened = outcomes.answers.max(axis=1), outcomes.answers.argmax(axis=1) == outcomes.labels
    bins = (stated * _BINS).astype(int).clip(0, _BINS - 1)
    gap = stated - happened
    counts, gaps, squares = (outcomes.jackknife.sums(bins, _BINS, values) for values in (None, gap, gap**2))
    return ratio(((gaps**2 - squares) / np.maximum(counts - 1, 1)).sum(axis=1), counts.sum(axis=1))


def _squared_error(outcomes: Outcomes) -> np.ndarray:
    return outcomes.jackknife.mean(np.square(outcomes.decisions - outcomes.labels))


def _r2(outcomes: Outcomes) -> np.ndarray:
    centred = outcomes.labels - outcomes.labels.mean()
    spread = outcomes.jackknife.mean(centred**2) - outcomes.jackknife.mean(centred) ** 2
    return 1 - ratio(_squared_error(outcomes), spread)


FOR_CLASSES: dict[str, Replicator] = {
    "accuracy": lambda outcomes: outcomes.jackknife.mean(outcomes.decisions == outcomes.labels),
    "roc_auc": lambda outcomes: outcomes.rankings[0],
    "average_precision": lambda outcomes: outcomes.rankings[1],
    "balanced_accuracy": lambda outcomes: defined_mean(_recalls(outcomes), axis=1),
    "f1_macro": _f1_macro,
    "neg_brier_score": _neg_brier_score,
    CALIBRATION_ERROR: _squared_calibration_error,
}
FOR_TWO_CLASSES: dict[str, Replicator] = {
    "recall": lambda outcomes: _recalls(outcomes)[:, 1],
    "precision": _precision,
}
SHARES = {*FOR_CLASSES, *FOR_TWO_CLASSES} - {"neg_brier_score", CALIBRATION_ERROR}  # from 0 to 1
FOR_NUMBERS: dict[str, Replicator] = {
    "r2": _r2,
    "neg_root_mean_squared_error": lambda outcomes: -np.sqrt(_squared_error(outcomes)),
    "neg_mean_absolute_error": lambda outcomes: -outcomes.jackknife.mean(np.abs(outcomes.decisions - outcomes.labels)),
}


class _Recorded(BaseEstimator):
    """Gives a scorer what was served. Its inputs are indices of records."""

    def __init__(self, outcomes: Outcomes) -> None:
        self.outcomes = outcomes

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return self.outcomes.decisions[rows]


class _RecordedRegressor(RegressorMixin, _Recorded):
    pass


class _RecordedClassifier(ClassifierMixin, _Recorded):
    @property
    def classes_(self) -> np.ndarray:
        return np.arange(self.outcomes.answers.shape[1])

    def predict_proba(self, rows: np.ndarray) -> np.ndarray:
        return self.outcomes.answers[rows]


def score(name: str, outcomes: Outcomes, counted: np.ndarray) -> Any:
    """By scikit-learn's own scorer, on the records of a mask."""
    recorded = (_RecordedClassifier if outcomes.answers.shape[1] > 1 else _RecordedRegressor)(outcomes)
    with warnings.catch_warnings(action="ignore"):
        return get_scorer(name)(recorded, np.flatnonzero(counted), outcomes.labels[counted])


def by_scorer(name: str) -> Replicator:
    """For any other scorer. It is far slower."""

    def replicate(outcomes: Outcomes) -> np.ndarray:
        masks = outcomes.jackknife.masks()
        try:
            return np.array([score(name, outcomes, counted) for counted in masks])
        except ValueError:  # these records lack a class that it needs
            return np.full(len(masks), np.nan)

    return replicate
