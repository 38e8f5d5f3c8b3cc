import numpy as np
from scipy.stats import binom

from privguard.releasing.search.looks import MOST_LOOKS, looks
from privguard.settings.policy import Policy
from privguard.stats.estimate import TAIL, Estimate
from privguard.stats.looks import widened
from privguard.stats.proportions import clopper_pearson
from privguard.verdict.looks import at_look, of_candidate
from tests.builders import audit_report, given_game, graded, point, scores


def test_a_later_look_errs_half_as_often_as_the_one_before():
    for share, trials in ((0.02, 300), (0.1, 100), (0.1, 2000), (0.55, 500)):
        counts = np.arange(trials + 1)
        plain = [Estimate.around(count / trials, *clopper_pearson(count, trials)) for count in counts]
        for look in range(1, MOST_LOOKS + 1):
            too_low = np.array([widened(one, look, is_share=True).high < share for one in plain])
            assert binom.pmf(counts[too_low], trials, share).sum() <= TAIL / 2 ** (look - 1) * 1.02


def simulated_audits(game, auc, rng):
    """Of models whose one attack has that AUC, graded as a real audit is."""

    def audit_next(look):
        return look, at_look(audit_report(point(typical=graded(game, scores(game, rng, auc=auc)))), look + 1)

    return audit_next


def test_at_most_one_search_in_twenty_passes_when_every_candidate_is_just_over_the_limit():
    policy, rng = Policy(max_auc=0.6, queries_only=True), np.random.default_rng(0)
    game = given_game(400, 400)

    def passes(auc, searches):
        ends = [list(looks(simulated_audits(game, auc, rng), policy))[-1] for _ in range(searches)]
        assert all(end.verdict.passed or end.subject == MOST_LOOKS for end in ends)
        return np.mean([end.verdict.passed for end in ends])

    assert passes(0.601, 120) <= 0.05
    assert passes(0.54, 10) > 0.8


def test_the_widened_intervals_are_stored_with_the_report():
    report = audit_report()
    later = of_candidate(at_look(report, 3), 3)
    reread = type(later).model_validate_json(later.model_dump_json())
    assert reread.look == 3
    assert reread.point().typical.auc.value == report.point().typical.auc.value
    assert reread.point().typical.auc.high > report.point().typical.auc.high
    assert reread.point().typical.auc.low == report.point().typical.auc.low
    assert reread.point().accuracy.low < report.point().accuracy.low
