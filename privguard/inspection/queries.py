"""The questions put to a trained model's file. They are answered where the model is, and only scores come back."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from privguard.inspection.equations.coins import solve
from privguard.inspection.equations.misfit import sketch
from privguard.inspection.equations.split_points import Unread, log_ratios
from privguard.queries import Arrays, Candidates, Query


@dataclass(frozen=True)
class File(Query):
    """The arrays of numbers that the model's file holds, by their place in it."""

    def ask(self, model: Any, records: Candidates) -> Arrays:
        stored = [(place, value) for place, value in model.contents() if isinstance(value, np.ndarray)]
        return {f"{index} {place}": value for index, (place, value) in enumerate(stored) if value.dtype.kind in "biuf"}


@dataclass(frozen=True)
class Splits(Query):
    """Scores [record] from the model's split points: from those that its `answers` show, and from all in its `file`.

    Either is left out where there are no such points. `count` is how many there are in all, and `unread` names a part
    whose points could not be matched.
    """

    def ask(self, model: Any, records: Candidates) -> Arrays:
        pool = records.pool
        reply = {"count": np.array(0)}
        for points in model.split_points(records.pooled_inputs, records.members):
            if isinstance(points, Unread):
                reply["unread"] = np.array(points.name)
                continue
            scores = np.bincount(pool, log_ratios(points, len(pool), records.members / len(pool)), len(records.labels))
            for access in ("answers", "file") if points.in_answers else ("file",):
                reply[access] = reply.get(access, 0) + scores
            reply["count"] += len(points.at)
        return reply


@dataclass(frozen=True)
class Sums(Query):
    """The sums that the model stores, solved for all candidates at once. That is done here, where the model is.

    `gaussian` and `refined` are scores [record], which start from what the split points say. If some parts are linear
    models, they come from those alone, and `all_parts` from the rest too. `work` is what it took, `exact` says that
    the sums were, and `sketches` are for `misfits`. `unread` says what else the file holds, and is all that a model
    with no readable part gives.
    """

    def ask(self, model: Any, records: Candidates) -> Arrays:
        count = len(records.labels)
        pool = records.pool
        reading = model.sums(records.pooled_inputs, records.labels[pool], records.members)
        reply = {"unread": np.array(reading.unread or "")}
        if not reading.parts:
            return reply

        def total(scores: list[np.ndarray]) -> np.ndarray:
            """The parts' evidence is taken to be independent."""
            return np.bincount(pool, np.sum(scores, axis=0), count)

        splits = records.replies.get(Splits()) or Splits().ask(model, records)
        named = splits.get("file", np.zeros(count))
        solutions = [solve(part, None if part.is_linear else named[pool]) for part in reading.parts]
        linear = [solution for part, solution in zip(reading.parts, solutions, strict=True) if part.is_linear]
        beside = 0 if linear else named
        reply["gaussian"] = total([solution.gaussian for solution in linear or solutions]) + beside
        reply["refined"] = total([solution.refined for solution in linear or solutions]) + beside
        if linear and (len(linear) < len(solutions) or named.any()):
            reply["all_parts"] = total([solution.refined for solution in solutions]) + named
        found = [known for part in reading.parts if (known := sketch(part, records.members)) is not None]
        reply["sketches"] = np.zeros((len(found), len(found[0]) if found else 1, count + 1), np.float32)
        if found:
            reply["sketches"][..., np.append(pool, count)] = found
        reply["work"] = np.array(sum(solution.work for solution in solutions))
        reply["exact"] = np.array(all(part.fit == "exact" for part in reading.parts))
        return reply
