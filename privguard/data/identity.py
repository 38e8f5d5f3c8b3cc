"""Which records are the same, and which belong to one person."""

import hashlib
import json

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csgraph, issparse

from privguard.data.conversations import whole_texts
from privguard.data.dataset import Dataset, Features
from privguard.data.encoding.encoder import categories
from privguard.data.names import name_key
from privguard.data.near_copies import near_copies
from privguard.data.texts import as_words
from privguard.data.values import as_floats, is_text, numbers_among
from privguard.errors import InputError

MIN_UNITS = 100
_LONGEST_CHAIN = 0.25  # of the records


def _mix(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser, written out because hashes are stored and must outlive library versions."""
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def _float_bits(values: np.ndarray) -> np.ndarray:
    values = values.astype(np.float64) + 0.0  # -0.0 + 0.0 is 0.0
    values[np.isnan(values)] = np.nan  # NaN has many bit patterns
    return values.view(np.uint64)


def _cell_bits(column: pd.Series) -> np.ndarray:
    """The same for a value whether its column was typed as text, integers or floats."""
    if not is_text(column):
        return _float_bits(as_floats(column))
    codes, names = categories(column)
    numbers = numbers_among(pd.Series(names))
    bits = _float_bits(numbers)
    for at in np.flatnonzero(np.isnan(numbers)):
        if names[at]:
            digest = hashlib.blake2b(name_key(names[at]).encode(), digest_size=8).digest()
            bits[at] = int.from_bytes(digest, "little")
    return bits[codes]


def row_hashes(features: Features) -> np.ndarray:
    """uint64 [record], from that record's values and their order alone. Letter case does not count."""
    width = int(np.prod(features.shape[1:]))
    salts = _mix(np.arange(1, width + 1, dtype=np.uint64))
    hashes = np.zeros(features.shape[0], np.uint64)
    if issparse(features):
        cells = features.tocoo()
        np.add.at(hashes, cells.row, _mix(_float_bits(cells.data) ^ salts[cells.col]))
        return hashes
    if isinstance(features, pd.DataFrame):
        for salt, (_, column) in zip(salts, features.items(), strict=True):
            hashes += _mix(_cell_bits(column) ^ salt)
        return hashes
    step = max(1, 2**15 // width)  # blocks that stay in the processor's cache
    for start in range(0, len(features), step):
        block = features[start : start + step].reshape(-1, width)
        hashes[start : start + step] = _mix(_float_bits(block) ^ salts).sum(axis=1)
    return hashes


def label_bits(labels: np.ndarray) -> np.ndarray:
    """uint64 [record], for classes, numbers and several labels alike."""
    if labels.ndim > 1:
        return row_hashes(labels)
    return _float_bits(labels) if labels.dtype.kind == "f" else labels.astype(np.uint64)


def twins(dataset: Dataset) -> np.ndarray:
    """An id [record] from 0 in order of first appearance, shared by identical records and by near-copies of a text."""
    identical = exact_twins(dataset)
    if dataset.text is None:
        return identical
    distinct = dataset.take(np.unique(identical, return_index=True)[1])
    others = distinct.visible.drop(columns=[dataset.text, dataset.prompt], errors="ignore")
    kinds = row_hashes(others) + _mix(label_bits(distinct.labels))
    return pd.factorize(near_copies(whole_texts(distinct), kinds)[identical])[0]


def exact_twins(dataset: Dataset) -> np.ndarray:
    """The same, for records with the same inputs and label. No record decides whether two others are such twins."""
    inputs = dataset.visible
    if isinstance(inputs, pd.DataFrame):
        inputs = inputs.copy(deep=False)
        for name in (name for name, cells in inputs.items() if is_text(cells)):
            inputs[name] = as_words(inputs[name], every=name == dataset.text)
    return pd.factorize(row_hashes(inputs) + _mix(label_bits(dataset.labels)))[0]


def joined(copies: np.ndarray, persons: np.ndarray | None) -> np.ndarray:
    """An id [record] from 0 in order of first appearance, shared by records that either id links.

    Where people often match by chance, as when they rate the same items, the links chain most of them together.
    Only the persons then count.
    """
    copies = pd.factorize(copies)[0]
    if persons is None:
        return copies
    persons = pd.factorize(persons)[0]
    count = len(copies)
    links = coo_array((np.ones(count, bool), (copies, count + persons)), shape=(2 * count, 2 * count))
    chains = pd.factorize(csgraph.connected_components(links, directed=False)[1][copies])[0]
    longest, most_copies, most_rows = (np.bincount(ids).max() for ids in (chains, copies, persons))
    return persons if longest > max(_LONGEST_CHAIN * count, most_copies + most_rows) else chains


def units(dataset: Dataset) -> np.ndarray:
    """An id [record] from 0 in order of first appearance, shared by twins and by one person's rows."""
    return joined(twins(dataset), dataset.groups)


def check_units(units: np.ndarray, group: str | None) -> None:
    if units.max() + 1 >= MIN_UNITS:
        return
    persons = f" The persons are those of '{group}'. If it names none, delete it from the data." if group else ""
    raise InputError(
        f"Too few records: {units.max() + 1} distinct ones (identical rows, and rows of one person, count "
        f"once). Measuring leakage takes at least {MIN_UNITS}, and about 1,000 for tight intervals.{persons}"
    )


def fingerprint(dataset: Dataset) -> str:
    """SHA-256 of everything that a model could be trained on, exact to the letter."""
    features = dataset.features
    digest = hashlib.sha256(json.dumps([features.shape, dataset.classes, dataset.left_out]).encode())
    if isinstance(features, pd.DataFrame):
        for title, column in features.items():
            if is_text(column) or column.dtype.kind in "iu":
                codes, values = pd.factorize(column)
                digest.update(json.dumps([title, values.tolist()], default=str).encode())
                digest.update(codes.astype(np.int64).data)
            else:
                digest.update(json.dumps([title, column.dtype.kind]).encode())
                digest.update(_float_bits(as_floats(column)).data)
    elif issparse(features):
        digest.update(f"sparse {features.dtype.str}".encode())
        for part in (features.data, features.indices, features.indptr):
            digest.update(part.tobytes())
    else:
        digest.update(features.dtype.str.encode())
        digest.update(np.ascontiguousarray(features).data)
    digest.update(label_bits(dataset.labels).tobytes())
    digest.update(b"none" if dataset.groups is None else np.asarray(dataset.groups, np.int64).tobytes())
    return digest.hexdigest()
