import pytest

from privguard.releasing.search.prospects import holdout_for, is_hopeless, leakage_findings
from privguard.settings.policy import Policy
from tests.builders import compare_report, point


@pytest.mark.parametrize("policy", [Policy(max_tpr=0.2), Policy(max_auc=0.6)], ids=["TPR", "AUC"])
@pytest.mark.parametrize(("tpr", "hopeless"), [(0.04, False), (0.14, True)])
def test_a_figure_is_hopeless_by_how_far_it_is_from_its_own_chance(tpr, hopeless, policy):
    report = compare_report(point(tpr=tpr))
    assert is_hopeless(leakage_findings(report, report.point(), policy), policy) == hopeless


def test_the_hold_out_grows_until_it_can_show_the_least_utility():
    measured = point(tpr=0.01)
    accuracy = measured.utility["accuracy"]
    rooms = (10, 3, 2.2)  # in half-widths of its interval
    limits = [accuracy.value - room * (accuracy.value - accuracy.low) for room in rooms]
    shares = [holdout_for(measured, 50_000, Policy(max_tpr=0.2, min_utility=limit), "accuracy") for limit in limits]
    assert shares[0] == 0.2 < shares[1] < shares[2]
