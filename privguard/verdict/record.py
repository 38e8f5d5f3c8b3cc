"""What goes on a verdict's record: when it was reached, under which policy, and after which tests."""

from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version

from privguard.paths import shareable
from privguard.report.reading import AnyPoint, AnyReport
from privguard.report.schema import MembershipReport, Point
from privguard.report.updates import UpdatePoint
from privguard.settings.policy import Policy
from privguard.verdict.findings import AttackKind, Record
from privguard.verdict.gate import chosen_points

MEMBERSHIP = "Membership inference"
ATTRIBUTES = "Attribute inference"
STORED = "Stored records"
RECONSTRUCTION = "Reconstruction"
_REBUILDING = ("reconstruction", "bm-gan", "inversion")


def record(report: AnyReport, policy: Policy, report_sha256: str | None) -> Record:
    points = chosen_points(report, policy)
    limits = policy.model_dump(mode="json", exclude_defaults=True)
    if policy.limits_membership:
        limits["fpr"] = policy.fpr
    if policy.max_epsilon:
        limits["max_delta"] = policy.max_delta
    if policy.baseline:
        limits["baseline"] = shareable(policy.baseline)
    if isinstance(report, MembershipReport) and isinstance(points[0], Point):
        tests = _on_a_model(report, points[0])
        if policy.min_utility is not None:
            limits["metric"] = policy.metric or report.metric
    else:
        tests = _on_updates(points)
    return Record(
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        policy=limits,
        tests=tests,
        data=report.data.name,
        data_sha256=report.data.sha256,
        report_sha256=report_sha256,
        versions=report.versions,
        gate_version=version("privguard"),
    )


def _kind(name: str, ran: bool, done: str, undone: str) -> AttackKind:
    return AttackKind(name, ran, done if ran else undone)


def _on_a_model(report: MembershipReport, point: Point) -> tuple[AttackKind, ...]:
    on_answers = ", ".join(point.typical.attacks_run())
    on_file = ", ".join(point.file.attacks_run()) if point.file else "none"
    secrets = ", ".join(secret.column for secret in point.secrets)
    found = report.beyond_queries or "no member's row, and no list of their ids or words, was found"
    return (
        _kind(
            MEMBERSHIP, bool(on_answers), f"On answers: {on_answers}. On the file: {on_file}.", "The model is broken."
        ),
        _kind(ATTRIBUTES, bool(secrets), f"On {secrets}, and on no other column.", "No column was named as --secret."),
        _kind(STORED, report.searched, f"The file was searched: {found}.", "No file's contents were searched."),
        AttackKind(RECONSTRUCTION, False, "privguard rebuilds records only from updates, and this is a single model."),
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
