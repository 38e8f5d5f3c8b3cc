import pytest

import privguard
from privguard.verdict.remedies import RunAgain
from tests.builders import audit_report, cell, check, compare_report, point, updates_report

FAILED = check(passed=False)


@pytest.mark.parametrize(
    ("sound", "faulty", "about", "remedy"),
    [
        (audit_report(), audit_report(checks=[FAILED]), FAILED, "mend-cause"),
        (audit_report(), audit_report(point(checks=[FAILED])), FAILED, "mend-cause"),
        (updates_report(), updates_report(checks=[FAILED]), FAILED, "mend-cause"),
        (audit_report(), audit_report(checks=[]), "checks", RunAgain()),
        (audit_report(references=6), audit_report(references=3), "references", "more-references"),
        (audit_report(), audit_report(point(typical=cell(0.02, attack="lira"))), "attacks", "strong-attacks"),
        (compare_report(point()), compare_report(point(canaries=None)), "canaries", RunAgain("compare")),
    ],
)
def test_no_limit_passes_on_faulty_evidence(sound, faulty, about, remedy):
    limit = {"max_gain" if sound.kind == "updates" else "max_tpr": "10%"}
    assert privguard.gate(sound, **limit).passed
    fault, *limits = privguard.gate(faulty, **limit).findings
    assert (fault.about, fault.remedies) == (about, (remedy,))
    assert limits and {finding.outcome for finding in (fault, *limits)} == {"undecided"}


def test_of_two_points_that_differ_by_a_trailing_zero_the_named_one_is_judged():
    safe, leaky = "hyperparameter:max_features=1", "hyperparameter:max_features=1.0"
    report = compare_report(point(safe), point(leaky, tpr=0.4))
    for name, outcome in ((safe, "pass"), (leaky, "fail")):
        verdict = privguard.gate(report, defense=name, max_tpr="10%")
        assert (verdict.subject, verdict.outcome) == (f"a model with {name}", outcome)
