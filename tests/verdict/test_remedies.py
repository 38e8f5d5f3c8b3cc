"""Each fault, alone in a report that otherwise passes, with its finding, its remedies and their words."""

import pytest

import privguard
from privguard.verdict.remedies import More, RunAgain
from tests.builders import audit_report, by_subgroup, cell, guarantee, point

TYPICAL = "TPR at 1% FPR, typical records"
FILE = "TPR at 1% FPR, the file"
LIMITS = {"max_tpr": "10%", "max_subgroup_tpr": "10%"}


def with_split_points(tpr, by_split_points):
    return cell(tpr, attacks=cell(tpr).attacks | cell(by_split_points, attack="split-points").attacks)


def only_objection(report):
    assert privguard.gate(audit_report(), **LIMITS).passed
    (finding,) = [one for one in privguard.gate(report, **LIMITS).findings if one.outcome != "pass"]
    return finding


@pytest.mark.parametrize(
    ("fault", "name", "remedies", "words"),
    [
        ({"typical": cell(0.4)}, TYPICAL, ("regularize", "dp"), "Regularize it or train it with DP"),
        ({"typical": with_split_points(0.4, 0.4)}, TYPICAL, ("coarsen",), "--defense coarsen"),
        ({"typical": cell(0.4), "guarantee": guarantee(0.5)}, TYPICAL, ("lower-epsilon",), "Lower its epsilon"),
        ({"file": cell(0.4)}, FILE, ("queries-only", "regularize", "dp"), "(--queries-only), regularize it"),
        (
            {"typical": with_split_points(0.02, 0.01), "file": with_split_points(0.4, 0.4)},
            FILE,
            ("queries-only", "strip", "regularize", "dp", "round-edges"),
            "strip or regularize it, or train it with DP. Its bin edges",
        ),
    ],
)
def test_a_failure_names_what_would_lower_its_figure(fault, name, remedies, words):
    finding = only_objection(audit_report(point(**fault)))
    assert (finding.name, finding.outcome, finding.remedies) == (name, "fail", remedies)
    assert words in finding.detail


@pytest.mark.parametrize(
    ("fault", "name", "remedy", "words"),
    [
        ({"typical": cell(0.02, references=0.4)}, TYPICAL, "mend-members", "--members is not its training set"),
        ({"typical": cell(0.094, references=0.1)}, TYPICAL, "regularize", "regularize the model a little more"),
        ({"exposed": None}, "TPR at 1% FPR, exposed records", RunAgain("audit"), "not measured. Run audit again."),
        (
            {"unread": "it is opaque"},
            "the model's file",
            "queries-only",
            "opaque. If it is never shared, add --queries",
        ),
        ({"breakdowns": by_subgroup(0.02, withheld=2)}, "TPR by subgroup", "merge-subgroups", "2. Merge them"),
        ({"broken": "it diverged"}, "model", "mend-training", "it diverged. Mend its training."),
    ],
)
def test_an_undecided_finding_names_what_would_decide_it(fault, name, remedy, words):
    finding = only_objection(audit_report(point(**fault)))
    assert (finding.name, finding.outcome, finding.remedies[0]) == (name, "undecided", remedy)
    assert words in finding.detail


@pytest.mark.parametrize(
    ("field", "route", "what", "words"),
    [
        ("typical", "hold-out", "non-members", "About 6,000 more non-members would decide it."),
        ("typical", "recipe", "records", "About 4.0 times as many records would decide it."),
        ("exposed", "hold-out", "trials", "About 4.0 times as many trials (--models, or more records)"),
    ],
)
def test_an_interval_twice_too_wide_asks_for_four_times_the_evidence(field, route, what, words):
    finding = only_objection(audit_report(point(**{field: cell(0.08, reach=0.04)}), route=route))
    more, further = finding.remedies
    assert further == "gather"
    assert (type(more), more.what, more.growth) == (More, what, pytest.approx(4))
    assert words in finding.detail
