"""From labels as they were spelled to numbers, or to a class list and indices into it."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from privguard.data.kinds import ASSESSED, MULTI_OUTPUT_REGRESSOR, MULTICLASS_OUTPUTS
from privguard.data.limits import MAX_CLASSES
from privguard.data.names import listed, name_key, spelling, usual_spellings
from privguard.data.values import MISSING, NUMBER, as_floats, distinct_text, is_text, parse_numbers
from privguard.errors import InputError

# These can be real outcomes, so they count as missing only among numbers.
MAYBE_MISSING = frozenset({"none", "unknown", "missing", "-", "--"})
_MOST_FRACTIONS = 20  # a few numbers such as 0.5 or 2.5 may be grades
_YES_OR_NO = dict.fromkeys(["1", "true", "yes", "y", "t"], 1) | dict.fromkeys(["0", "false", "no", "n", "f"], 0)


def is_one_hot(values: np.ndarray) -> bool:
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all())


def yes_or_no(values: Iterable[Any]) -> np.ndarray:
    """1 or 0 for each, and -1 for one that is neither."""
    words = [re.sub(r"[.,]0+$", "", spelling(value).lower()) for value in values]
    return np.array([_YES_OR_NO.get(word, -1) for word in words], np.int64)


def indicators(labels: pd.DataFrame) -> np.ndarray:
    """0 or 1 [record, label]."""
    if labels.shape[1] > MAX_CLASSES:
        raise InputError(f"There are {labels.shape[1]:,} labels, and the limit is {MAX_CLASSES:,}.")
    columns = []
    for name, cells in labels.items():
        codes, values = pd.factorize(cells, use_na_sentinel=False)
        meanings = yes_or_no(values)
        if (meanings < 0).any():
            raise InputError(_why_not_yes_or_no(name, cells, values[meanings < 0]))
        if meanings.all():
            raise InputError(f"The label '{name}' is yes for every record. If an empty cell means no, write 0 there.")
        columns.append(meanings[codes])
    return np.column_stack(columns)


def _why_not_yes_or_no(name: Any, cells: pd.Series, odd: pd.Index) -> str:
    if odd.isna().all():
        return f"The label '{name}' has empty cells. If an empty cell means no, write 0 there."
    rule = f"Each of several labels must be yes or no (or 1 or 0, true or false), and '{name}' holds {listed(odd, 3)}."
    if cells.nunique() <= 2:
        return f"{rule} Recode it."
    return f"{rule} Those are for {MULTI_OUTPUT_REGRESSOR}, an autoencoder, or {MULTICLASS_OUTPUTS}. {ASSESSED}"


def has_label(labels: pd.Series) -> np.ndarray:
    text = labels.astype("str").str.strip().str.lower().where(labels.notna(), "")
    known = text[~text.isin(MISSING)].drop_duplicates()
    numeric = len(known) > 1 and not np.isnan(as_floats(known)).any()
    return ~text.isin(MISSING if numeric else MISSING - MAYBE_MISSING).to_numpy()


def _are_too_varied(distinct: np.ndarray, records: int) -> bool:
    """To be classes. `distinct` holds each label as a number, or NaN."""
    fractions = np.isfinite(distinct).all() and (distinct % 1).any()
    return len(distinct) > _MOST_FRACTIONS and (fractions or 2 * len(distinct) > records)


def looks_continuous(labels: pd.Series) -> bool:
    distinct = labels.drop_duplicates()
    if len(distinct) <= _MOST_FRACTIONS or distinct.dtype.kind in "mM":
        return False
    readings = _readings(distinct).values() if is_text(distinct) else [as_floats(distinct)]
    numbers = np.unique(next(iter(readings), []))
    return len(numbers) > MAX_CLASSES or _are_too_varied(numbers, len(labels))


def _readings(labels: pd.Series) -> dict[str, np.ndarray]:
    """The texts as numbers, by each decimal mark under which all of them are."""
    codes, text = distinct_text(labels)
    parsed = {mark: np.asarray(parse_numbers(text, mark), np.float64)[codes] for mark in NUMBER}
    return {mark: numbers for mark, numbers in parsed.items() if not np.isnan(numbers).any()}


def label_numbers(labels: pd.Series, what: str, decimal: str | None) -> np.ndarray:
    """Where the decimal mark is in doubt they are refused, so one record never changes how another is read."""
    readings = _readings(labels) if is_text(labels) else dict.fromkeys(NUMBER, as_floats(labels))
    mark = decimal or (_certain_mark(labels, what, set(readings)) if is_text(labels) and readings else ".")
    if mark not in readings or not np.isfinite(readings[mark]).all():
        raise InputError(f"{what} must be a finite number for every record, since the task is regression.")
    if not np.ptp(readings[mark]):
        raise InputError(f"{what} has only one value.")
    return readings[mark]


def _certain_mark(labels: pd.Series, what: str, possible: set[str]) -> str:
    text = labels.astype("str")
    has_comma, has_point = (text.str.contains(mark, regex=False) for mark in ",.")
    if possible == {"."} or ("." in possible and not has_comma.any()):
        return "."
    if possible == {","} and not (has_point & ~has_comma).any():
        return ","
    raise InputError(f"{what} may have a decimal comma or a decimal point. Give --decimal ',' or --decimal '.'")


def index_classes(
    labels: pd.Series, what: str, published: tuple[str, ...] = ()
) -> tuple[np.ndarray, tuple[str, ...], list[str]]:
    """Class indices, class names, and notes. `what` names the labels in messages."""
    codes, values = pd.factorize(labels)
    advice = "Name a column of classes, or give --task regression for a column of numbers."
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
    if _are_too_varied(numbers, len(labels)):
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
