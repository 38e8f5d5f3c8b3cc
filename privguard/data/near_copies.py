"""Texts that are nearly the same, by the shingles that they share (Broder 1997)."""

import numpy as np
import pandas as pd
from scipy import sparse

_MOST_TEXTS = 50  # a shingle that more texts have is boilerplate, and links none of them
_FEWEST_SHARED = 6
_RESEMBLANCE = 0.5
_TEXTS_AT_ONCE = 4096


def near_copies(texts: pd.Series, kinds: np.ndarray) -> np.ndarray:
    """An id [text]. Two of one of the `kinds` [text] share it if half of their runs of three words are in both."""
    from sklearn.feature_extraction.text import HashingVectorizer  # slow to import

    shingler = HashingVectorizer(ngram_range=(3, 3), token_pattern=r"\w+", n_features=2**30, norm=None, binary=True)
    shingles = shingler.transform(texts)
    _, columns, holders = np.unique(shingles.indices, return_inverse=True, return_counts=True)
    is_rare = (holders <= _MOST_TEXTS)[columns].astype(np.int32)
    rare = sparse.csr_array((is_rare, columns, shingles.indptr), shape=(len(texts), len(holders)))
    rare.eliminate_zeros()
    sizes, holding = rare.sum(axis=1), rare.T.tocsr()
    links = []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        shared = (rare[start : start + _TEXTS_AT_ONCE] @ holding).tocoo()
        first, second = shared.row + start, shared.col
        is_near = shared.data >= np.maximum(_RESEMBLANCE * (sizes[first] + sizes[second] - shared.data), _FEWEST_SHARED)
        links.append(np.stack([first, second])[:, is_near & (kinds[first] == kinds[second])])
    pairs = np.hstack(links)
    graph = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(len(texts), len(texts)))
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1])
