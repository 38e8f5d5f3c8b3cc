import pytest

from privguard.releasing.search.prospects import is_hopeless, leakage_findings
from privguard.settings.policy import Policy
from tests.builders import compare_report, point


@pytest.mark.parametrize("policy", [Policy(max_tpr=0.2), Policy(max_auc=0.6)], ids=["TPR", "AUC"])
@pytest.mark.parametrize(("tpr", "hopeless"), [(0.04, False), (0.14, True)])
def test_a_figure_is_hopeless_by_how_far_it_is_from_its_own_chance(tpr, hopeless, policy):
    report = compare_report(point(tpr=tpr))
    assert is_hopeless(leakage_findings(report, report.point(), policy), policy) == hopeless
