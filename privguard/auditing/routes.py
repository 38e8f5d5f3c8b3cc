"""Choosing how a model is audited: on a random hold-out if there is one, and otherwise by its recipe."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd

from privguard.auditing import record_checks
from privguard.auditing.evidence import Evidence, Route
from privguard.auditing.from_model import HoldOutRoute
from privguard.auditing.from_recipe import MOST_SHARE, RecipeRoute
from privguard.auditing.plan import Plan
from privguard.auditing.record_checks import SAME_DISTRIBUTION, SHARED_PEOPLE
from privguard.auditing.series import Together
from privguard.auditing.target import Target
from privguard.data import match_names, take_rows
from privguard.data.names import listed
from privguard.evaluation.subgroups import subgroups
from privguard.evaluation.utility import Scoring
from privguard.game.given import check_sides
from privguard.progress import Progress
from privguard.report.schema import Check
from privguard.settings.audit import AuditSettings

_MOST_NON_MEMBERS = 30  # for each member
_FEWEST_DATES = 5  # fewer could fall in order by chance


@contextmanager
def choose_route(target: Target, settings: AuditSettings, fewest: int, progress: Progress) -> Iterator[Route]:
    """`fewest` is the number of non-members under which a stand-in is used, if that would have more."""
    progress.note(*target.model.dataset.notes)
    caveats = []
    if inherited := target.model.learner.inherited:
        caveats.append(
            f"These starting weights are taken as public, which a check can only refute: {listed(inherited)}"
        )
    if not target.member.all():
        check_sides(target.member)
    if (~target.member).sum() > (most := _MOST_NON_MEMBERS * int(target.member.sum())):
        caveats.append(f"A random {most:,} of the non-members are used, {_MOST_NON_MEMBERS} for each member.")
        target = _with_fewer_non_members(target, most, settings.seed)
    progress.note(*caveats)
    by = list(map(subgroups, target.by(settings)))
    scoring = Scoring.choose(target.model.predictor.task, target.model.dataset.labels, settings.metric, by)
    checks = [*target.model.checks, *_record_checks(target)]
    is_later = settings.later or _follow_in_time(target)
    differ = any(check.name == SAME_DISTRIBUTION and not check.passed for check in checks)
    reason = (
        None if target.bundle and not target.member.all() else _why_by_recipe(target.member, is_later, differ, fewest)
    )
    route: HoldOutRoute | RecipeRoute
    if reason:
        progress.note(f"{reason}, so the recipe is audited: a stand-in trains on most of the members, and is attacked.")
        route = RecipeRoute(target, settings, scoring, is_later, progress)
        checks = [check for check in checks if check.name not in (SAME_DISTRIBUTION, SHARED_PEOPLE)]
    else:
        route = HoldOutRoute(target, settings, scoring, progress)

    together = Together.of(target, settings)

    def checked(plan: Plan) -> Evidence:
        evidence = route(plan)
        return replace(evidence, checks=[*checks, *evidence.checks], caveats=caveats, together=together)

    with route:
        yield checked


def _why_by_recipe(member: np.ndarray, is_later: bool, differ: bool, fewest: int) -> str | None:
    if member.all():
        return "There are no non-members"
    if is_later:
        return "The non-members are from a later time"
    if differ:
        return "The non-members differ from the members"
    if (~member).sum() < min(fewest, MOST_SHARE * member.sum()):
        return f"With {(~member).sum():,} non-members the hold-out is too small"
    return None


def _with_fewer_non_members(target: Target, most: int, seed: int) -> Target:
    kept = np.random.default_rng([seed, 4]).choice(np.flatnonzero(~target.member), most, replace=False)
    return target.take(np.union1d(np.flatnonzero(target.member), kept))


def _follow_in_time(target: Target) -> bool:
    """Whether a column of dates has every non-member at or after the last member."""
    if not target.records.is_table or target.member.all():
        return False
    dates: list[pd.Series] = [column for _, column in target.records.features.items() if column.dtype.kind == "M"]
    return any(
        column.nunique() >= _FEWEST_DATES and column[target.member].max() <= column[~target.member].min()
        for column in dates
    )


def _record_checks(target: Target) -> list[Check]:
    member, records = target.member, target.records
    known = record_checks.known_values(target.model.predictor.unfamiliar(take_rows(target.model.inputs, member)))
    if member.all():
        return [known]
    if records.is_table and not records.is_language:  # a shift in a column that the model ignores does no harm
        read = match_names(records.features.columns, target.model.dataset.visible.columns)
        ignored = [name for name, place in zip(records.features, read, strict=True) if place is None]
        if len(ignored) < len(read):
            records = replace(records, left_out=tuple(ignored), text=target.model.dataset.text)
    checks = [
        record_checks.shared_records(target.twins, member),
        record_checks.same_distribution(records, member, target.units),
        known,
    ]
    return checks if records.groups is None else [*checks, record_checks.shared_people(records.groups, member)]
