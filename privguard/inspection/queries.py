"""The questions put to a trained model's file. They are answered where the model is, and only scores come back."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, cast

import numpy as np
import torch

from privguard.data import Features
from privguard.inspection.equations.coins import Solution, solve
from privguard.inspection.equations.misfit import sketch
from privguard.inspection.equations.split_points import SplitPoints, Unread, log_ratios
from privguard.inspection.equations.systems import StoredSums
from privguard.queries import Arrays, Candidates, Query, Queryable, Replies


class Inspectable(Protocol):
    """What these queries ask of a trained model."""

    def contents(self) -> Iterator[tuple[str, Any]]: ...

    def sums(self, inputs: Features, labels: np.ndarray, members: int) -> StoredSums: ...

    def split_points(self, inputs: Features, members: int) -> Iterator[SplitPoints | Unread]: ...


class _Reply:
    """The cache and the cluster carry it as arrays."""

    def arrays(self) -> Arrays:
        return {name: np.asarray(value) for name, value in vars(self).items() if value is not None}

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        return cls(**{name: array if array.ndim else array.item() for name, array in arrays.items()})


@dataclass(frozen=True, eq=False)
class SplitsReply(_Reply):
    """Scores [record] from a model's split points. Each is None where there are no such points."""

    answers: np.ndarray | None = None  # from those that its answers show
    file: np.ndarray | None = None  # from all that its file holds
    unread: str = ""  # a part whose points could not be matched with the records

    def seen(self, holds_file: bool) -> np.ndarray | None:
        return self.file if holds_file else self.answers


@dataclass(frozen=True, eq=False)
class SumsReply(_Reply):
    """Scores [record] from a model's sums, or None if no part of it could be read.

    They start from what the split points say. If some parts are linear models, the first two come from those alone.
    """

    gaussian: np.ndarray | None = None  # after the solver's first round
    refined: np.ndarray | None = None  # after its last
    all_parts: np.ndarray | None = None  # of a linear model that has other parts too
    sketches: np.ndarray | None = None  # for `misfits`
    work: float = 0  # the floating-point operations that solving took
    is_exact: bool = False  # whether the sums were
    unread: str = ""  # what else the file holds

    def take(self, rows: np.ndarray) -> "SumsReply":
        """The scores of those records."""
        scores = self.gaussian, self.refined, self.all_parts
        gaussian, refined, all_parts = (None if each is None else each[rows] for each in scores)
        return SumsReply(gaussian, refined, all_parts)


@dataclass(frozen=True)
class File(Query):
    """The arrays of numbers that the model's file holds, by their place in it."""

    def ask(self, model: Queryable, records: Candidates) -> Arrays:
        stored = [
            (place, value) for place, value in cast(Inspectable, model).contents() if isinstance(value, np.ndarray)
        ]
        return {f"{index} {place}": value for index, (place, value) in enumerate(stored) if value.dtype.kind in "biuf"}


@dataclass(frozen=True)
class Splits(Query):
    """Whom the model's split points name."""

    def reply(self, replies: Replies) -> SplitsReply:
        """It is empty if the model was not asked."""
        return SplitsReply.of(replies.get(self, {}))

    def ask(self, model: Queryable, records: Candidates) -> Arrays:
        pool = records.pool
        totals: dict[str, np.ndarray] = {}
        unread = ""
        for points in cast(Inspectable, model).split_points(records.pooled_inputs, records.members):
            if isinstance(points, Unread):
                unread = points.name
                continue
            scores = np.bincount(pool, log_ratios(points, len(pool), records.members / len(pool)), len(records.labels))
            for access in ("answers", "file") if points.in_answers else ("file",):
                totals[access] = totals.get(access, 0) + scores
        return SplitsReply(totals.get("answers"), totals.get("file"), unread).arrays()


@dataclass(frozen=True)
class Sums(Query):
    """The sums that the model stores, solved for all candidates at once."""

    def reply(self, replies: Replies) -> SumsReply:
        return (
            SumsReply.of(replies[self]) if self in replies else SumsReply(unread="the joint attack did not run on it")
        )

    def ask(self, model: Queryable, records: Candidates) -> Arrays:
        count = len(records.labels)
        pool = records.pool
        sums = cast(Inspectable, model).sums(records.pooled_inputs, records.labels[pool], records.members)
        if not sums.is_read:
            return SumsReply(unread=sums.unread or "").arrays()

        def total(scores: list[np.ndarray]) -> np.ndarray:
            """The parts' evidence is taken to be independent."""
            return np.bincount(pool, np.sum(scores, axis=0), count)

        splits = SplitsReply.of(records.replies.get(Splits()) or Splits().ask(model, records))
        named = np.zeros(count) if splits.file is None else splits.file
        device = torch.device(records.device)
        solutions = [solve(part, None if part.is_linear else named[pool], device) for part in sums.parts]
        linear = [solution for part, solution in zip(sums.parts, solutions, strict=True) if part.is_linear]
        solutions += [] if sums.scores is None else [Solution(sums.scores, sums.scores, sums.work)]
        beside = 0 if linear else named
        reply = SumsReply(
            gaussian=total([solution.gaussian for solution in linear or solutions]) + beside,
            refined=total([solution.refined for solution in linear or solutions]) + beside,
            sketches=_sketches(sums, records),
            work=sum(solution.work for solution in solutions),
            is_exact=sums.scores is None and all(part.fit == "exact" for part in sums.parts),
            unread=sums.unread or "",
        )
        if linear and (len(linear) < len(solutions) or named.any()):
            reply = replace(reply, all_parts=total([solution.refined for solution in solutions]) + named)
        return reply.arrays()


def _sketches(sums: StoredSums, records: Candidates) -> np.ndarray:
    """Over all the records, with zeros for those that are known to be outside."""
    count = len(records.labels)
    found = [known for part in sums.parts if (known := sketch(part, records.members)) is not None]
    sketches = np.zeros((len(found), len(found[0]) if found else 1, count + 1), np.float32)
    if found:
        sketches[..., np.append(records.pool, count)] = found
    return sketches
