"""A column of text as a model's input."""

import re
import string
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from privguard.data.dataset import Dataset
from privguard.data.names import listed, match_names
from privguard.data.values import with_columns
from privguard.errors import InputError

PADDING = -(2**40)
"""Fills up each row of a pretrained model's token ids, and ends it. A user's own ids never hold such a number."""

_FEWEST_SPACES = 3
_NOT_WORDS = re.compile(f"[\\s{re.escape(string.punctuation)}]+")


def is_padded(tokens: Any) -> bool:
    """For an array or a tensor."""
    return tokens.ndim == 2 and str(tokens.dtype).endswith("int64") and bool((tokens[:, -1] == PADDING).any())


def as_texts(cells: pd.Series) -> pd.Series:
    """An empty cell is an empty text."""
    return cells.astype(object).where(cells.notna(), "").map(str).astype(object)


def wordiness(cells: pd.Series) -> pd.Series:
    """1 or more for a cell that has enough words to be a sentence."""
    return as_texts(cells).str.count(" ") / _FEWEST_SPACES


def as_words(cells: pd.Series, every: bool) -> pd.Series:
    """Without the spacing and punctuation of its sentences, or of `every` cell. Each cell is judged by itself."""
    distinct = pd.Series(cells.dropna().unique(), dtype=object)
    sentences = distinct if every else distinct[wordiness(distinct) >= 1]
    if sentences.empty:
        return cells
    bare = {text: _NOT_WORDS.sub("", str(text)) or text for text in sentences}
    return cells.astype(object).map(lambda cell: bare.get(cell, cell))


def hashed_ngrams(texts: pd.Series, width: int) -> np.ndarray:
    """Unit vectors [text, width] of words, pairs of words and four-letter pieces. No vocabulary is learned."""
    from sklearn.feature_extraction.text import HashingVectorizer  # slow to import
    from sklearn.preprocessing import normalize

    words = HashingVectorizer(n_features=width, ngram_range=(1, 2))
    pieces = HashingVectorizer(n_features=width, analyzer="char_wb", ngram_range=(4, 4))
    return normalize(words.transform(texts) + pieces.transform(texts)).astype(np.float32).toarray()


def with_text(dataset: Dataset, name: str, alone: bool) -> Dataset:
    """With that column, as it was written, among the inputs. A model may read it `alone`."""
    [place] = match_names([name], dataset.features.columns) if dataset.is_table else [None]
    if place is None:
        raise InputError(f"The data lacks the column that the model reads: {name}.")
    title = dataset.features.columns[place]
    features = with_columns(dataset.features, {title: as_texts(dataset.as_written().features[title])})
    left_out = features.columns if alone else dataset.left_out
    return replace(dataset, features=features, text=title, left_out=tuple(one for one in left_out if one != title))


def several_texts(names: list[str] | tuple[str, ...]) -> InputError:
    return InputError(
        f"The model reads one column of text, and there are {len(names)}: {listed(names)}. Name it with --text."
    )
