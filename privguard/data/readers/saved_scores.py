"""What a model's saved scores are. Their name is not taken at its word, since a wrong reading weakens every attack."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from scipy.special import expit, softmax

from privguard.errors import InputError

Kind = Literal["probabilities", "logits"]
Scores = tuple[np.ndarray, Kind]  # one model's, [record, class]
_SLACK = 1e-3  # of a probability, past 0 or 1
_ROUNDED_SUM = 0.1  # how far from 1 rounded probabilities may add up
_MANY = 0.05  # of the records
_MOST_VOTES = 2000  # a forest's or the neighbours' votes come in steps too, but in none finer than one of these
_MOST_DECIMALS = 6  # about what float32 holds


def read_scores(values: np.ndarray, named: Kind, labels: np.ndarray, name: str) -> Scores:
    """With their true kind. One column stands for the second of two classes."""
    finite = np.isfinite(values).all(axis=1)
    kind, whole = _kind_and_whole(values[finite].astype(np.float64), named, labels[finite], name)
    values = values / whole
    if values.shape[1] == 1:
        values = np.hstack([np.zeros_like(values) if kind == "logits" else 1 - values, values])
    known = values[finite].astype(np.float64)
    if _went_through_softmax_twice(known, kind):
        raise InputError(f"{name} went through softmax or a sigmoid twice. Save them as they were before the second.")
    if kind == "probabilities" and _rounding_made_them_sure(known):
        raise InputError(
            f"{name} are rounded, which hides how sure the model is. Save them in full. "
            "If the model serves them so, give their logarithms as logits, with a column for each class."
        )
    return values, kind


def _kind_and_whole(values: np.ndarray, named: Kind, labels: np.ndarray, name: str) -> tuple[Kind, int]:
    """The whole is 100 for percentages."""
    if not values.size:
        return named, 1
    if _are_shares(values):
        return "probabilities", 1
    is_single = values.shape[1] == 1
    low, high = values.min(), values.max()
    if high > 2 and _are_shares(values / 100) and (not is_single or _beat_logits(values / 100, values, labels)):
        return "probabilities", 100
    if named == "probabilities" and (low < -1 or high > 2 or np.median(values) < -0.1):
        raise InputError(f"{name} run from {low:g} to {high:g}. If they are logits, name them so.")
    if named == "logits" and 0 <= low < high <= 1:
        raise InputError(f"{name} all lie between 0 and 1. If they are probabilities, name them so.")
    if named == "logits" and is_single and high <= 0 and _beat_logits(np.exp(values), values, labels):
        raise InputError(f"{name} look like the logarithm of one class's probability. Give a column for each class.")
    return named, 1


def _are_shares(values: np.ndarray) -> bool:
    adds_up = values.shape[1] == 1 or np.allclose(values.sum(axis=1), 1, atol=_ROUNDED_SUM)
    return bool(adds_up and values.min() >= -_SLACK and values.max() <= 1 + _SLACK)


def _beat_logits(chances: np.ndarray, logits: np.ndarray, labels: np.ndarray) -> bool:
    """Logits may all have one sign, so the labels decide between two readings [record, 1], by a clear lead in loss."""

    def log_loss(second: np.ndarray) -> float:
        return float(-np.log(np.where(labels == 1, second[:, 0], 1 - second[:, 0]).clip(1e-6)).mean())

    return log_loss(chances) < 0.9 * log_loss(expit(logits))


def _went_through_softmax_twice(values: np.ndarray, kind: Kind) -> bool:
    """Its logits are then probabilities, so a record's lie at most 1 apart, and those of sure answers crowd there."""
    logits = values if kind == "logits" else np.log(values.clip(1e-300))
    spreads = np.unique(np.ptp(logits, axis=1))
    return bool((spreads > 0.98).sum() >= 20 and spreads[-1] <= 1 + _SLACK)


def _rounding_made_them_sure(probabilities: np.ndarray) -> bool:
    if not probabilities.size or np.mean(_doubt(probabilities, "probabilities") == 0) <= _MANY:
        return False
    scale = 10**_MOST_DECIMALS
    steps = np.rint(probabilities * scale).astype(np.int64)
    if not np.allclose(probabilities, steps / scale, rtol=0, atol=1e-7):
        return False
    may_be_votes = (steps.sum(axis=1) == scale).all() and scale <= _MOST_VOTES * np.gcd.reduce(steps, axis=None)
    return not may_be_votes


def check_alike_precision(target: Iterable[Scores], references: Iterable[Scores]) -> None:
    """Sure answers that rounding made equal cannot be compared with ones that it spared."""
    ours, theirs = (np.concatenate([_doubt(*model) for model in side]) for side in (target, references))
    for who, coarse, fine in (("target's", ours, theirs), ("references'", theirs, ours)):
        least = coarse[coarse > 0].min(initial=1)
        if np.mean(coarse == 0) > _MANY and np.mean((fine > 0) & (fine < least / 10)) > _MANY:
            raise InputError(
                f"Only the {who} probabilities are rounded, and {np.mean(coarse == 0):.0%} of those answers are "
                "wholly sure. Save every model's logits, or round them all as the served model does."
            )


def _doubt(values: np.ndarray, kind: Kind) -> np.ndarray:
    """The second largest probability [record]."""
    values = np.nan_to_num(values.astype(np.float64), posinf=1e30, neginf=-1e30)
    return np.partition(softmax(values, axis=1) if kind == "logits" else values, -2, axis=1)[:, -2]
