"""An encoder, a class list and a record count, all learned under differential privacy.

Under DP-SGD they are learned from held-out records. A coin sends each record either here or to the training, never to
both, so each side may spend the whole budget (parallel composition). A plan may instead leave a part of its budget for
this, which then reads all the records.

Every cell is judged by itself. Noisy counts of what the cells look like choose each column's type, decimal mark
and date order, and only then is the column measured.
"""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from privguard.data import Categorical, Dataset, Date, Encoder, Numeric, Text, match_names, name_key
from privguard.data.columns import is_named_like_id
from privguard.data.encoding.cells import DATE_FORMS, NUMBER_FORMS, Form, Mark, cell_forms, date_order, decimal_marks
from privguard.data.encoding.declared import Declared
from privguard.data.encoding.encoder import MAX_CATEGORIES, ColumnEncoder, as_table, categories
from privguard.data.texts import wordiness
from privguard.errors import InputError, unknown
from privguard.training.dp.accountant import gaussian_mu

# Each step takes this share of what the steps before it have left.
_LABEL_SHARE = 0.3
_LABEL_SHARE_IF_DECLARED = 0.8
_TEXT_SHARE = 0.1
_FORM_SHARE = 0.14
_HISTOGRAM_SHARE = 0.68
_MOMENT_SHARE = 0.9  # the rest finds row numbers
_BINS_PER_OCTAVE = 2


@dataclass(frozen=True)
class PrivateStatistics:
    encoder: Encoder | None
    classes: tuple[str, ...]
    records: float  # a noisy count of the held-out records
    blind: tuple[str, ...]  # columns on which the budget showed nothing to learn from
    label: Numeric | None = None  # its center and scale, in regression


@dataclass(frozen=True)
class Mechanism:
    """Gaussian noise on sums to which one record adds at most 1."""

    sigma: float
    delta: float  # the chance that a histogram shows a value that only one record has
    rng: np.random.Generator

    def noisy(self, total: float) -> float:
        return total + self.rng.normal(0, self.sigma)

    def histogram(self, values: Any) -> dict[Hashable, float]:
        """The values that are common enough to name, with noisy counts (Wilkins et al. 2024)."""
        threshold = 1 - self.sigma * ndtri(self.delta)
        noisy = {value: self.noisy(count) for value, count in pd.Series(values).value_counts().items()}
        return {value: count for value, count in sorted(noisy.items(), key=lambda pair: -pair[1]) if count > threshold}


class Budget:
    """(epsilon, delta), dealt out in shares of mu squared, which adds up over Gaussian mechanisms.

    A share may depend on earlier noisy answers, since the total does not. Half of delta goes to the noise, and a
    quarter to the histograms' thresholds.
    """

    def __init__(self, epsilon: float, delta: float, rng: np.random.Generator) -> None:
        self._mu_squared = gaussian_mu(epsilon, delta / 2) ** 2
        self._delta = delta / 4
        self._rng = rng

    def spend(self, share: float, uses: int) -> Mechanism:
        """A mechanism for `uses` sums or histograms, paid with `share` of what is left."""
        if not uses:
            return Mechanism(math.inf, 0, self._rng)
        mechanism = Mechanism(math.sqrt(uses / (share * self._mu_squared)), share * self._delta / uses, self._rng)
        self._mu_squared *= 1 - share
        self._delta *= 1 - share
        return mechanism


def _bins(values: np.ndarray) -> np.ndarray:
    """Each value rounded toward zero onto a logarithmic grid that owes nothing to the data; missing is inf."""
    with np.errstate(divide="ignore", invalid="ignore"):
        edge = np.sign(values) * 2 ** (np.floor(np.log2(np.abs(values)) * _BINS_PER_OCTAVE) / _BINS_PER_OCTAVE)
    return np.where(np.isfinite(values), edge, np.inf)


def _scaling(values: np.ndarray, histograms: Mechanism, moments: Mechanism) -> dict[str, Any] | None:
    """Bounds from the common bins, then the mean and deviation of the values clipped to them."""
    common = histograms.histogram(_bins(values))
    missing = bool(common.pop(np.inf, 0))
    edges = np.array(list(common), dtype=float)
    if np.isin(edges, (0, 1)).all() and len(edges) != 1:
        return {"flag_missing": missing} if common else None
    if not edges.any():  # mostly zeros, with no telling how large the rest are
        return {"flag_missing": missing}
    ends = np.r_[edges, edges * 2 ** (1 / _BINS_PER_OCTAVE)]
    middle = (ends.max() + ends.min()) / 2
    reach = 1.5 * np.ptp(ends) / 2
    unit = np.clip((values[np.isfinite(values)] - middle) / reach, -1, 1)
    count = max(moments.noisy(len(unit)), sum(common.values()) / 2)
    mean = float(np.clip(moments.noisy(unit.sum()) / count, -1, 1))
    variance = np.clip(moments.noisy((unit**2).sum()) / count - mean**2, max(2 * moments.sigma / count, 1e-4), 1)
    center = float(middle + reach * mean)
    return {"center": center, "scale": float(reach * math.sqrt(variance)), "flag_missing": missing}


def _label(held_out: Dataset, declared: Declared, budget: Budget, share: float) -> PrivateStatistics:
    """All but the encoder, for that `share` of the budget."""
    if held_out.is_language:
        count = len(held_out) if held_out.groups is None else len(np.unique(held_out.groups))
        return PrivateStatistics(None, (), budget.spend(share, 1).noisy(count), ())
    if not held_out.is_continuous:
        return PrivateStatistics(None, *_classes(held_out, declared, budget.spend(share, 1)), ())
    if declared.label and isinstance(scaled := declared.label.encoder("label"), Numeric):
        return PrivateStatistics(None, (), budget.spend(share, 1).noisy(len(held_out)), (), scaled)
    mechanism = budget.spend(share, 5)  # a count, a histogram and three moments
    scaling = _scaling(held_out.labels, mechanism, mechanism)
    if scaling is None:
        raise InputError(
            "There are too few records to learn the label's scale privately. Declare it in a --schema-file, as "
            "label = { range = [low, high] }."
        )
    return PrivateStatistics(None, (), mechanism.noisy(len(held_out)), (), Numeric(name="label", **scaling))


def _classes(held_out: Dataset, declared: Declared, labels: Mechanism) -> tuple[tuple[str, ...], float]:
    """The class names, and a noisy count of the records."""
    if declared.classes:
        return tuple(map(str, declared.classes)), labels.noisy(len(held_out))
    if held_out.public_classes:
        return held_out.classes, labels.noisy(len(held_out))
    common = labels.histogram(held_out.labels)
    return tuple(name for index, name in enumerate(held_out.classes) if index in common), sum(common.values())


def _declared_columns(declared: Declared, names: list[str]) -> dict[str, ColumnEncoder]:
    columns: dict[str, ColumnEncoder] = {}
    for (name, column), place in zip(declared.columns.items(), match_names(declared.columns, names), strict=True):
        if place is None:
            raise unknown("column in the schema:", name, names)
        columns[names[place]] = column.encoder(names[place])
    return columns


@dataclass(frozen=True)
class _Reading:
    """What the noisy counts of one column's forms say. Where both readings may hold, categories are tried first."""

    scaled: Numeric | Date | None
    as_categories: bool
    numbers: float = 0  # how many cells are numbers
    whole: bool = False


def _reading(name: str, count: Counter[int], mark: Mark) -> _Reading:
    order = date_order(count)
    words = count[Form.WORD]
    dates = sum(count[form] for form in DATE_FORMS)
    numbers = sum(count[form] for form in NUMBER_FORMS)
    if order == "ymd" and count[Form.UNCLEAR_DATE]:
        return _Reading(None, as_categories=True)
    if dates > max(numbers, words):
        return _Reading(Date(name=name, order=order), as_categories=False)
    whole = numbers == count[Form.WHOLE]
    if not numbers or (whole and is_named_like_id(name)):  # an identifier then shows no common value
        return _Reading(None, as_categories=True)
    return _Reading(Numeric(name=name, decimal=mark), as_categories=words > 0, numbers=numbers, whole=whole)


def _readings(table: pd.DataFrame, from_text: bool, decimal: Mark | None, forms: Mechanism) -> dict[str, _Reading]:
    counts: list[Counter[Any]] = []
    for _, cells in table.items():
        is_category = isinstance(cells.dtype, pd.CategoricalDtype)  # the user's choice, which no record makes
        seen = np.full(len(cells), Form.WORD) if is_category else cell_forms(cells)
        if not from_text:  # one record can turn a DataFrame's 1.5 into "1.5", so the two must count alike
            seen[seen == Form.POINT] = Form.FRACTION
        counts.append(Counter(forms.histogram(seen)))
    # The columns of a file share their writer's mark. Those of a DataFrame need not.
    marks = decimal_marks(counts) if from_text else [decimal_marks([count])[0] for count in counts]
    return {
        name: _reading(name, count, decimal or mark) for name, count, mark in zip(table, counts, marks, strict=True)
    }


def _counted_as(spelled: str) -> str:
    """As written, which an export must match. But one record can turn a list's 1.0 into "1.0", so both count as 1."""
    key = name_key(spelled)
    return key if key.removeprefix("-").isdecimal() else spelled


def _one_spelling_each(commonest_first: list[str]) -> tuple[str, ...]:
    first: dict[str, str] = {}
    for spelled in commonest_first:
        first.setdefault(name_key(spelled), spelled)
    return tuple(first.values())


def _measure(
    cells: pd.Series, reading: _Reading, records: float, histograms: Mechanism, moments: Mechanism
) -> ColumnEncoder | None:
    if reading.as_categories:
        codes, spellings = categories(cells)
        shown = histograms.histogram(np.array(list(map(_counted_as, spellings)), dtype=object)[codes])
        # Numbers among words are codes if most of them are common values, and measurements if not.
        unshown = records - sum(shown.values())
        if any(shown) and (reading.scaled is None or unshown < reading.numbers / 2):
            return Categorical(name=str(cells.name), values=_one_spelling_each(list(map(str, shown)))[:MAX_CATEGORIES])
    if reading.scaled is None:
        return None
    scaling = _scaling(reading.scaled.read(cells), histograms, moments)
    return None if scaling is None else reading.scaled.model_copy(update=scaling)


def _spread_like_rows(column: Numeric, rows: float) -> bool:
    """Whether the values are spread about evenly from 0 to the number of rows."""
    return abs(column.center - rows / 2) < rows / 8 and rows / 8 < column.scale < rows / 2.5


def _learn_columns(
    table: pd.DataFrame, readings: dict[str, _Reading], records: float, holdout: float, budget: Budget
) -> dict[str, ColumnEncoder]:
    scaled = sum(reading.scaled is not None for reading in readings.values())
    categorical = sum(reading.as_categories for reading in readings.values())
    any_whole = any(reading.whole for reading in readings.values())
    histograms = budget.spend(_HISTOGRAM_SHARE if scaled else 1, scaled + categorical)
    moments = budget.spend(_MOMENT_SHARE if any_whole else 1, 3 * scaled)
    columns = {}
    counters = {}
    rows = records / holdout
    for name, reading in readings.items():
        if column := _measure(table[name], reading, records, histograms, moments):
            columns[name] = column
        if isinstance(column, Numeric) and reading.whole and _spread_like_rows(column, rows):
            counters[name] = column
    misfits = budget.spend(1, len(counters))
    by_chance = records * holdout / 2  # the fewest repeats that any other column of that spread would have
    if by_chance < 6 * misfits.sigma:  # the noise would hide them, and a useful column could be lost
        return columns
    for name, counter in counters.items():
        values = pd.Series(counter.read(table[name]))
        misfit = values.duplicated() | ~values.between(0, 1.15 * rows)  # no row number repeats or is far too large
        if misfits.noisy(misfit.sum()) < by_chance / 2:
            del columns[name]
    return columns


def _sole_text(table: pd.DataFrame, records: float, budget: Budget) -> dict[str, ColumnEncoder]:
    """A table's only input is a text if a noisy count finds that most of its cells have several words."""
    name, *others = [name for name in table if not is_named_like_id(name)] or table.columns
    if others or budget.spend(_TEXT_SHARE, 1).noisy((wordiness(table[name]) >= 1).sum()) < records / 2:
        return {}
    return {name: Text(name=name)}


def private_classes(held_out: Dataset, declared: Declared, budget: Budget, share: float = 1) -> PrivateStatistics:
    """For records of which no column needs measuring."""
    _declared_columns(declared, [])
    return _label(held_out, declared, budget, share)


def private_statistics(
    held_out: Dataset,
    declared: Declared,
    budget: Budget,
    holdout: float,
    decimal: Mark | None = None,
    text: str | None = None,
) -> PrivateStatistics:
    """Private for adding or removing a record. `held_out` is the share `holdout` of all records, as written."""
    if held_out.is_images:
        found = private_classes(held_out, declared, budget)
        return replace(found, encoder=Encoder.of_images(held_out.features))

    table = as_table(held_out.inputs)
    is_array = not isinstance(held_out.features, pd.DataFrame)
    columns = _declared_columns(declared, list(table))
    if text:
        columns[text] = Text(name=text)
    all_declared = len(columns) == table.shape[1]
    label_share = _LABEL_SHARE_IF_DECLARED if all_declared else _LABEL_SHARE
    found = _label(held_out, declared, budget, label_share)
    if not (is_array or columns):
        columns |= _sole_text(table, found.records, budget)
    if is_array:
        readings = {name: _Reading(Numeric(name=name, decimal="."), as_categories=False) for name in table}
    else:
        # A declared range says nothing of how its numbers are written.
        unread = table.drop(columns=[name for name, column in columns.items() if not isinstance(column, Numeric)])
        forms = budget.spend(1 if all_declared else _FORM_SHARE, unread.shape[1])
        readings = _readings(unread, held_out.cells is not None, decimal, forms)
    for name, column in columns.items():
        reading = readings.pop(name, None)
        if reading and isinstance(column, Numeric):
            blank = reading.scaled or Numeric(name=name, decimal=decimal or ".")
            columns[name] = blank.model_copy(update=column.model_dump(include={"center", "scale", "flag_missing"}))
    columns |= _learn_columns(table, readings, found.records, holdout, budget)
    blind = tuple(name for name in table if name not in columns)
    if is_array:  # its columns go by position, so none can be left out
        columns |= {name: Numeric(name=name, decimal=".") for name in blind}
    if not columns:
        raise InputError(
            "There are too few records to learn any column privately. Declare them in a --schema-file, or name a "
            "column of text with --text."
        )
    encoder = Encoder(columns=[columns[name] for name in table if name in columns])
    return replace(found, encoder=encoder, blind=blind)
