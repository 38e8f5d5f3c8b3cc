"""What goes on a verdict's record: which model and how many people, under which policy, and after which tests."""

from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version

from privguard.files import BUNDLE
from privguard.report.reading import AnyPoint, AnyReport
from privguard.report.schema import PERSONS, TYPICAL, MembershipReport, Point
from privguard.report.updates import UpdatePoint
from privguard.settings.about import about_of
from privguard.settings.policy import Policy, StoredPolicy
from privguard.verdict.findings import AttackKind, Record
from privguard.verdict.record.limits import overrides, recorded_limits

MEMBERSHIP = "Membership inference"
ATTRIBUTES = "Attribute inference"
STORED = "Stored records"
RECONSTRUCTION = "Reconstruction"
_REBUILDING = ("reconstruction", "bm-gan", "inversion", "tokens")


def record_of(
    report: AnyReport, points: Sequence[AnyPoint], policy: Policy, file: StoredPolicy | None, report_sha256: str | None
) -> Record:
    point = points[0]
    if isinstance(report, MembershipReport) and isinstance(point, Point):
        tests, members = _on_a_model(report, point), _members(report, point)
    else:
        tests, members = _on_updates(points), {}
    return Record(
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        policy=recorded_limits(report, policy),
        tests=tests,
        data=report.data.name,
        data_sha256=report.data.sha256,
        report_sha256=report_sha256,
        versions=report.versions,
        gate_version=version("privguard"),
        about=about_of(report.config) | policy.about,
        model=_model(report, point),
        records=report.data.used or report.data.records,
        persons=report.data.persons,
        members=members,
        seed=report.seed,
        skipped=report.skipped,
        policy_file=file.name if file else None,
        policy_sha256=file.sha256 if file else None,
        overrides=tuple(overrides(report, file.alone, policy)) if file else (),
    )


def _model(report: AnyReport, point: AnyPoint) -> str:
    """By its file if that has a name of its own, and never by a factory or a defense's spec."""
    if report.artifact and report.artifact.place.name != BUNDLE:
        return report.artifact.place.name
    kind = "model" if ":" in report.model else report.model
    defended = "" if point.defense == "none" else ", with a defense"
    return f"{kind} on {report.data.name}{defended}"


def _members(report: MembershipReport, point: Point) -> dict[str, int]:
    """Trials count members only if each record was tried once. On the recipe route, every record is a member."""
    sizes = {TYPICAL: report.data.used, PERSONS: report.data.persons}
    if report.route == "recipe":
        return {population: size for population, size in sizes.items() if size}
    if report.kind != "audit":
        return {}
    return {
        population: cell.members
        for population, size in sizes.items()
        if (cell := point.view(population)) and 0 < cell.members <= (size or 0) - cell.non_members
    }


def _kind(name: str, ran: bool, done: str, undone: str) -> AttackKind:
    return AttackKind(name, ran, done if ran else undone)


def _on_a_model(report: MembershipReport, point: Point) -> tuple[AttackKind, ...]:
    on_answers = ", ".join(point.typical.attacks_run())
    on_file = ", ".join(point.file.attacks_run()) if point.file else "none"
    secrets = ", ".join(secret.column for secret in point.secrets)
    found = report.beyond_queries or "no member's row, and no list of their ids or words, was found"
    ran = f"On answers: {on_answers}. On the file: {on_file}."
    if changes := report.changes:
        named = changes.previous + (f", with SHA-256 {changes.sha256}" if changes.sha256 else "")
        ran += f" On who was added or removed since {named}."
    return (
        _kind(MEMBERSHIP, bool(on_answers), ran, "The model is broken."),
        _kind(ATTRIBUTES, bool(secrets), f"On {secrets}, and on no other column.", "No column was named as --secret."),
        _kind(STORED, report.searched, f"The file was searched: {found}.", "No file's contents were searched."),
        _kind(
            RECONSTRUCTION,
            point.extraction is not None,
            "Passages, identifiers and planted secrets, each drawn from the text before it.",
            "privguard rebuilds records only from updates, and from a language model that has references.",
        ),
    )


def _on_updates(points: Sequence[AnyPoint]) -> tuple[AttackKind, ...]:
    ran = list(dict.fromkeys(name for point in points if isinstance(point, UpdatePoint) for name in point.attacks))
    labels = ", ".join(name for name in ran if name.startswith("label"))
    rebuilt = ", ".join(name for name in ran if name in _REBUILDING)
    unrun = "No such attack ran at these update sizes."
    return (
        _kind(MEMBERSHIP, "membership" in ran, "Of the records in an update.", unrun),
        _kind(ATTRIBUTES, bool(labels), f"Of an update's labels alone: {labels}.", unrun),
        AttackKind(STORED, False, "No file's contents were searched."),
        _kind(RECONSTRUCTION, bool(rebuilt), f"Of the records in an update: {rebuilt}.", unrun),
    )
