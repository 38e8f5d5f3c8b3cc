"""report.html: one self-contained page for a reader who has never met these attacks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from privguard.rendering import changes, gathering, prose, tables, utility_tables
from privguard.rendering.cells import Table
from privguard.rendering.headline import Headline, is_gated, membership_headline, updates_headline
from privguard.rendering.plots.chart import Chart
from privguard.rendering.updates import prose as update_prose
from privguard.rendering.updates import tables as update_tables
from privguard.rendering.updates.plots import CAPTIONS as UPDATE_CAPTIONS
from privguard.report.reading import AnyReport
from privguard.report.schema import Check, MembershipReport
from privguard.report.templates import render_template
from privguard.report.updates import UpdatesReport

_CAPTIONS = {
    "tradeoff": "Each mark is one way of training and serving the model. Higher is more useful; further left, an "
    "attacker finds fewer of the people it was trained on. The dashed line is pure guessing.",
    "roc": "How many members an attacker finds (up) for each share of outsiders wrongly accused (across). The lower "
    "left matters most: there the attacker is sure. The dashed line is pure guessing.",
    "epsilon": "Epsilon is the budget of differential privacy. The ceiling is what it rules out for every possible "
    "attack; the marks under it are what the attacks here achieved.",
}
_AUDIT_CAPTIONS = _CAPTIONS | {
    "tradeoff": "Red is clearly over the limit, blue is clearly under it, and amber is left open. Where no limit is "
    "marked, ten times guessing stands in for it, or half of the members if that is less."
}
_MEANING = (
    "A member is a record that the model was trained on, and an outsider is one that it was not. An attacker who "
    "only guesses finds members no more often than they accuse outsiders."
)


@dataclass(frozen=True)
class _Section:
    """It is folded away on a screen."""

    title: str
    tables: Sequence[Table] = ()
    plots: Sequence[str] = ()


@dataclass(frozen=True)
class _Content:
    """What differs between the kinds of report."""

    headline: Headline
    answer: list[str]
    main: str  # the chart that is not folded away
    sections: list[_Section]
    checks: list[Check]
    tested: list[str]
    untested: list[str]
    captions: Mapping[str, str]
    is_gated: bool = False
    notes: Sequence[str] = ()
    exposed: Sequence[str] = ()
    glossary: Mapping[str, str] = field(default_factory=dict)


def _membership_sections(report: MembershipReport) -> list[_Section]:
    own = gathering.without_bounds(report)
    points = sorted(own.points, key=lambda point: (point.defense != "none", point.defense != report.recommended))
    usable = [point for point in points if not point.broken]
    breakdowns = [table for point in usable for table in tables.breakdown_tables(own, point)]
    from_file = [table for point in usable for table in tables.file_breakdown_tables(own, point)]
    useful = [utility_tables.overall_table(own), *utility_tables.group_tables(own)]
    return [
        _Section("The main figures", [tables.main_table(own), *tables.file_tables(own)]),
        _Section("Who was added or removed", changes.tables(report)),
        _Section("Figures from other models", gathering.tables(report)),
        _Section("Leakage by subgroup", [*tables.canary_tables(own), *breakdowns, *from_file]),
        _Section("What the guarantee buys", tables.guarantee_tables(own), ["epsilon"]),
        _Section("How useful it is, and for whom", useful),
        _Section("Each attack", [tables.attack_table(own, one) for one in usable if one.typical.attacks], ["roc"]),
        _Section("What it gives back", tables.extraction_tables(own)),
        _Section("Inferring a column", tables.secret_tables(own)),
        _Section("Overfitting", utility_tables.fit_tables(own)),
    ]


def _membership(report: MembershipReport) -> _Content:
    is_audit = report.kind == "audit"
    tested, untested = prose.scope(report)
    return _Content(
        headline=membership_headline(report),
        answer=prose.answer(report),
        main="tradeoff",
        sections=_membership_sections(report),
        checks=prose.all_checks(report),
        tested=tested,
        untested=untested,
        captions=_AUDIT_CAPTIONS if is_audit else _CAPTIONS,
        is_gated=is_gated(report),
        notes=[_MEANING, *gathering.notes(report)],
        exposed=prose.who_is_exposed(report, report.point(None if is_audit else "none")),
        glossary=prose.glossary(report),
    )


def _updates(report: UpdatesReport, charts: Mapping[str, Chart]) -> _Content:
    main, *others = update_tables.tables(report)
    tested, untested = update_prose.scope(report)
    is_streamed = "stream" in charts
    return _Content(
        headline=updates_headline(report),
        answer=update_prose.answer(report.points),
        main="stream" if is_streamed else "tradeoff",
        sections=[
            _Section("The main figures", [main]),
            _Section("The trade-off after one update", plots=["tradeoff"] if is_streamed else []),
            _Section("Each attack", others, ["sizes"]),
        ],
        checks=update_prose.all_checks(report),
        tested=tested,
        untested=untested,
        captions=UPDATE_CAPTIONS,
    )


def render_page(report: AnyReport, charts: Mapping[str, Chart]) -> str:
    content = _updates(report, charts) if isinstance(report, UpdatesReport) else _membership(report)
    doubts = prose.doubts(report)
    faults = [f"Failed check, {check.name}: {check.detail}" for check in content.checks if not check.passed]
    faults += [f"{doubt.name}: {doubt.detail}" for doubt in doubts if not isinstance(doubt.about, Check)]
    if isinstance(report, MembershipReport) and all(point.dropped for point in report.points):
        faults = ["The search screened these settings with quick attacks. Only its winner's audit can clear a model."]
    return render_template("report.html", report=report, charts=charts, doubts=doubts, faults=faults, **vars(content))
