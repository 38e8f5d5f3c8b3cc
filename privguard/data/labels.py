"""From labels as they were spelled to a class list and indices into it."""

from collections import Counter

import numpy as np
import pandas as pd

from privguard.data.limits import MAX_CLASSES
from privguard.data.names import listed, name_key, spelling, usual_spellings
from privguard.data.values import MISSING, as_floats
from privguard.errors import InputError

# These can be real outcomes, so they count as missing only among numbers.
MAYBE_MISSING = frozenset({"none", "unknown", "missing", "-", "--"})


def has_label(labels: pd.Series) -> np.ndarray:
    text = labels.astype("str").str.strip().str.lower().where(labels.notna(), "")
    known = text[~text.isin(MISSING)].drop_duplicates()
    numeric = len(known) > 1 and not np.isnan(as_floats(known)).any()
    return ~text.isin(MISSING if numeric else MISSING - MAYBE_MISSING).to_numpy()


def index_classes(
    labels: pd.Series, what: str, published: tuple[str, ...] = ()
) -> tuple[np.ndarray, tuple[str, ...], list[str]]:
    """Class indices, class names, and notes. `what` names the labels in messages."""
    codes, values = pd.factorize(labels)
    advice = "privguard audits classifiers: name a column of classes, or put the values into a few bins."
    if len(values) > 4 * MAX_CLASSES:  # no mix of spellings brings this under the limit
        raise _too_many(what, len(values), advice)
    names = [spelling(value) for value in values]
    counts: Counter[str] = Counter()
    for name, count in zip(names, np.bincount(codes), strict=True):
        counts[name] += count
    usual = usual_spellings(counts)
    classes = sorted(set(usual.values()), key=lambda name: (name_key(name), name))
    numbers = as_floats(pd.Series(classes))
    if not np.isnan(numbers).any():
        classes = [classes[at] for at in np.argsort(numbers, kind="stable")]

    if len(classes) < 2:
        raise InputError(f"{what} has only one class, '{classes[0]}'. At least two are needed.")
    if len(classes) > MAX_CLASSES:
        raise _too_many(what, len(classes), advice)
    fractions = np.isfinite(numbers).all() and (numbers % 1).any()
    if len(classes) > 20 and (fractions or 2 * len(classes) > len(labels)):
        raise InputError(
            f"{what} has {len(classes):,} different values in {len(labels):,} records, so it looks "
            f"continuous or like an identifier. {advice}"
        )

    classes = list(published) or classes
    position = {name: index for index, name in enumerate(classes)}
    notes = []
    if merged := [f"'{name}' as '{other}'" for name, other in usual.items() if name != other]:
        notes.append(f"Labels read as one class: {listed(merged)}.")
    keys = Counter(map(name_key, classes))
    if apart := [name for name in classes if keys[name_key(name)] > 1]:
        notes.append(f"Classes that differ only in letter case are kept apart: {listed(apart)}.")
    return np.array([position[usual[name]] for name in names], np.int64)[codes], tuple(classes), notes


def _too_many(what: str, count: int, advice: str) -> InputError:
    return InputError(
        f"{what} has {count:,} different values, and the limit is {MAX_CLASSES:,} classes. Is it continuous? {advice}"
    )
