"""What may decide a limit that a model's own trials leave open, and what may not."""

import pytest

import privguard
from privguard.report.schema import DP_CLAIM, Figures
from tests.builders import audit_report, cell, check, estimate, figures, guarantee, objections, point, written

TYPICAL, EXPOSED = (f"TPR at 1% FPR, {who} records" for who in ("typical", "exposed"))
LIMITS = {"max_tpr": "10%", "queries_only": True}


def with_small_hold_out(own=0.05, theirs=0.04, own_auc=0.52, further_targets=32):
    references = Figures(**figures(theirs))
    typical = cell(own, reach=0.07).model_copy(update={"references": references, "auc": estimate(own_auc, 0.02)})
    return privguard.gate(audit_report(point(typical=typical), further_targets=further_targets), **LIMITS)


def test_further_targets_decide_for_a_small_hold_out_and_the_verdict_says_so():
    verdict = with_small_hold_out()
    assert verdict.passed
    assert "in models trained like it" in str(verdict)


@pytest.mark.parametrize("doubt", [{"own": 0.11}, {"theirs": 0.1}, {"own_auc": 0.6}, {"further_targets": 0}])
def test_they_do_not_if_the_model_differs_from_them_or_they_are_not_within_the_limit(doubt):
    assert objections(with_small_hold_out(**doubt)) == {TYPICAL: "undecided"}


@pytest.mark.parametrize(
    ("fields", "step"),
    [
        ({}, "Give the limits to audit"),
        ({"further_targets": 288}, "too near the limit"),
        ({"out_of_time": True}, "longer --time"),
    ],
)
def test_an_open_limit_names_its_next_step(fields, step):
    assert step in str(privguard.gate(audit_report(point(exposed=cell(0.1, reach=0.03)), **fields), **LIMITS))


def with_one_pair(bound, **limits):
    report = audit_report(references=2)
    bounded = report.point().model_copy(update={"canaries": bound and cell(bound)})
    return privguard.gate(report.model_copy(update={"points": [bounded]}), **LIMITS, **limits)


def test_canaries_can_pass_a_model_with_one_pair_of_references_and_cannot_fail_it():
    assert with_one_pair(0.05).passed
    assert objections(with_one_pair(0.5)) == {EXPOSED: "undecided"}


@pytest.mark.parametrize(
    ("bound", "limits"), [(None, {}), (0.05, {"max_auc": 0.9}), (0.05, {"max_exposed_tpr": "50%"})]
)
def test_one_pair_is_too_few_for_a_limit_that_no_canaries_bound(bound, limits):
    assert objections(with_one_pair(bound, **limits))["reference models"] == "undecided"


def with_no_references(ceiling=0.05, checks=(DP_CLAIM,), **limits):
    tested = point(
        guarantee=guarantee(ceiling), checks=[check(name) for name in checks], exposed=None, file_exposed=None
    )
    return privguard.gate(audit_report(tested, references=0), max_tpr="10%", **limits)


def test_a_tested_guarantee_within_the_limits_needs_no_references():
    verdict = with_no_references()
    assert verdict.passed
    assert all(finding.is_proved for finding in verdict.findings)


@pytest.mark.parametrize("doubt", [{"ceiling": 0.2}, {"checks": ()}, {"max_auc": 0.9}])
def test_any_other_guarantee_needs_them(doubt):
    assert objections(with_no_references(**doubt))["reference models"] == "undecided"


def test_an_audit_that_stopped_early_fails_its_own_limit_and_passes_no_looser_one():
    report = audit_report(point(tpr=0.4), stopped_early=True, skipped={"learned": "it had failed"})
    assert "These attacks had not run: learned" in str(privguard.gate(report, **LIMITS))
    assert privguard.gate(report, max_tpr="90%").outcome == "undecided"
    assert privguard.gate(audit_report(point(tpr=0.4)), max_tpr="90%").passed


@pytest.mark.parametrize(("references", "exposed"), [(0, None), (4, cell(0.02))])
def test_twins_may_all_be_among_the_most_exposed_records_that_few_references_picked_out(references, exposed):
    def gated(with_twins):
        typical = cell(0.02, with_twins=with_twins, members=4000, non_members=1000)
        tested = point(guarantee=guarantee(0.03), checks=[check(DP_CLAIM)], typical=typical, exposed=exposed)
        return privguard.gate(audit_report(tested, references=references), **LIMITS)

    assert gated(0.001).passed
    assert objections(gated(0.01))[EXPOSED] == "undecided"


@pytest.mark.parametrize(("references", "objection"), [(4, {EXPOSED: "undecided"}), (6, {})])
def test_four_references_cannot_clear_the_most_exposed_records(references, objection, tmp_path):
    beside = privguard.gate(audit_report(references=references), baseline=written(audit_report(), tmp_path))
    assert beside.passed == (not objection)
    assert objections(privguard.gate(audit_report(references=references), **LIMITS)) == objection


@pytest.mark.parametrize(("dilution", "objection"), [(1, {}), (2, {}), (4, {EXPOSED: "undecided"})])
def test_a_joint_attack_that_was_spread_over_more_records_must_leave_room(dilution, objection):
    exposed = cell(0.04, attack="joint")
    spread = {"joint": exposed.attacks["joint"].model_copy(update={"dilution": dilution})}
    report = audit_report(point(exposed=exposed.model_copy(update={"attacks": spread})))
    assert objections(privguard.gate(report, **LIMITS)) == objection
