"""Opening a stored report."""

import json
import os
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from privguard.errors import InputError, explain
from privguard.files import BUNDLE, PRIVATE
from privguard.report.migration import from_format_1, from_format_2
from privguard.report.schema import FORMAT, MembershipReport, Point
from privguard.report.updates import UpdatePoint, UpdatesReport

# Where the audited file lies, if report.json gives only its name. It stays behind when the folder is shared.
ARTIFACT_PLACE = f"{PRIVATE}/artifact.txt"

AnyReport = MembershipReport | UpdatesReport
AnyPoint = Point | UpdatePoint
_MIGRATIONS = {1: from_format_1, 2: from_format_2}
_ADAPTER: TypeAdapter[AnyReport] = TypeAdapter(Annotated[AnyReport, Field(discriminator="kind")])


def report_file(path: str | PathLike[str]) -> Path:
    """`path` is a report folder or its report.json."""
    folder = Path(path).parent if Path(path).name == "report.html" else Path(path)
    return folder / "report.json" if folder.is_dir() else folder


def load_report(path: str | PathLike[str]) -> AnyReport:
    """The report in a folder or in a report.json, in the current format."""
    file = report_file(path)
    content = _read_json(file)
    version = content["format"] if isinstance(content, dict) and isinstance(content.get("format"), int) else 0
    if version > FORMAT:
        raise InputError(f"{file} has format {version}, and this privguard reads up to {FORMAT}. Upgrade it.")
    try:
        report = _ADAPTER.validate_python(content | {"format": FORMAT} if version in _MIGRATIONS else content)
    except ValidationError as error:
        raise InputError(f"{file} is not a valid privguard report: {explain(error)}") from None
    if report.artifact:
        report.artifact.anchored(file.parent, _private_place(file.parent, report.artifact.path))
    if version in _MIGRATIONS and isinstance(report, MembershipReport):
        return _MIGRATIONS[version](report)
    return report


def _read_json(file: Path) -> Any:
    if not file.exists() and (file.parent / BUNDLE).is_dir():
        raise InputError(f"{file.parent} holds a model, not a report. Run privguard audit on it first.")
    try:
        return json.loads(file.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the report {file}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{file} is cut short or is not JSON ({error}). Make the report again.") from None


def _private_place(folder: Path, name: str) -> str | None:
    """None for anyone but the report's maker, or if the note is about another report's file."""
    with suppress(OSError):
        place = os.fsdecode((folder / ARTIFACT_PLACE).read_bytes())
        if Path(place).name == name:
            return place
    return None


def json_schema() -> dict[str, Any]:
    """The published schema of report.json."""
    return _ADAPTER.json_schema()
