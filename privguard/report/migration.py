"""Bringing a stored report up to the current format."""

import re
from collections.abc import Iterator

from privguard.report.schema import AttackFigures, Check, Leakage, MembershipReport, Point

_LABEL = re.compile(r"(?P<attack>.*?)(/(?P<repeats>\d+|unlimited)-queries)?(/(?P<view>sum|max))?", re.DOTALL)


def from_format_1(report: MembershipReport) -> MembershipReport:
    """Format 1 held an attack's name, repeats and view only in its key, such as `lira/100-queries/sum`."""
    points = [_point(point) for point in report.points]
    added = {"has_file": report.model != "saved predictions", "guessing": report.data.majority_share}
    return report.model_copy(update=added | {"points": points})


def from_format_2(report: MembershipReport) -> MembershipReport:
    """Its figures stand. Where they could pass what this release would not, a failed check says so."""
    points = [point.model_copy(update={"checks": [*point.checks, *_gaps(report, point)]}) for point in report.points]
    return report.model_copy(update={"points": points})


def _gaps(report: MembershipReport, point: Point) -> Iterator[Check]:
    is_estimator = "hyperparameters" in point.recipe and "epochs" not in point.recipe
    if is_estimator and "joint" not in point.typical.attacks:  # there, joint marks a linear model
        detail = f"The report is from before the split-points attack, which trees call for. Run {report.kind} again."
        yield Check(name="adaptive attacks", passed=False, detail=detail)
    if point.guarantee and report.kind == "audit" and _may_be_released(report):
        detail = (
            "A search on the records may have picked this model, and no epsilon covers that. If release made it, "
            "run release again with --max-epsilon. Otherwise audit it again."
        )
        yield Check(name="choice of model", passed=False, detail=detail)


def _may_be_released(report: MembershipReport) -> bool:
    """The audit of a stored bundle has a command, unless release put its own there and was given objects in Python."""
    if report.command is None:
        return report.artifact is not None
    return report.command.startswith("privguard release ")


def _point(point: Point) -> Point:
    views = {name: _leakage(value) for name, value in point if isinstance(value, Leakage)}
    utility = {"accuracy": point.accuracy} if point.accuracy else {}
    return point.model_copy(update={**views, "utility": utility})


def _leakage(leakage: Leakage) -> Leakage:
    attacks = {label: _attack(label, figures) for label, figures in leakage.attacks.items()}
    return leakage.model_copy(update={"attacks": attacks})


def _attack(label: str, figures: AttackFigures) -> AttackFigures:
    parts = _LABEL.fullmatch(label)
    assert parts  # every text matches
    repeats = parts["repeats"] or "1"
    fields = {
        "attack": parts["attack"],
        "repeats": repeats if repeats == "unlimited" else int(repeats),
        "view": parts["view"] or "record",
    }
    return figures.model_copy(update=fields)
