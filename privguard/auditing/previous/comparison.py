"""The one question that is put to two models together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from privguard.auditing.previous.releases import changed
from privguard.experiment.workload import ask
from privguard.inspection.equations.changes import solve_changes
from privguard.inspection.equations.misfit import records_off
from privguard.inspection.equations.systems import StoredSums
from privguard.inspection.queries import File, Splits
from privguard.models import Predictor
from privguard.queries import Arrays, Candidates, Plain, Query, Queryable
from privguard.training.job import Corpus


@dataclass(frozen=True)
class Compared(Query):
    """Both models' `old` and `new` scores, what the attacks on two releases read, and facts for the checks.

    The facts are how far the `weights` are apart, by how many records each one's sums are off, and how many
    `unread` numbers changed.
    """

    reads_sums: bool
    compares_weights: bool

    def ask(self, model: Queryable, records: Candidates) -> Arrays:
        raise NotImplementedError("It takes two models.")

    def of(self, models: Sequence[Predictor], corpora: Sequence[Corpus], member: np.ndarray) -> Arrays:
        """All are by release. Of `member` [old or new, record], the attacks learn only counts."""
        sides = list(zip(models, corpora, member.sum(axis=1).tolist(), strict=True))
        queries: list[Query] = [Plain(), Splits(), *[File()] * self.compares_weights]
        old, new = (ask(model, queries, corpus, count) for model, corpus, count in sides)
        reply = {"old": old[Plain()]["scores"], "new": new[Plain()]["scores"]}
        reply["weights"] = np.array(_weights_apart(old.get(File(), {}), new.get(File(), {})))
        for name, holds_file in {"split points": False, "stored split points": True}.items():
            named = [Splits().reply(one).seen(holds_file) for one in (old, new)]
            if any(scores is not None for scores in named):
                reply[name] = np.stack([np.zeros(member.shape[1]) if one is None else one for one in named])
        before, after = (
            model.sums(corpus.features, corpus.labels, count) if self.reads_sums else StoredSums()
            for model, corpus, count in sides
        )
        return reply | _from_sums(before, after, member)


def _weights_apart(old: Arrays, new: Arrays) -> float:
    """In the largest array that differs, as a share of its length. It is 0 if the two have no such array in common."""
    pairs = [(old[place], new[place]) for place in old if place in new and old[place].shape == new[place].shape]
    differing = [pair for pair in pairs if pair[0].dtype.kind == "f" and not np.array_equal(*pair, equal_nan=True)]
    if not differing:
        return 0
    before, after = np.nan_to_num(max(differing, key=lambda pair: pair[0].size), posinf=0, neginf=0)
    return float(np.linalg.norm(after - before) / (np.linalg.norm(before) or 1))


def _from_sums(old: StoredSums, new: StoredSums, member: np.ndarray) -> Arrays:
    before, after = (np.concatenate([[], *sums.spared]) for sums in (old, new))
    reply = {
        "old off": records_off(old.parts, member[0]),
        "new off": records_off(new.parts, member[1]),
        "unread": np.array(np.isfinite(np.setdiff1d(after, before)).sum() if len(before) else 0),
    }
    added, removed = changed(member).sum(axis=1)
    for solution in solve_changes(old.parts, new.parts, added, removed):
        for prefix in ("linear ", "") if solution.is_linear else ("",):
            reply[f"{prefix}change"] = reply.get(f"{prefix}change", 0) + solution.refined
            reply[f"{prefix}filter"] = reply.get(f"{prefix}filter", 0) + solution.gaussian
    return reply
