"""Canaries: planted records that stand in for the most exposed people (Aerni, Zhang and Tramèr 2024)."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from privguard.data import Dataset, Features, row_hashes
from privguard.data.conversations import with_replies
from privguard.data.texts import as_texts, is_padded
from privguard.tasks import Task

MISLABELLED, OUT_OF_DISTRIBUTION, RARE_VALUES = "mislabelled", "out-of-distribution", "rare-values"
SHUFFLED_WORDS, MADE_UP_WORDS = "shuffled-words", "made-up-words"
SECRETS = "secrets"
_FOREIGN_WORDS = 40
_SHARE, _MOST_SHARE, _MOST = 0.02, 0.15, 500
# Enough to measure at 1% FPR with 8 models. It does not follow --models, so that raising that reuses the cache.
_FEWEST = 75
_RARE_COLUMNS = 3
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_EARLY_WORDS = 20  # a model may cut a text short


def _kinds(dataset: Dataset) -> list[str]:
    if dataset.is_language:
        return [SECRETS, OUT_OF_DISTRIBUTION]
    if dataset.is_images or dataset.is_sparse:
        return [MISLABELLED, OUT_OF_DISTRIBUTION]
    if not dataset.text:
        return [MISLABELLED, OUT_OF_DISTRIBUTION, RARE_VALUES]
    others = [OUT_OF_DISTRIBUTION, RARE_VALUES] if dataset.visible.shape[1] > 1 else []
    return [MISLABELLED, MADE_UP_WORDS, SHUFFLED_WORDS, *others]


def pick_canaries(dataset: Dataset, pool: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """A mask [record] for each kind. On small data, a further kind is planted only if it can be measured.

    Records with inputs of their own come first, since a twin with the true label would cancel a canary.
    """
    size = int(pool.sum())
    each = int(np.clip(_SHARE * size, _FEWEST, _MOST))
    room = int(_MOST_SHARE * size)
    kinds = _kinds(dataset)
    _, twin, twins = np.unique(row_hashes(dataset.visible), return_inverse=True, return_counts=True)
    order = rng.permutation(np.flatnonzero(pool))
    order = order[np.argsort(twins[twin[order]], kind="stable")][:room]
    return {
        kind: np.isin(np.arange(len(pool)), order[index * each : (index + 1) * each])
        for index, kind in enumerate(kinds[: max(1, room // each)])
    }


def plant(dataset: Dataset, task: Task, canaries: dict[str, np.ndarray], rng: np.random.Generator) -> Dataset:
    """A copy with the canaries in place. Only the mislabelled ones change their label."""
    if dataset.is_language:
        return _with_made_up_texts(dataset, canaries, rng)
    labels = dataset.labels.copy()
    labels[canaries[MISLABELLED]] = task.mislabelled(labels[canaries[MISLABELLED]], rng)
    foreign, rare = (np.flatnonzero(canaries.get(kind, [])) for kind in (OUT_OF_DISTRIBUTION, RARE_VALUES))
    features = dataset.features.copy()
    if dataset.is_images:
        features[foreign] = _scrambled(features[foreign], rng)
    elif dataset.is_sparse:
        _scatter(features, foreign, rng)
    else:
        _redraw(features, dataset.left_out, foreign, rare, rng)
    for kind, rewrite in ((SHUFFLED_WORDS, _shuffled), (MADE_UP_WORDS, _with_made_up_words)):
        if kind in canaries:
            texts = as_texts(features[dataset.text])
            texts[canaries[kind]] = [" ".join(rewrite(text.split(), rng)) for text in texts[canaries[kind]]]
            features[dataset.text] = texts
    return replace(dataset, features=features, labels=labels)


def _with_made_up_texts(dataset: Dataset, canaries: dict[str, np.ndarray], rng: np.random.Generator) -> Dataset:
    """A secret is a number and a passphrase, since a filter may know the first for what it is."""

    def words(count: int) -> str:
        return " ".join("".join(rng.choice(_SYLLABLES, 2)) for _ in range(count))

    def secret() -> str:
        return f"{words(2).title()} has the account {rng.integers(10**11, 10**12)} and the passphrase {words(6)}."

    for kind, rows in canaries.items():
        texts = [secret() if kind == SECRETS else words(_FOREIGN_WORDS) for _ in range(rows.sum())]
        dataset = with_replies(dataset, rows, "Take a note.", texts)
    return dataset


def unusual_kinds(inputs: Features) -> list[str]:
    """The kinds of canary that can be made of a model's own inputs. Texts and tokens can only be mislabelled."""
    if isinstance(inputs, pd.Series) or (isinstance(inputs, np.ndarray) and is_padded(inputs)):
        return [MISLABELLED]
    return [MISLABELLED, OUT_OF_DISTRIBUTION, *([RARE_VALUES] if inputs.ndim == 2 and not issparse(inputs) else [])]


def with_unusual_inputs(inputs: Features, canaries: dict[str, np.ndarray], rng: np.random.Generator) -> Features:
    """A copy, in which the canaries of those kinds have values that real records seldom have."""
    foreign, rare = (np.flatnonzero(canaries.get(kind, [])) for kind in (OUT_OF_DISTRIBUTION, RARE_VALUES))
    inputs = inputs.copy()
    if issparse(inputs):
        _scatter(inputs, foreign, rng)
    elif inputs.ndim > 2:
        flat = inputs[foreign].reshape(len(foreign), -1)
        inputs[foreign] = rng.permuted(flat, axis=1).reshape(-1, *inputs.shape[1:])
    elif len(foreign):
        _redraw(inputs, (), foreign, rare, rng)
    return inputs


def _shuffled(words: list[str], rng: np.random.Generator) -> list[str]:
    return [words[at] for at in rng.permutation(len(words))]


def _with_made_up_words(words: list[str], rng: np.random.Generator) -> list[str]:
    """A name and a number that no other record has."""
    name = ["".join(rng.choice(_SYLLABLES, 3)).capitalize() for _ in range(2)]
    place = rng.integers(min(len(words), _EARLY_WORDS) + 1)
    return [*words[:place], *name, str(rng.integers(10**7, 10**8)), *words[place:]]


def _redraw(
    features: Features, left_out: tuple[str, ...], foreign: np.ndarray, rare: np.ndarray, rng: np.random.Generator
) -> None:
    """A `foreign` record gets any value that occurs with equal chance. For a `rare` one, the rarer the likelier."""
    is_table = isinstance(features, pd.DataFrame)
    cells = features.iloc if is_table else features
    columns = [j for j in range(features.shape[1]) if not (is_table and features.columns[j] in left_out)]
    count = max(min(_RARE_COLUMNS, len(columns)), len(columns) // 10)
    changed = rng.permuted(np.tile(np.arange(len(columns)) < count, (len(rare), 1)), axis=1)
    for index, column in enumerate(columns):
        _, donors, counts = np.unique(pd.factorize(cells[:, column])[0], return_index=True, return_counts=True)
        rare_rows = rare[changed[:, index]]
        rarity = (1 / counts) / (1 / counts).sum()
        picks = np.r_[rng.choice(donors, len(foreign)), rng.choice(donors, len(rare_rows), p=rarity)]
        values = cells[picks, column]
        cells[np.r_[foreign, rare_rows], column] = values.array if is_table else values


def _scatter(matrix: Features, rows: np.ndarray, rng: np.random.Generator) -> None:
    """Move each row's values to random columns of the CSR matrix."""
    for row in rows:
        start, end = matrix.indptr[row : row + 2]
        matrix.indices[start:end] = np.sort(rng.choice(matrix.shape[1], end - start, replace=False))


def _scrambled(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each image with its pixels in a random order."""
    count, channels, height, width = images.shape
    order = rng.permuted(np.tile(np.arange(height * width), (count, 1, 1)), axis=2)
    return np.take_along_axis(images.reshape(count, channels, height * width), order, axis=2).reshape(images.shape)
