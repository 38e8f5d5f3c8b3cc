import numpy as np
from scipy.special import ndtri
from scipy.stats import binom

from privguard.attacks.membership.lira import Lira
from privguard.evaluation.ground_truth import GroundTruth
from privguard.evaluation.suite import Scores
from privguard.releasing.search.looks import MOST_LOOKS, at_look, looks
from privguard.report.schema import Check
from privguard.settings.policy import Policy
from privguard.stats.estimate import TAIL, Estimate
from privguard.stats.looks import widened
from privguard.stats.proportions import clopper_pearson

SIDE = 400


def test_a_later_look_errs_half_as_often_as_the_one_before():
    for share, trials in ((0.02, 300), (0.1, 100), (0.1, 2000), (0.55, 500)):
        counts = np.arange(trials + 1)
        plain = [Estimate.around(count / trials, *clopper_pearson(count, trials)) for count in counts]
        for look in range(1, MOST_LOOKS + 1):
            too_low = np.array([widened(one, look, is_share=True).high < share for one in plain])
            assert binom.pmf(counts[too_low], trials, share).sum() <= TAIL / 2 ** (look - 1) * 1.02


def simulated_audits(stored, auc, rng):
    """Of models whose one attack has that AUC, graded as a real audit is."""
    report = stored("audit")
    member = (np.arange(2 * SIDE) < SIDE)[None]
    key = GroundTruth(member, np.arange(2 * SIDE), [0.1], 0.1)

    def audit_next(look):
        values = rng.normal(size=member.shape) + np.sqrt(2) * ndtri(auc) * member
        leakage = key.leakage([Scores(Lira(), values, np.arange(1))], np.ones(2 * SIDE, bool))
        leakage = leakage.model_copy(
            update={"attacks": {"learned": leakage.attacks["lira"].model_copy(update={"attack": "learned"})}}
        )
        point = report.point().model_copy(update={"typical": leakage, "checks": [], "persons": None})
        checks = [Check(name="simulated", passed=True, detail="")]
        return look, report.model_copy(update={"points": [point], "checks": checks, "references": 16})

    return audit_next


def test_at_most_one_search_in_twenty_passes_when_every_candidate_is_just_over_the_limit(stored):
    policy, rng = Policy(max_auc=0.6, queries_only=True), np.random.default_rng(0)

    def passes(auc, searches):
        ends = [list(looks(simulated_audits(stored, auc, rng), policy))[-1] for _ in range(searches)]
        assert all(end.verdict.passed or end.report.look == MOST_LOOKS for end in ends)
        return np.mean([end.verdict.passed for end in ends])

    assert passes(0.601, 120) <= 0.05
    assert passes(0.54, 10) > 0.8


def test_the_widened_intervals_are_stored_with_the_report(stored):
    report = stored("audit")
    later = at_look(report, 3)
    reread = type(later).model_validate_json(later.model_dump_json())
    assert reread.look == 3
    assert reread.point().typical.auc.value == report.point().typical.auc.value
    assert reread.point().typical.auc.high > report.point().typical.auc.high
    assert reread.point().typical.auc.low == report.point().typical.auc.low
    assert reread.point().accuracy.low < report.point().accuracy.low
