"""Evidence on a model that has no random hold-out. A stand-in is trained as it was, on most of its members."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from privguard.auditing import recipe_checks
from privguard.auditing.evidence import Evidence, Released
from privguard.auditing.from_model import HoldOutRoute
from privguard.auditing.plan import Plan
from privguard.auditing.record_checks import all_rows_given
from privguard.auditing.stored import Held, held_records, surplus
from privguard.auditing.target import Target
from privguard.data import take_rows
from privguard.data.identity import check_units
from privguard.defenses import Stack
from privguard.errors import InputError, blame
from privguard.evaluation.broken import why_broken
from privguard.evaluation.observations import MISFIT
from privguard.evaluation.serving import Service
from privguard.evaluation.utility import Scoring
from privguard.experiment.workload import ask
from privguard.inspection.equations.misfit import misfits, sketch
from privguard.inspection.equations.systems import StoredSums
from privguard.models.trees.recognition import share_named
from privguard.progress import Progress
from privguard.queries import Arrays, Plain
from privguard.report.schema import Check
from privguard.settings.audit import AuditSettings
from privguard.training.job import Job

# A smaller stand-in overfits more than the model does, so no more is held out than the intervals take.
_ENOUGH_HELD_OUT = 4000
_LEAST_SHARE, MOST_SHARE = 0.1, 1 / 3


@dataclass(frozen=True, eq=False)
class _Served:
    """A model's reply to `Plain` on all of a target's records."""

    target: Target
    reply: Arrays

    @classmethod
    def of(cls, target: Target, settings: AuditSettings) -> "_Served":
        with blame(f"{target.name} cannot score these records"):
            replies = ask(target.model.predictor, [Plain()], target.corpus(settings), int(target.member.sum()))
        return cls(target, replies[Plain()])

    def utility(self, scoring: Scoring) -> dict[str, Any]:
        member = self.target.member[None]
        service = Service({Plain(): self.reply}, scoring.task, Stack(), {}, seed=0)
        return scoring.measure([service], self.target.model.dataset.labels, member, ~member, self.target.units)


class RecipeRoute(ExitStack):
    """`is_later` says that any non-members are known to come from a later time, and not merely to differ."""

    def __init__(
        self, target: Target, settings: AuditSettings, scoring: Scoring, is_later: bool, progress: Progress
    ) -> None:
        super().__init__()
        self._scoring = scoring
        self._is_later = is_later
        rows = np.flatnonzero(target.member)
        members = target.take(rows)
        check_units(members.units, members.records.group)
        self._real = _Served.of(target, settings)
        if broken := why_broken(scoring.task, [self._real.reply], target.model.dataset.labels):
            raise InputError(f"Nothing can be said of {target.name}'s privacy: {broken}.")
        progress.stage("Training the stand-in")
        stand_in = _stand_in(members, settings, scoring.take(rows))
        self._stand_in = _Served.of(stand_in, settings)
        sums = _stored_sums(members)
        self._unread = _unread(sums, len(rows))
        self._route = self.enter_context(HoldOutRoute(stand_in, settings, scoring.take(rows), progress, sums.is_read))
        self._members = members

    def __call__(self, plan: Plan) -> Evidence:
        evidence = self._route(plan)
        game, observations, target = evidence.game, evidence.observations, self._real.target
        likeness = recipe_checks.Likeness.of(game, observations, self._real.reply["scores"][target.member])
        checks = [recipe_checks.same_recipe(likeness)] if likeness or not plan.is_partial else []
        checks += self._own_checks
        checks += all_rows_given(float(self._real.reply["rows"]), int(target.member.sum()), game, observations)
        return replace(
            evidence,
            checks=checks,
            searched=target.model.predictor.is_searchable,
            held=evidence.held if evidence.held.why else self._held,
            released=Released(likeness.lira if likeness else None, self._own_fields),
        )

    @cached_property
    def _own_checks(self) -> list[Check]:
        """Those that take no references."""
        target = self._real.target
        checks = [recipe_checks.no_inheritance(target.model.learner.inherited)]
        checks += recipe_checks.names_no_more(_named(self._members), _named(self._stand_in.target))
        if target.member.all() or self._is_later:
            return checks
        ranking = replace(self._scoring, metric=self._scoring.task.ranking_metric, by=())
        expected, found = (one.utility(ranking)["utility"].get(ranking.metric) for one in (self._stand_in, self._real))
        guessing = ranking.guessing(target.model.dataset.labels)
        return [*checks, recipe_checks.holds_up(ranking.metric, expected, found, guessing)]

    @cached_property
    def _own_fields(self) -> dict[str, Any]:
        """Those of the point that are the real model's, and not the stand-in's."""
        fields: dict[str, Any] = {"unread": self._unread} if self._unread else {}
        return fields if self._real.target.member.all() else fields | self._real.utility(self._scoring)

    @cached_property
    def _held(self) -> Held:
        target = self._real.target
        if more := surplus(target.model.predictor, self._stand_in.target.model.predictor):
            return Held(more)
        return Held() if target.member.all() else held_records(target)


def _stand_in(members: Target, settings: AuditSettings, scoring: Scoring) -> Target:
    """The same records, of which the stand-in's own are now the members."""
    rng = np.random.default_rng([settings.seed, 5])
    held_out = np.clip(_ENOUGH_HELD_OUT / (members.units.max() + 1), _LEAST_SHARE, MOST_SHARE)
    member = (rng.random(members.units.max() + 1) >= held_out)[members.units]
    learner, corpus = members.model.learner, members.corpus(settings)
    recipe = members.recipe(settings, scoring).but(size=int(member.sum()))
    learner.rehearse(corpus, recipe)
    predictor = learner.fit(corpus, recipe, Job(np.flatnonzero(member), int(rng.integers(2**63))), lambda _: None)
    return replace(members, model=replace(members.model, predictor=predictor, member=member))


def _named(target: Target) -> float:
    return share_named(target.model.predictor, take_rows(target.model.inputs, np.flatnonzero(target.member)))


def _stored_sums(members: Target) -> StoredSums:
    with blame(f"Reading {members.name}'s file failed"):
        return members.model.predictor.sums(members.model.inputs, members.model.dataset.labels, len(members.member))


def _unread(sums: StoredSums, members: int) -> str | None:
    """Why the stand-in's file does not speak for the real one."""
    sketches = [found for part in sums.parts if (found := sketch(part, members)) is not None]
    return MISFIT if sketches and misfits(np.stack(sketches), np.ones(members)) else sums.unread
