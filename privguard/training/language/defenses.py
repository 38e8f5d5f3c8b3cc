"""What `goldfish` and `redact` do to a record's tokens. Each record is changed by itself."""

from collections.abc import Sequence

import numpy as np

from privguard.data.tokens import DROPPED, IDENTIFYING, SCORED, has, ids_of, padded, unpadded

_CONTEXT = 13  # tokens, as in Hans et al. (2024)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def with_goldfish(tokens: np.ndarray, period: int) -> np.ndarray:
    """One scored token in `period` is dropped, by a hash of those before it. So copies of a passage drop the same."""
    ids = np.pad(ids_of(tokens), [(0, 0), (_CONTEXT, 0)]).astype(np.uint64)
    hashes = np.zeros(tokens.shape, np.uint64)
    for start in range(_CONTEXT):
        hashes = (hashes + ids[:, start : start + tokens.shape[1]] + np.uint64(1)) * _MULTIPLIER
    is_dropped = (hashes >> np.uint64(40)) % np.uint64(period) == 0
    return np.where(is_dropped & has(tokens, SCORED), tokens | DROPPED, tokens)


def redacted(tokens: np.ndarray, placeholder: Sequence[int]) -> np.ndarray:
    """Each run of identifying tokens becomes the placeholder's, which are marked as identifying in their turn."""
    rows = []
    for row in unpadded(tokens):
        is_identifying = has(row, IDENTIFYING)
        opens = is_identifying & ~np.r_[False, is_identifying[:-1]]
        counts = np.where(opens, len(placeholder), ~is_identifying)
        changed = np.repeat(row, counts)
        places = has(changed, IDENTIFYING)
        changed[places] += np.tile(placeholder, opens.sum()) - ids_of(changed[places])
        rows.append(changed)
    return padded(rows)
