"""Holding who was added or removed to the limits."""

import pytest

from privguard.report.schema import REMOVED, Change, ChangeLeakage, Changes, SavedUp, Series
from privguard.settings.policy import Policy
from privguard.verdict.gate import judge
from tests.builders import audit_report, cell, estimate, guarantee, point

FEW = {"reach": 0.5, "members": 1}


def judged(own, references, pairs=8, audited=None, limits=None, **fields):
    both = ChangeLeakage(own=own, references=references)
    removed = Change(records=own.members, answers=both, file=both)
    changes = Changes(previous="old", sha256=None, unchanged=9, added=None, removed=removed, pairs=pairs, **fields)
    verdict = judge(audit_report(audited, changes=changes), Policy.of({}, None, limits or {"max_tpr": "10%"}))
    return next(one for one in verdict.findings if getattr(one.about, "view", None) == REMOVED)


@pytest.mark.parametrize(
    "own, references, outcome",
    [
        (cell(0.02), cell(0.02), "pass"),
        (cell(0.0, **FEW), cell(0.02), "pass"),
        (cell(0.0, **FEW), cell(0.9), "fail"),
        (cell(0.01), cell(0.9), "fail"),
        (cell(0.5), cell(0.02), "fail"),
        (cell(0.2, reach=0.2, members=25), cell(0.02), "undecided"),
        (cell(0.02), None, "undecided"),
    ],
)
def test_either_figure_fails_and_a_pass_takes_both(own, references, outcome):
    assert judged(own, references).outcome == outcome


def test_too_few_pairs_cannot_pass():
    assert judged(cell(0.02), cell(0.02), pairs=2).outcome == "undecided"


def test_a_ceiling_needs_no_references_unless_the_removed_have_twins():
    private = point(guarantee=guarantee(0.05), epsilon=8.0)
    assert judged(cell(0.0, **FEW), None, 0, private).is_proved
    assert judged(cell(0.0, **FEW, with_twins=1.0), None, 0, private).outcome == "undecided"


def test_what_was_saved_up_answers_only_a_limit_on_tpr():
    saved_up = [SavedUp(records=32, tpr=estimate(0.2)), SavedUp(records=128, tpr=estimate(0.05))]
    assert "there are 128" in judged(cell(0.9), cell(0.9), saved_up=saved_up).detail
    assert "128" not in judged(cell(0.9), cell(0.9), limits={"max_auc": 0.6}, saved_up=saved_up).detail


@pytest.mark.parametrize("ceiling, is_open", [(0.05, False), (0.5, True)])
def test_a_series_that_was_not_attacked_passes_only_by_its_ceiling(ceiling, is_open):
    series = Series(releases=10, alone=guarantee(0.02))
    report = audit_report(point(guarantee=guarantee(ceiling), epsilon=8.0), series=series)
    verdict = judge(report, Policy.of({}, None, {"max_tpr": "10%"}))
    assert any(one.about == "previous" for one in verdict.findings) == is_open


@pytest.mark.parametrize("erasure, is_said", [(None, True), (cell(0.01), False)])
def test_an_erasure_that_was_not_tested_is_named(erasure, is_said):
    both = ChangeLeakage(own=cell(0.02), references=cell(0.02))
    removed = Change(records=2000, answers=both, file=both)
    changes = Changes(previous="old", sha256=None, unchanged=9, added=None, removed=removed, pairs=8, erasure=erasure)
    verdict = judge(audit_report(changes=changes), Policy.of({}, None, {"max_tpr": "10%"}))
    assert ("erasure was not tested" in str(verdict)) == is_said
