from dataclasses import replace

import numpy as np
import pytest

import privguard
from privguard.rendering.tables import breakdown_tables
from privguard.report.text import percents
from privguard.settings.policy import Policy
from privguard.verdict.gate import judge
from tests.builders import audit_report, given_game, graded, ground_truth, point, scores


def outcomes(tpr, members, non_members, runs):
    """Verdicts at a limit of 10%, on scores whose true TPR at 1% FPR is `tpr`."""
    rng, game = np.random.default_rng(0), given_game(members, non_members)
    for _ in range(runs):
        leakage = graded(game, scores(game, rng, tpr))
        yield judge(audit_report(point(typical=leakage, file=leakage)), Policy(max_tpr="10%"))


@pytest.mark.parametrize(
    ("tpr", "wrong", "non_members"), [(0.102, "pass", 400), (0.102, "pass", 4000), (0.098, "fail", 4000)]
)
def test_near_the_limit_the_gate_seldom_errs(tpr, wrong, non_members):
    assert np.mean([verdict.outcome == wrong for verdict in outcomes(tpr, 4000, non_members, 100)]) <= 0.05


def test_far_from_the_limit_the_gate_decides():
    assert np.mean([verdict.passed for verdict in outcomes(0.1 / 3, 10_000, 10_000, 40)]) >= 0.95
    assert all(verdict.outcome == "fail" for verdict in outcomes(0.3, 4000, 4000, 10))


def test_when_undecided_it_says_how_many_more_non_members_would_do():
    assert "300 non-members, 100 more" in str(next(outcomes(0.01, 4000, 200, 1)))
    assert any("more non-members would decide it" in str(verdict) for verdict in outcomes(0.07, 4000, 500, 5))


def test_a_subgroups_found_members_come_with_its_accused_non_members():
    """The model is only surer of the rare class, members or not. At 1% FPR overall, a fifth of it is hit."""
    labels = (np.arange(20_000) % 20 == 0).astype(int)
    game = given_game(10_000, 10_000, labels=labels)
    noise = scores(game, np.random.default_rng(0))
    surer = replace(noise, values=noise.values + 20 * labels)
    strata = game.task.strata(game.dataset.labels)
    breakdown = ground_truth(game).breakdown(strata, surer, game.typical, exposed=~game.typical)
    rare, common = breakdown.subgroups
    assert rare.accused.value == pytest.approx(0.01 / 0.05, abs=0.005)
    assert common.accused.value == 0
    report = audit_report(point(typical=graded(game, surer), breakdowns=[breakdown]))
    assert "members, and wrongly accuses 20 in 100 outsiders." in report.summary
    for limits in ({"max_tpr": "5%"}, {"max_subgroup_tpr": "5%"}):
        (line,) = [line for line in str(privguard.gate(report, **limits)).splitlines() if percents(rare.found) in line]
        assert f"{percents(rare.accused)} of its non-members" in line
    (table,) = breakdown_tables(report, report.point())
    assert str(table.rows[0][table.header.index("Accused")]) == percents(rare.accused)
