import html
import re
from dataclasses import replace
from pathlib import Path

import pytest

import privguard
from privguard.report.schema import PERSONS, Data
from privguard.verdict.findings import Figure, Finding, Limit, Verdict
from privguard.verdict.formats import FORMATS
from privguard.verdict.record.page import as_html
from tests.builders import audit_report, cell, compare_report, estimate, point, update_point, updates_report

TESTS = Path(__file__).parents[2]
TPR = Limit("max_tpr", "tpr", PERSONS, 0.01)


def to_sign(verdict):
    """The words of the page before its appendix."""
    page = as_html(verdict)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page[page.index("<main>") : page.index("</main>")])).split())


def test_it_opens_with_who_could_learn_what_of_how_many():
    audited = point("hyperparameter:max_depth=2+strip", file=cell(0.4))
    report = audit_report(audited, model="fac.py:lgbm")
    verdict = privguard.gate(report, max_tpr="10%", about={"name": "Credit scoring", "owner": "Ann"})
    words = to_sign(verdict)
    assert words.startswith(
        "Privacy verdict Credit scoring FAIL: do not release it An attacker who holds the model's file identifies "
        "about 800 of 2,000 people in the training data (40.0%). The true figure is likely between 39.5% and 40.5%. "
        "Guessing would identify 20 (1%). The limit is 200 (10%)."
    )
    assert "Owner Ann" in words and "What to do next" in words and "does not approve a release" in words
    for jargon in ("fac.py", "hyperparameter", "TPR", "learned", "scikit-learn"):
        assert jargon not in words and jargon in as_html(verdict)


ROWS = Data(records=4000, used=4000, classes=2, name="visits", persons=1000)


@pytest.mark.parametrize(
    ("report", "counted"),
    [
        (audit_report(), {"2,000 people"}),
        (audit_report(route="recipe"), {"4,000 people"}),
        (audit_report(point(typical=cell(0.02, members=6000))), set()),
        (compare_report(point()), set()),
        (
            audit_report(point(persons=cell(0.02, members=600, non_members=400)), data=ROWS),
            {"2,000 records", "600 people"},
        ),
    ],
)
def test_neither_trials_nor_rows_are_counted_as_people(report, counted):
    words = to_sign(privguard.gate(report, max_tpr="10%"))
    assert set(re.findall(r"about [\d,]+ of ([\d,]+ \w+)", words)) == counted


@pytest.mark.parametrize(
    ("proved", "basis", "said"),
    [
        ([True, True], "proved", "This pass is proved by a guarantee"),
        ([True, False], "partly proved", "Only the figures that are marked as proved"),
        ([False, False], "attacks failed", "This pass is not a proof"),
        ([], "no limit on leakage", "says nothing about privacy"),
    ],
)
def test_a_pass_says_what_it_rests_on(proved, basis, said):
    useful = Finding(Limit("min_accuracy", "utility", metric="accuracy"), "pass", "")
    verdict = Verdict("forest", (useful, *(Finding(TPR, "pass", "", is_proved=one) for one in proved)))
    assert f'"basis": "{basis}"' in FORMATS["json"](verdict)
    assert all(said in FORMATS[name](verdict) for name in ("html", "junit", "markdown"))
    assert said not in as_html(replace(verdict, findings=(*verdict.findings, Finding("report", "undecided", ""))))


@pytest.mark.parametrize(
    ("about", "figure"),
    [
        (TPR, Figure(0.08, 0.05, 0.12, 0.1)),
        (TPR, Figure(0.99, 0.9, 1, 1)),
        (Limit("max_auc", "auc", PERSONS), Figure(0.48, 0.45, 0.51, 0.7)),
        (Limit("max_gain", "gain", column="sex"), Figure(-0.02, -0.1, 0.07, 0.1)),
        (Limit("min_utility", "utility", metric="neg_mean_absolute_error"), Figure(-3e4, -4e4, -2e4, -5e4)),
    ],
)
def test_a_figure_is_drawn_to_scale_with_the_failing_side_hatched(about, figure):
    page = as_html(Verdict("forest", (Finding(about, "undecided", "", figure=figure),)))
    marks = r'"beyond" x="(\S+)%".*"limit" x1="(\S+)%".*"interval" x1="(\S+)%" x2="(\S+)%".*?cx="(\S+)%"'
    hatched, limit, low, high, value = map(float, re.search(marks, page, re.S).groups())
    scale = (high - low) / (figure.high - figure.low)
    assert scale > 0 and all(0 <= place <= 100 for place in (limit, low, high))
    expected = [scale * (true - figure.low) for true in (figure.value, figure.limit)]
    assert [value - low, limit - low] == pytest.approx(expected, abs=0.1)
    assert hatched == (0 if about.option == "min_utility" else limit)


def stored_reports():
    for file in sorted(TESTS.glob("format-*/*.json")):
        if file.stem in ("audit", "compare", "updates"):
            yield pytest.param(file, id=f"{file.parent.name}/{file.stem}")


R2 = point(utility={"r2": estimate(0.7)})


@pytest.mark.parametrize(
    "report",
    [
        *stored_reports(),
        audit_report(R2, task="regression", metric="r2"),
        audit_report(task="multilabel"),
        audit_report(point(broken="it diverged")),
        updates_report(update_point(gain=0.4), update_point(size=10)),
    ],
)
def test_every_figure_of_every_kind_of_report_is_drawn(report):
    report = privguard.read_report(report) if isinstance(report, Path) else report
    limits = {"max_tpr": "10%", "max_auc": 0.7, "max_subgroup_tpr": "20%"}
    if report.kind == "updates":
        limits = {"max_gain": "10%"}
    verdict = privguard.gate(report, defense=report.points[-1].defense, max_epsilon=8, min_utility=0.5, **limits)
    assert as_html(verdict).count('class="chart"') == sum(bool(finding.figure) for finding in verdict.findings)
    assert "None" not in to_sign(verdict)


def test_users_text_stays_text():
    from markdown_it import MarkdownIt

    nasty = '"><script>a</script> {{ 7 * 7 }} [b](c)\n# d \x1b'
    about = dict.fromkeys(["name", "owner", "purpose", "review-by"], nasty)
    verdict = privguard.gate(audit_report(config={"drop": [nasty]}), max_tpr="10%", about=about)
    for page in (as_html(verdict), MarkdownIt().render(FORMATS["markdown"](verdict))):
        assert not re.search("<script|<a |<h1>d|\x1b", page)
        assert html.unescape(page).count(nasty.replace("\x1b", r"\x1b")) >= 5
