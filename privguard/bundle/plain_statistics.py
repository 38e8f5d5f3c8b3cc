"""What a bundle with no guarantee says of its data. It stores no name or value that only a few persons have."""

import hashlib
import math
from dataclasses import replace

import numpy as np
import pandas as pd

from privguard.bundle.statistics import Statistics, as_read
from privguard.data import Categorical, Dataset, Date, Encoder, Numeric, Text, match_names
from privguard.data.copies import Twins
from privguard.data.encoding.cells import Form, cell_forms
from privguard.data.encoding.encoder import ColumnEncoder, as_table, categories, noisy_center, scaling_of
from privguard.data.encoding.preprocessor import Preprocessor
from privguard.data.identity import exact_twins
from privguard.data.names import listed
from privguard.data.values import is_text
from privguard.errors import InputError
from privguard.progress import Progress
from privguard.settings.train import TrainSettings

_FEWEST_TO_NAME = 5  # persons, for a class, a category, or an extreme value
_FEWEST_TO_SCALE = 20  # so that a dozen are left between the extremes
_SCALES_PER_OCTAVE = 4
_CENTERS_PER_SCALE = 8
_MOST_JUDGED = 1000  # among more different records, all twins are taken for copies
_CENTER_NOISE = 5.0  # with it, the center alone finds under 1.7% of the members at 1% FPR


def _persons(dataset: Dataset) -> np.ndarray:
    """An id [record]. Copies of a record are one person, whatever their ids, and chance matches are not."""
    ids = exact_twins(dataset)
    sets, first = np.unique(ids, return_index=True)
    is_judged = len(sets) <= _MOST_JUDGED and not dataset.is_sparse
    copied = Twins(dataset).are_copies(sets) if is_judged else np.ones(len(sets), bool)
    originals = np.where(copied[ids], first[ids], np.arange(len(dataset)))
    return originals if dataset.groups is None else dataset.groups[originals]


def _are_several(persons: np.ndarray, fewest: int = _FEWEST_TO_NAME) -> bool:
    return len(pd.unique(persons)) >= fewest


def check_class_names(dataset: Dataset, public: bool, persons: np.ndarray | None = None) -> None:
    if dataset.is_continuous or dataset.public_classes or public:
        return
    persons = _persons(dataset) if persons is None else persons
    if rare := [name for at, name in enumerate(dataset.classes) if not _are_several(persons[dataset.labels == at])]:
        raise InputError(
            f"A bundle names its classes, and fewer than {_FEWEST_TO_NAME} persons are in each of these: "
            f"{listed(rare)}. If the names are no secret, give --public-classes. Otherwise merge them into other "
            "classes, or leave their rows out."
        )


def _coarsely_scaled(column: Numeric | Date, values: np.ndarray, persons: np.ndarray) -> Numeric | Date | None:
    """The mean and deviation are winsorised, so that no few persons pull them, and rounded, so that they are no sum."""
    is_known = np.isfinite(values)
    if not _are_several(persons[is_known], _FEWEST_TO_SCALE):
        return None
    by_person = pd.Series(values[is_known]).groupby(persons[is_known])
    low = by_person.min().nsmallest(_FEWEST_TO_NAME).iloc[-1]
    high = by_person.max().nlargest(_FEWEST_TO_NAME).iloc[-1]
    is_binary = not _are_several(persons[is_known & ~np.isin(values, (0, 1))])
    center, scale = (0, 1) if is_binary else scaling_of(column, values[is_known].clip(low, high))
    scale = 2 ** (round(math.log2(scale) * _SCALES_PER_OCTAVE) / _SCALES_PER_OCTAVE)
    step = scale / _CENTERS_PER_SCALE
    center = round(center / step) * step
    flag_missing = _are_several(persons[~is_known])
    return column.model_copy(update={"center": center, "scale": scale, "flag_missing": flag_missing})


def _common_categories(column: Categorical, cells: pd.Series, persons: np.ndarray) -> Categorical | None:
    codes, names = categories(cells)
    if not _are_several(persons[np.array(list(map(bool, names)))[codes]]):
        return None
    slots = np.array([-1 if place is None else place for place in match_names(names, column.values)])[codes]
    common = [value for slot, value in enumerate(column.values) if _are_several(persons[slots == slot])]
    return Categorical(name=column.name, values=tuple(common))


def _shared(column: ColumnEncoder, cells: pd.Series, persons: np.ndarray) -> ColumnEncoder | None:
    """None for a column that too few persons have filled in."""
    if isinstance(column, Text):
        return column
    if isinstance(column, Categorical):
        return _common_categories(column, cells, persons)
    return _coarsely_scaled(column, column.read(cells), persons)


def _without_stray_words(cells: pd.Series, persons: np.ndarray) -> pd.Series:
    """Or else one person's word would turn a column of numbers into categories."""
    is_word = cell_forms(cells) == Form.WORD
    return cells if _are_several(persons[is_word]) else cells.mask(is_word)


def _encoder(
    dataset: Dataset, member: np.ndarray, persons: np.ndarray, settings: TrainSettings, progress: Progress
) -> Encoder:
    if dataset.is_images:
        return Encoder.of_images(dataset.features)
    table = as_table(dataset.as_written().inputs).copy(deep=False)
    for name in [name for name, cells in table.items() if is_text(cells)]:
        table[name] = _without_stray_words(table[name], persons)
    exact = Encoder.fit(table, member, settings.decimal, dataset.text)
    shared = {column.name: _shared(column, table[column.name][member], persons[member]) for column in exact.columns}
    if rare := [name for name, column in shared.items() if column is None]:
        progress.note(f"Left out, since a bundle would show the few persons who have a value there: {listed(rare)}.")
    if len(rare) == len(shared):
        raise InputError(f"Too few persons have a value in any column: {listed(rare)}. Use more records.")
    return Encoder(columns=[column for column in shared.values() if column])


def _center(preprocessor: Preprocessor, member: np.ndarray) -> Encoder:
    """The members' exact mean would leak where no attack looks. So it gets a little noise.

    The noise follows from the members, and so repeats with them, but not from a seed that can be guessed.
    """
    features = preprocessor.inputs(preprocessor.dataset.take(np.flatnonzero(member)))
    rng = np.random.default_rng(list(hashlib.sha256(features.tobytes()).digest()))
    return noisy_center(features, len(features), _CENTER_NOISE, rng)


def learn_plainly(
    preprocessor: Preprocessor, member: np.ndarray, settings: TrainSettings, progress: Progress
) -> Statistics:
    dataset = preprocessor.dataset
    persons = _persons(dataset)
    check_class_names(dataset, settings.public_classes, persons)
    label = None
    if dataset.is_continuous:
        unscaled = Numeric(name="label")
        label = _coarsely_scaled(unscaled, dataset.labels[member], persons[member]) or unscaled
    known = Statistics(dataset, None, int(member.sum()), label=label)
    if preprocessor.centred:
        return replace(known, encoder=_center(preprocessor, member))
    if preprocessor.encoded:
        encoder = _encoder(dataset, member, persons, settings, progress)
        return replace(known, dataset=as_read(dataset, encoder), encoder=encoder)
    return known
