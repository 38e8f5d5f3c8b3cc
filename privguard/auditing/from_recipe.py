"""Evidence on a model that has no random hold-out. A stand-in is trained as it was, on most of its members."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from privguard.auditing import recipe_checks
from privguard.auditing.evidence import Evidence, Released
from privguard.auditing.from_model import from_model
from privguard.auditing.record_checks import all_rows_given
from privguard.auditing.stored import held_records, surplus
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
from privguard.settings.audit import AuditSettings
from privguard.training.job import Job

# A smaller stand-in overfits more than the model does, so no more is held out than the intervals take.
_ENOUGH_HELD_OUT = 4000
_LEAST_SHARE, _MOST_SHARE = 0.1, 1 / 3


@dataclass(frozen=True, eq=False)
class _Served:
    """A model's reply to `Plain` on all of a target's records."""

    target: Target
    reply: Arrays

    def utility(self, scoring: Scoring) -> dict[str, Any]:
        member = self.target.member[None]
        service = Service({Plain(): self.reply}, scoring.task, Stack(), {}, seed=0)
        return scoring.measure([service], self.target.model.dataset.labels, member, ~member, self.target.units)


def from_recipe(
    target: Target, settings: AuditSettings, scoring: Scoring, is_later: bool, progress: Progress
) -> Evidence:
    """`is_later` says that any non-members are known to come from a later time, and not merely to differ."""
    rows = np.flatnonzero(target.member)
    members = target.take(rows)
    check_units(members.units, members.records.group)
    with blame(f"{target.name} cannot score these records"):
        real = _Served(target, ask(target.model.predictor, [Plain()], target.corpus(settings), len(rows))[Plain()])
    if broken := why_broken(scoring.task, [real.reply], target.model.dataset.labels):
        raise InputError(f"Nothing can be said of {target.name}'s privacy: {broken}.")
    within = replace(scoring, by=[replace(strata, codes=strata.codes[rows]) for strata in scoring.by])
    progress.stage("Training the stand-in")
    stand_in = _stand_in(members, settings, within)
    sums = _stored_sums(members)
    has_sums, unread = bool(sums.parts), _unread(sums, len(rows))
    del sums  # it is as large as the stand-in's, which comes next
    evidence = from_model(stand_in, settings, within, progress, solve=has_sums)
    likeness = recipe_checks.Likeness.of(evidence.game, evidence.observations, real.reply["scores"][rows])
    checks = [recipe_checks.same_recipe(likeness), recipe_checks.no_inheritance(target.model.learner.inherited)]
    checks += recipe_checks.names_no_more(_named(members), _named(stand_in))
    checks += all_rows_given(float(real.reply["rows"]), len(rows), evidence.game, evidence.observations)
    point: dict[str, Any] = {"unread": unread} if unread else {}
    stored = evidence.beyond_queries or surplus(members.model.predictor, stand_in.model.predictor)
    if not target.member.all():
        point |= real.utility(scoring)
        stored = stored or held_records(target, target.units)
    if not (target.member.all() or is_later):
        ranking = replace(scoring, metric=scoring.task.ranking_metric, by=())
        expected, found = (
            served.utility(ranking)["utility"].get(ranking.metric)
            for served in (_Served(stand_in, evidence.observations.replies[0][Plain()]), real)
        )
        guessing = ranking.guessing(target.model.dataset.labels)
        checks.append(recipe_checks.holds_up(ranking.metric, expected, found, guessing))
    released = Released(likeness.lira if likeness else None, point)
    searched = target.model.predictor.is_searchable
    return replace(evidence, checks=checks, searched=searched, beyond_queries=stored, released=released)


def _stand_in(members: Target, settings: AuditSettings, scoring: Scoring) -> Target:
    """The same records, of which the stand-in's own are now the members."""
    rng = np.random.default_rng([settings.seed, 5])
    held_out = np.clip(_ENOUGH_HELD_OUT / (members.units.max() + 1), _LEAST_SHARE, _MOST_SHARE)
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
