import pytest

import privguard
from privguard.report.schema import CANARIES, EXPOSED, TYPICAL
from privguard.verdict.findings import Finding, Verdict
from tests.builders import audit_report, compare_report, guarantee, point, update_point, updates_report


def test_a_verdict_with_no_findings_is_not_a_pass():
    assert Verdict("model", (Finding("model", "pass", ""),))
    assert not Verdict("model", ())


def test_a_finding_says_which_limit_figure_population_and_access_it_is_about():
    limits = {"max_tpr": "10%", "max_exposed_tpr": "30%", "max_auc": 0.6, "min_accuracy": "50%"}
    findings = privguard.gate(compare_report(point()), **limits).findings
    expected = {("min_accuracy", "utility", None, None): 0.5}
    for access in ("answers", "file"):
        expected[("max_tpr", "tpr", TYPICAL, access)] = 0.1
        expected |= {("max_exposed_tpr", "tpr", population, access): 0.3 for population in (EXPOSED, CANARIES)}
        expected |= {("max_auc", "auc", population, access): 0.6 for population in (TYPICAL, CANARIES)}
    found = {
        (one.about.option, one.about.measure, one.about.population, one.about.access): one.figure.limit
        for one in findings
    }
    assert found == expected


def test_a_finding_on_updates_has_its_size_and_its_access():
    report = updates_report(update_point(size=1), update_point(size=10))
    findings = privguard.gate(report, max_gain="membership=10%").findings
    assert {(one.update_size, one.about.access): one.name for one in findings} == {
        (1, "answers"): "gain of membership, size 1",
        (1, "file"): "gain of membership-weights, size 1",
        (10, "answers"): "gain of membership, size 10",
        (10, "file"): "gain of membership-weights, size 10",
    }


@pytest.mark.parametrize(
    ("fpr", "ceiling", "is_proved"), [("1%", 0.2, False), ("1%", 0.05, True), ("0.1%", 0.05, True)]
)
def test_a_pass_says_whether_a_guarantee_proved_it(fpr, ceiling, is_proved):
    report = audit_report(point(guarantee=guarantee(ceiling)))
    verdict = privguard.gate(report, max_tpr="10%", fpr=fpr, max_epsilon=8)
    assert verdict.passed
    assert {(one.about.measure, one.is_proved) for one in verdict.findings} == {("tpr", is_proved), ("epsilon", True)}
