"""Whether pairs of references can speak for the two releases."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from privguard.attacks.changes import Pair
from privguard.report.schema import Check

LIKE_PAIRS = "references differ as the releases do"
_CLOSER = 4  # references have fewer records, so the same change moves them up to about half this many times as far
_FURTHER = 10
_ROUNDING = 1e-5  # of a signal
_FEW_RECORDS = 3
_MOST_OFF = 0.05  # of the candidates
_CHECK_THE_LIST = "Check that --previous-members lists just that release's records, prepared as --members are."


def like_pairs(own: Pair, references: Sequence[Pair], has_changes: bool) -> Check:
    """The closer two releases are, the more a change stands out. References that are further apart understate it."""
    fault = _wrong_list(own, references) or (_too_close if has_changes else _too_far)(own, references)
    detail = fault or "The releases are no closer to each other than pairs of references are."
    return Check(name=LIKE_PAIRS, passed=not fault, detail=detail)


def sums_fit(own: Pair, references: Sequence[Pair], side: Literal["old", "new"]) -> bool | None:
    """Whether that release's exact sums are those of its listed members. None if no sums hold in the references."""
    off = own.read[f"{side} off"]
    theirs = [pair.read[f"{side} off"] for pair in references if pair.read[f"{side} off"].shape == off.shape]
    usual = np.max(theirs, axis=0) if theirs else np.full(len(off), np.inf)
    holds = usual < _MOST_OFF * own.phi.shape[1]
    return bool((off <= _FURTHER * usual + _FEW_RECORDS)[holds].all()) if holds.any() else None


def _wrong_list(own: Pair, references: Sequence[Pair]) -> str | None:
    """Mistakes in the list would count as changes, among which the real ones would seem to hide."""
    if sums_fit(own, references, "old") is not False:
        return None
    return (
        f"The sums that the previous release stores are not those of its listed members. {_CHECK_THE_LIST} If it "
        "trained with weights on its records, give that training as --train-fn."
    )


def _too_far(own: Pair, references: Sequence[Pair]) -> str | None:
    if own.distance <= _FURTHER * max(pair.distance for pair in references) + _ROUNDING:
        return None
    return (
        "No record was added or removed, but the releases differ more than two trainings on the same records do. "
        f"{_CHECK_THE_LIST}"
    )


def _too_close(own: Pair, references: Sequence[Pair]) -> str | None:
    nearest = min(pair.distance for pair in references)
    if own.distance == 0 < nearest:
        return (
            "Records were added or removed, but the two releases give the very same answers, as no pair of references "
            "does. Check that --previous is the earlier file, and that this one was trained again."
        )
    has_close_weights = 0 < _CLOSER * own.read["weights"] < min(pair.read["weights"] for pair in references)
    if _CLOSER * own.distance >= nearest and not has_close_weights:
        return None
    return (
        f"The releases' {'weights' if has_close_weights else 'answers'} are far closer than those of references that "
        f"were retrained after such a change, so they may give more away. {_CHECK_THE_LIST} If this release was "
        "fine-tuned from that one, train it from the start, or measure its updates with privguard updates."
    )
