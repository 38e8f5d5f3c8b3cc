"""A language model's records [record, token]. Each entry is a token's id, with what is known of it above that.

So a record is one row of integers, which the game, the cache and the cluster handle as they do any other.
"""

import re
from typing import Any, TypeVar, cast

import numpy as np

from privguard.data.texts import PADDING

Tokens = TypeVar("Tokens", bound=Any)  # an array or a tensor

SCORED = 1 << 32  # the loss falls on it
REPLY = 1 << 33  # it is part of a completion or of an assistant's message, or of a text that has no such parts
IDENTIFYING = 1 << 34  # it is part of an address, a phone number or a long id
DROPPED = 1 << 35  # it is scored, and a defense keeps it out of training
_PUBLIC_SHIFT = 36  # the bits above hold the public model's loss on it
_STEPS_PER_NAT = 2**16

_STREET = r"\d{1,5} (?:[A-Z][\w.]* ){1,3}(?:St|Street|Ave|Avenue|Rd|Road|Lane|Ln|Drive|Dr|Blvd|Boulevard|Way|Court)\b"
_EMAIL = r"[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,5}"
_NUMBER = r"\+?\(?\d(?:[ ./()-]{0,2}\d){6,}"  # phones, cards, accounts, and dates in figures
_CODE = r"\b(?=(?:[A-Za-z-]{0,20}\d){4})[A-Za-z\d][A-Za-z\d-]{7,}"
IDENTIFIER = re.compile("|".join([_EMAIL, _STREET, _CODE, _NUMBER]))


def ids_of(tokens: Tokens) -> Tokens:
    """Padding has the id 0, and no flag."""
    return cast(Tokens, tokens & (SCORED - 1))


def has(tokens: Tokens, flag: int) -> Tokens:
    return cast(Tokens, (tokens & flag) != 0)


def with_public(tokens: np.ndarray, log_probabilities: np.ndarray) -> np.ndarray:
    return np.asarray(tokens | np.rint(-log_probabilities * _STEPS_PER_NAT).astype(np.int64) << _PUBLIC_SHIFT)


def public_log_probabilities(tokens: np.ndarray) -> np.ndarray:
    return np.where(tokens == PADDING, 0, -(tokens >> _PUBLIC_SHIFT) / _STEPS_PER_NAT)


def flags_of(tokens: np.ndarray) -> np.ndarray:
    """A float32 holds these exactly."""
    return np.asarray(tokens & (SCORED | REPLY | IDENTIFYING | DROPPED))


def padded(rows: list[np.ndarray], width: int = 0) -> np.ndarray:
    """[record, token]. Every row ends in padding."""
    tokens = np.full((len(rows), max([width, *map(len, rows)]) + 1), PADDING, np.int64)
    for row, own in zip(tokens, rows, strict=True):
        row[: len(own)] = own
    return tokens


def unpadded(tokens: np.ndarray) -> list[np.ndarray]:
    return [row[row != PADDING] for row in tokens]
