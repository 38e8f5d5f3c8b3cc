import html
import re

import pytest

import privguard
from privguard.cli.printout import print_membership
from privguard.rendering.folder import render_files
from privguard.rendering.page import render_page
from privguard.rendering.prose import audit_summary
from privguard.report.schema import Leakage
from tests.builders import (
    audit_report,
    by_subgroup,
    cell,
    check,
    compare_report,
    point,
    update_point,
    updates_report,
)


def level(report):
    return re.search(r'class="headline (\w+)"', render_page(report, {}))[1]


def unfolded(report):
    return html.unescape(render_page(report, {}).split("<details")[0].split("<body>")[1])


@pytest.fixture
def printed(capsys, tmp_path):
    def printed(report):
        print_membership(report, tmp_path)
        return " ".join(capsys.readouterr().out.split())

    return printed


@pytest.mark.parametrize("tpr", [0.02, 0.05, 0.3, 0.6])
@pytest.mark.parametrize("limits", [{"max_tpr": 0.05}, {"max_tpr": 0.5}, {"max_tpr": 0.5, "max_auc": 0.52}])
@pytest.mark.parametrize("passed", [True, False])
def test_with_limits_the_page_looks_as_the_gate_decides(tpr, limits, passed):
    report = audit_report(point(tpr=tpr), config=limits, checks=[check(passed=passed)])
    outcome = privguard.gate(report, **limits).outcome
    assert level(report) == {"pass": "low", "undecided": "open", "fail": "high"}[outcome]
    assert 'href="verdict.html"' in unfolded(report)


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        (audit_report(), "low"),
        (audit_report(point(file_exposed=cell(0.4))), "high"),
        (audit_report(stores_rows=True), "high"),
        (audit_report(point(exposed=cell(0.05, reach=0.2))), "open"),
        (audit_report(point(exposed=None)), "open"),
        (audit_report(point(unread="no attack reads it")), "open"),
        (audit_report(point(broken="it diverged")), "open"),
        (audit_report(checks=[check(passed=False)]), "open"),
        (audit_report(references=0), "open"),
        (compare_report(), "high"),
        (compare_report(point()), "low"),
        (compare_report(point(dropped=True)), "open"),
        (updates_report(update_point(gain=0.4)), "high"),
        (updates_report(), "low"),
        (updates_report(checks=[check(passed=False)]), "open"),
    ],
)
def test_without_limits_only_low_figures_on_sound_evidence_look_low(report, expected):
    assert level(report) == expected
    assert "not a verdict" in unfolded(report)


def test_a_failed_check_comes_before_the_figures_even_if_it_is_one_points():
    page = unfolded(compare_report(point(), point("dropout", checks=[check("converged", passed=False)])))
    assert page.index("Failed check, converged, dropout") < page.index("identifies")


@pytest.mark.parametrize(
    ("column", "config", "named"),
    [
        ("income", {"label": "15"}, "income"),
        ("class", {"label": "income"}, "income"),
        ("label", {"label": "income"}, "income"),
        ("class", {"label": "15"}, "class"),
        ("class", {"label": "income", "by": ["class"]}, "class"),
    ],
)
def test_the_exposed_subgroup_goes_by_its_column(column, config, named):
    report = audit_report(point(breakdowns=by_subgroup(0.6, column, "high")), config=config)
    assert f"Where {named} is high, an attacker who only queries identifies 60 in 100" in unfolded(report)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"stopped_early": True, "skipped": {"lira": "it stopped"}}, "These attacks did not run: lira."),
        ({"out_of_time": True}, "ran out of time"),
        ({"look": 2}, "upper ends of its intervals are widened"),
        ({"further_targets": 8}, "further models (8)"),
    ],
)
def test_page_and_console_say_how_the_evidence_was_gathered(fields, words, printed):
    for shown in (unfolded, printed):
        assert words in shown(audit_report(**fields))
        assert words not in shown(audit_report())


@pytest.mark.parametrize("file", [None, cell(0.6)])
def test_an_audit_that_stopped_before_any_query_is_shown_as_a_failure(file, printed):
    nothing = Leakage(auc=None, tpr={"0.1": None, "0.01": None}, attacks={})
    cells = {"typical": nothing, "file": file, "exposed": None, "file_exposed": None}
    report = audit_report(point(**cells, breakdowns=[], file_breakdowns=[]), stopped_early=True, references=0)
    assert level(report) == "high"
    for text in (render_files(report)["report.html"].decode(), printed(report)):
        assert ("identifies 60 in 100" in text) == bool(file)
        assert not re.search("too few non-members|has faults|checks on the audit passed", text, re.I)


def test_figures_from_other_models_are_shown_but_never_as_the_models_own(printed):
    planted = cell(0.77, attack="lira/paired")
    audited = point(typical=cell(0.02, references=0.033), canaries=planted, file_canaries=planted)
    report = compare_report(audited, kind="audit", further_targets=8)
    assert level(report) == "open"
    assert "77" not in audit_summary(report)
    for text in (render_page(report, {}), printed(report)):
        assert "not a finding about this model" in text
        assert text.index("Further models") < text.index("3.3%") < text.index("Upper bound,") < text.index("77.0%")
