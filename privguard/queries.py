"""The questions put to a trained model about every record. Each query's reply is cached under its `name`."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy.sparse import diags_array, issparse

from privguard.data import Features, take_rows
from privguard.data.texts import PADDING, is_padded, wordiness
from privguard.tasks import ScoreKind, Task

Arrays = dict[str, np.ndarray]
_VALUES_AT_ONCE = 2**22
_NOISE_TOKENS, _NOISE_VOCABULARY = 16, 100


@dataclass(frozen=True, eq=False)
class Candidates:
    """The records that a model is asked about. An attacker knows how many of them it trained on, but not which."""

    inputs: Features
    labels: np.ndarray
    members: int
    aside: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # indices of those known to be outside
    replies: "Replies" = field(default_factory=dict)  # the model's so far, which a later query may build on
    seconds: float = 0  # that the model took to train, if that is known
    device: str = "cpu"  # for a query's own large products

    @cached_property
    def pool(self) -> np.ndarray:
        """The indices of those that may be members."""
        return np.setdiff1d(np.arange(len(self.labels)), self.aside)

    @property
    def pooled_inputs(self) -> Features:
        return take_rows(self.inputs, self.pool) if len(self.aside) else self.inputs


class Queryable(Protocol):
    """What a query can ask of a trained model."""

    @property
    def task(self) -> Task: ...

    @property
    def kind(self) -> ScoreKind: ...

    def scores(self, inputs: Features) -> np.ndarray: ...

    def decisions(self, inputs: Features, scores: np.ndarray) -> np.ndarray: ...

    def rows_seen(self) -> float: ...


@dataclass(frozen=True)
class Query(ABC):
    """Its fields are its parameters."""

    @property
    def name(self) -> str:
        return "-".join([type(self).__name__.lower(), *map(str, astuple(self))])

    @abstractmethod
    def ask(self, model: Queryable, records: Candidates) -> Arrays: ...


Replies = dict[Query, Arrays]
"""One model's reply to each query."""


@dataclass(frozen=True)
class Plain(Query):
    """The records as they are: `scores` [record, output] and `decisions` [record]; its `kind` and `rows`."""

    def ask(self, model: Queryable, records: Candidates) -> Arrays:
        scores = model.scores(records.inputs)
        about = {"kind": np.array(model.kind), "rows": np.array(model.rows_seen())}
        return {"scores": scores, "decisions": model.decisions(records.inputs, scores), **about}


@dataclass(frozen=True)
class Timing(Query):
    """The `seconds` that the model took to train. The cache keeps them, so a second audit plans as the first did."""

    def ask(self, model: Queryable, records: Candidates) -> Arrays:
        return {"seconds": np.array(records.seconds)}


@dataclass(frozen=True)
class Augmented(Query):
    """`scores` [view, record, output] on two mirrorings by nine shifts, less the image as it is."""

    VIEWS = 17

    def ask(self, model: Queryable, records: Candidates) -> Arrays:
        inputs = records.inputs
        parts = [[model.scores(view) for view in mirrored_and_shifted(inputs[rows])] for rows in _chunks(inputs)]
        return {"scores": np.concatenate(parts, axis=1)}


@dataclass(frozen=True)
class Noise(Query):
    """`scores` on `count` inputs of uniform noise, which owe nothing to any record."""

    count: int = 512

    def ask(self, model: Queryable, records: Candidates) -> Arrays:
        inputs = records.inputs
        noise = np.random.default_rng(0).random((self.count, *inputs.shape[1:]), np.float32)
        if is_padded(inputs):
            tokens = (noise[:, :_NOISE_TOKENS] * _NOISE_VOCABULARY).astype(np.int64)
            return {"scores": model.scores(np.column_stack([tokens, np.full(self.count, PADDING)]))}
        noise = noise * 256 if inputs.dtype == np.uint8 else noise
        return {"scores": model.scores(noise.astype(inputs.dtype, copy=False))}


@dataclass(frozen=True)
class Swapped(Query):
    """`signal` [row, donor]: how well each record's label is fitted when some of its inputs are a donor's.

    `places` are columns of the inputs, and `rows` and `donors` are indices of records.
    """

    places: tuple[int, ...]
    donors: tuple[int, ...]
    rows: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"swapped-{hashlib.sha256(repr(self).encode()).hexdigest()[:32]}"

    def ask(self, model: Queryable, records: Candidates) -> Arrays:
        rows = np.array(self.rows)
        inputs = take_rows(records.inputs, rows)
        signals = []
        for donor in self.donors:
            given = take_rows(records.inputs, np.full(len(rows), donor))
            swapped = inputs.copy()
            for place in self.places:
                if isinstance(swapped, pd.DataFrame):
                    swapped.isetitem(place, given.iloc[:, place])
                else:
                    swapped[:, place] = given[:, place]
            signals.append(model.task.signal(model.scores(swapped), records.labels[rows]))
        return {"signal": np.column_stack(signals).astype(np.float32)}


@dataclass(frozen=True)
class Boundary(Query):
    """`distance` [path, record]: how far each record is from where its label changes, from served labels alone.

    A record that is labelled rightly walks toward one of another stratum until that changes. Any other walks
    toward one of its own stratum until it is right, and its distance is negative. Every model is asked along
    the same paths (after Choquette-Choo et al. 2021).
    """

    paths: int = 4
    halvings: int = 7

    def ask(self, model: Queryable, records: Candidates) -> Arrays:
        def is_right(asked: Features, wanted: np.ndarray) -> np.ndarray:
            return model.task.right(model.task.decide(model.scores(asked)), wanted)

        inputs, labels = records.inputs, records.labels
        rng = np.random.default_rng(0)
        friends, rivals = self._partners(model.task.strata(labels).codes, rng)
        switches = rng.random((self.paths, inputs.shape[1] if inputs.ndim > 1 else 1))
        distance = np.empty((self.paths, len(labels)), np.float32)
        for rows in _chunks(inputs):
            start = take_rows(inputs, rows)
            right = is_right(start, labels[rows])
            for path in range(self.paths):
                end = take_rows(inputs, np.where(right, rivals[path, rows], friends[path, rows]))
                share = np.full(len(rows), 0.5)
                for halving in range(self.halvings):
                    unchanged = is_right(_blend(start, end, share, switches[path]), labels[rows]) == right
                    share += np.where(unchanged, 1, -1) / 2 ** (halving + 2)
                distance[path, rows] = np.where(right, share, -share)
        return {"distance": distance}

    def _partners(self, strata: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Random records [path, record] of each record's own stratum, and of another."""
        order = np.argsort(strata, kind="stable")
        counts = np.bincount(strata)
        first = (counts.cumsum() - counts)[strata]
        size = counts[strata]
        shape = self.paths, len(strata)
        friends = order[first + rng.integers(size, size=shape)]
        rivals = order[(first + size + rng.integers(len(strata) - size, size=shape)) % len(strata)]
        return friends, rivals


def _chunks(inputs: Features) -> list[np.ndarray]:
    records = inputs.shape[0]
    return np.array_split(np.arange(records), max(1, min(inputs.size // _VALUES_AT_ONCE, records)))


def _blend(start: Features, end: Features, share: np.ndarray, switch: np.ndarray) -> Features:
    """Each record moved its `share` of the way to `end`. What is not a measurement changes at its `switch`."""
    if isinstance(start, pd.Series):
        if start.dtype.kind == "O" and not isinstance(start.dtype, pd.CategoricalDtype) and _are_sentences(start):
            return pd.Series(map(_reworded, start, end, share), dtype=start.dtype, name=start.name)
        switched = start.where(share < switch[0], end)
        return (start + (end - start) * share).fillna(switched) if start.dtype.kind in "iuf" else switched
    if isinstance(start, pd.DataFrame):
        return pd.DataFrame({name: _blend(start[name], end[name], share, switch[at:]) for at, name in enumerate(start)})
    if issparse(start):
        return start + diags_array(share) @ (end - start)
    share = share.astype(np.float32).reshape(-1, *[1] * (start.ndim - 1))
    if is_padded(start):
        return _respliced(start, end, share[:, 0])
    if start.dtype == np.uint8 and start.ndim == 4:
        return np.rint(start * (1 - share) + end * share).astype(np.uint8)
    if start.dtype.kind != "f":  # token ids, say
        return np.where(share < switch.reshape(-1, *[1] * (start.ndim - 2)), start, end)
    return start + (end - start) * share


def _are_sentences(cells: pd.Series) -> bool:
    return 2 * cells.nunique() > len(cells) and wordiness(cells).mean() >= 1


def _spliced(start: Sequence[Any], end: Sequence[Any], share: float) -> list[Any]:
    """The first words of one text and the last of another, which gives that `share` of its own."""
    return [*start[: round(len(start) * (1 - share))], *end[len(end) - round(len(end) * share) :]]


def _reworded(start: Any, end: Any, share: float) -> Any:
    are_texts = isinstance(start, str) and isinstance(end, str)
    return " ".join(_spliced(start.split(), end.split(), share)) if are_texts else start


def _respliced(start: np.ndarray, end: np.ndarray, share: np.ndarray) -> np.ndarray:
    """The first token and the last mark a text's ends, and stay."""
    tokens = np.full_like(start, PADDING)
    for row, ours, theirs, part in zip(tokens, start, end, share, strict=True):
        ours, theirs = ours[ours != PADDING], theirs[theirs != PADDING]
        ids = [*ours[:1], *_spliced(ours[1:-1], theirs[1:-1], part), *ours[1:][-1:]][: len(row) - 1]
        row[: len(ids)] = ids
    return tokens


def mirrored_and_shifted(images: np.ndarray) -> Iterator[np.ndarray]:
    """The 17 other views of an attacker's 18 queries: two mirrorings by nine shifts."""
    height, width = images.shape[2:]
    reach = max(1, min(height, width) // 14)
    padded = np.pad(images, [(0, 0), (0, 0), (reach, reach), (reach, reach)])
    for mirror, down, across in product((1, -1), (reach, 0, 2 * reach), (reach, 0, 2 * reach)):
        if (mirror, down, across) != (1, reach, reach):
            yield padded[:, :, down : down + height, across : across + width][..., ::mirror].copy()
