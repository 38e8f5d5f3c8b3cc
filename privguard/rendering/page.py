"""report.html: one self-contained page for a reader who has never met these attacks."""

from base64 import b64encode
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from privguard.rendering import prose, tables, utility_tables
from privguard.rendering.cells import Table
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


@dataclass(frozen=True)
class _Section:
    title: str
    tables: Sequence[Table] = ()
    plots: Sequence[str] = ()
    shown: int = 2  # further tables are folded away on a screen


@dataclass(frozen=True)
class _Content:
    """What differs between the kinds of report."""

    answer: list[str]
    charts: list[str]
    main: Table
    sections: list[_Section]
    checks: list[Check]
    tested: list[str]
    untested: list[str]
    captions: Mapping[str, str]
    glossary: Mapping[str, str] = field(default_factory=dict)


def _membership(report: MembershipReport, plots: Collection[str]) -> _Content:
    points = sorted(report.points, key=lambda point: (point.defense != "none", point.defense != report.recommended))
    usable = [point for point in points if not point.broken]
    breakdowns = [table for point in usable for table in tables.breakdown_tables(report, point)]
    from_file = [table for point in usable for table in tables.file_breakdown_tables(report, point)]
    file = _Section("If the file is shared", [*tables.file_tables(report), *from_file], shown=1)
    guarantee = _Section("What the guarantee buys", tables.guarantee_tables(report), _drawn(["epsilon"], plots))
    attacks = _Section("Each attack", [tables.attack_table(report, point) for point in usable], _drawn(["roc"], plots))
    exposed = _Section(
        "Who is most exposed",
        [*tables.canary_tables(report), *breakdowns],
        shown=2 if len(points) > 1 else len(breakdowns),
    )
    useful = [utility_tables.overall_table(report), *utility_tables.group_tables(report)]
    utility = _Section("How useful it is, and for whom", useful, shown=len(useful) if len(points) == 1 else 4)
    secrets = _Section("Inferring a column", tables.secret_tables(report))
    # With one model, who bears the leak matters more than which attack found it.
    leakage = [exposed, attacks] if report.kind == "audit" else [attacks, exposed]
    tested, untested = prose.scope(report)
    return _Content(
        answer=prose.answer(report),
        charts=["tradeoff"],
        main=tables.main_table(report),
        sections=[
            file,
            guarantee,
            utility,
            *leakage,
            secrets,
            _Section("Overfitting", utility_tables.fit_tables(report)),
        ],
        checks=prose.all_checks(report),
        tested=tested,
        untested=untested,
        captions=_CAPTIONS,
        glossary=prose.glossary(report),
    )


def _updates(report: UpdatesReport, plots: Collection[str]) -> _Content:
    main, *others = update_tables.tables(report)
    tested, untested = update_prose.scope(report)
    return _Content(
        answer=update_prose.answer(report.points),
        charts=_drawn(["stream", "tradeoff"], plots),
        main=main,
        sections=[_Section("Each attack", others, _drawn(["sizes"], plots), shown=len(others))],
        checks=update_prose.all_checks(report),
        tested=tested,
        untested=untested,
        captions=UPDATE_CAPTIONS,
    )


def _drawn(wanted: Sequence[str], plots: Collection[str]) -> list[str]:
    return [name for name in wanted if name in plots]


def render_page(report: AnyReport, svgs: Mapping[str, bytes]) -> str:
    """`svgs` are the report's plots by name."""
    plots = {name: b64encode(svg).decode() for name, svg in svgs.items()}
    content = _updates(report, plots) if isinstance(report, UpdatesReport) else _membership(report, plots)
    return render_template("report.html", report=report, plots=plots, doubts=prose.doubts(report), **vars(content))
