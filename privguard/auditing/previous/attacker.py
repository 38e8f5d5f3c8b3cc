"""Putting the same questions to two releases and to pairs of references, and scoring every candidate."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.stats import rankdata

from privguard.attacks.changes import Calibration, ChangeScores, Pair, change_scores
from privguard.auditing.previous.comparison import Compared
from privguard.auditing.previous.pairs import (
    PairWorkload,
    deal_pairs,
    pair_jobs,
    reference_ratio,
    with_the_real_changes,
)
from privguard.auditing.previous.releases import Releases, changed
from privguard.errors import InputError, blame
from privguard.evaluation.utility import Scoring
from privguard.experiment.workload import LearnerWorkload, ask, runner_for
from privguard.inspection.queries import Sums
from privguard.progress import Progress
from privguard.queries import Arrays
from privguard.settings.audit import AuditSettings
from privguard.training.run.cores import in_threads
from privguard.training.run.runner import Runner
from privguard.verdict.indirect import FEWEST_PAIRS

_MOST_CALIBRATING = 32  # pairs
_OTHER_COINS = 2**32  # above any seed of the user's
_PILOT_PAIRS = 2
_BY_CHANCE = 1.2  # how much further apart than those the releases may be


@dataclass(frozen=True, eq=False)
class Played:
    """Pairs of models, with the truth and each attack's scores."""

    pairs: Sequence[Pair]
    member: np.ndarray  # [pair, old or new, record]
    scores: list[ChangeScores]  # their values are ranks within a pair, [pair, added or removed, record]

    @classmethod
    def of(cls, pairs: Sequence[Pair], member: np.ndarray, calibrations: Sequence[Calibration | None]) -> "Played":
        """The attacker sets a threshold for each pair. Where one has no such scores, its records are all tied."""

        def ranked(at: int) -> dict[tuple[str, str | None], ChangeScores]:
            each = change_scores(pairs[at], calibrations[at])
            return {(one.attack.name, one.view): one._replace(values=_ranks(one.values)) for one in each}

        by_pair = in_threads(ranked, range(len(pairs)))
        tied = _ranks(np.zeros(member.shape[1:]))
        kinds = {key: one for each in by_pair for key, one in each.items()}
        scores = [
            one._replace(values=np.stack([each[key].values if key in each else tied for each in by_pair]))
            for key, one in kinds.items()
        ]
        return cls(pairs, member, scores)


def _ranks(values: np.ndarray) -> np.ndarray:
    return np.asarray(rankdata(values, axis=-1), np.float32)


class Attacker(ExitStack):
    def __init__(self, releases: Releases, settings: AuditSettings, progress: Progress) -> None:
        super().__init__()
        self._releases = releases
        self._settings = settings
        self._progress = progress
        self._validation = releases.old.validation(settings.seed) | releases.new.validation(settings.seed)
        watched = np.flatnonzero(self._validation)
        self._corpora = [replace(target.corpus(settings), validation=watched) for target in releases.both]
        learners = [target.model.learner for target in releases.both]
        self._query = Compared(
            reads_sums=not any(learner.is_of("networks") for learner in learners),
            compares_weights=not any(learner.has_trees() for learner in learners),
        )
        self._runners: dict[bool, Runner] = {}
        self._replies: dict[tuple[bool, bytes], list[Arrays]] = {}
        self.counts = np.array([len(np.unique(releases.persons[rows])) for rows in changed(releases.member)])

    @cached_property
    def _own_reply(self) -> Arrays:
        releases = self._releases
        device = self._corpora[0].device
        self._progress.stage("Comparing the two releases")
        with blame("The two releases cannot be compared on these records"):
            models = [target.model.predictor.on(device) for target in releases.both]
            reply = self._query.of(models, self._corpora, releases.member)
        if not (np.isfinite(reply["old"]).all() and np.isfinite(reply["new"]).all()):
            raise InputError("A release gives answers that are not finite, so the two cannot be compared.")
        return reply

    @cached_property
    def _own_sums(self) -> Arrays:
        """Each release's, solved alone. That is costly, so it is done for no reference."""
        if not self._query.reads_sums:
            return {}

        def solved(side: int) -> np.ndarray | None:
            target = self._releases.both[side]
            with blame(f"Reading {target.name}'s file failed"):
                replies = ask(target.model.predictor, [Sums()], self._corpora[side], int(target.member.sum()))
            reply = Sums().reply(replies)
            return reply.refined if reply.is_exact else None

        old, new = map(solved, range(2))
        return {} if old is None or new is None else {"sums": np.stack([old, new])}

    def play(self, pairs: int, counts: np.ndarray) -> tuple[Played, Calibration | None] | None:
        """On so many pairs of references, in which `counts` persons are added and removed."""
        if not pairs:
            return None
        member = self._deal(pairs, counts)
        seen = self._seen(self._trained(member, self._shares_seed))
        are_alike = self._releases.old.name == self._releases.new.name

        @cache
        def calibration(left_out: int) -> Calibration | None:
            """Without one couple of pairs, since each would give the other's coins away."""
            kept = [at for at in range(min(pairs, _MOST_CALIBRATING)) if at // 2 != left_out]
            return Calibration.of([seen[at] for at in kept], member[kept], are_alike) if pairs >= FEWEST_PAIRS else None

        calibrations = [calibration(at // 2 if at < _MOST_CALIBRATING else -1) for at in range(pairs)]
        return Played.of(seen, member, calibrations), calibration(-1)

    def play_real_changes(self, pairs: int, calibration: Calibration | None) -> Played:
        """On pairs that differ by a random part of the records that really changed. Their coins are their own."""
        member = with_the_real_changes(self._deal(pairs, self.counts, _OTHER_COINS), self._releases.member)
        return Played.of(self._seen(self._trained(member, self._shares_seed)), member, [calibration] * pairs)

    def play_own(self, calibration: Calibration | None, solves: bool) -> Played:
        """On the releases themselves."""
        [pair] = self._seen([self._own_reply | (self._own_sums if solves else {})])
        return Played.of([pair], self._releases.member[None], [calibration])

    def _deal(self, pairs: int, counts: np.ndarray, offset: int = 0) -> np.ndarray:
        releases, seed = self._releases, self._settings.seed + offset
        return deal_pairs(releases.member, releases.persons, ~self._validation, counts, pairs, seed)

    @cached_property
    def _directions(self) -> list[np.ndarray | None]:
        """By side. They go by the first references, or by the releases if there are none."""
        replies = next(iter(self._replies.values()), [self._own_reply])
        return [
            corpus.task.directions([reply[side] for reply in replies for side in ("old", "new")], corpus.labels)
            for corpus in self._corpora
        ]

    def _seen(self, replies: Sequence[Arrays]) -> list[Pair]:
        def signals(reply: Arrays) -> Iterator[np.ndarray]:
            for side, corpus, directions in zip(("old", "new"), self._corpora, self._directions, strict=True):
                yield corpus.task.signal(reply[side], corpus.labels, directions)

        def read(reply: Arrays) -> Arrays:
            return {name: values for name, values in reply.items() if name not in ("old", "new")}

        return [Pair(np.stack(list(signals(reply)), dtype=np.float64), read(reply)) for reply in replies]

    @cached_property
    def _shares_seed(self) -> bool:
        """Many teams fix their seed, which brings two releases far closer than two trainings are otherwise.

        So a pair shares one, unless that leaves it closer than the releases are. Private training has no seed.
        """
        if any(recipe.privacy for recipe in self._workload.recipes) or not self.counts.any():
            return False
        pilots = self._trained(self._deal(_PILOT_PAIRS, self.counts), shares_seed=True)
        *tried, own = self._seen([*pilots, self._own_reply])
        return own.distance <= _BY_CHANCE * max(pair.distance for pair in tried)

    @cached_property
    def _workload(self) -> PairWorkload:
        releases = self._releases
        sides, recipes = [], []
        for target, corpus, settings in zip(releases.both, self._corpora, releases.settings, strict=True):
            scoring = Scoring.choose(corpus.task, corpus.labels, settings.metric, [])
            share = reference_ratio(releases.member) * float(target.member.mean())
            recipes.append(target.reference_recipe(settings, scoring, share, self._validation))
            target.model.learner.rehearse(corpus, recipes[-1])
            sides.append(LearnerWorkload(target.model.learner, corpus))
        return PairWorkload(tuple(sides), tuple(recipes), shares_seed=False)

    def _trained(self, member: np.ndarray, shares_seed: bool) -> list[Arrays]:
        """The replies of those pairs. The first of them may be known already."""
        if shares_seed not in self._runners:
            workload = replace(self._workload, shares_seed=shares_seed)
            self._runners[shares_seed] = self.enter_context(runner_for(workload, self._settings, lambda _: None))
        known = self._replies.setdefault((shares_seed, member[0].tobytes()), [])
        if jobs := pair_jobs(member, self._settings.seed, shuffles=not self.counts.any())[len(known) :]:
            self._progress.expect(2 * len(jobs))
            self._progress.stage(f"Training {len(jobs)} pairs of references")
            recipe = self._workload.recipes[-1]
            replies = self._runners[shares_seed].replies(recipe, jobs, [self._query], self._progress.advance)
            known += [reply[self._query] for reply in replies]
        if failed := sum(not np.isfinite(reply[side]).all() for reply in known for side in ("old", "new")):
            raise InputError(f"{failed} reference models diverged. Give them the releases' own recipe, or lower --lr.")
        return known[: len(member)]
