"""Whether the epsilon that a bundle.json holds is one that the bundle has."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from privguard.errors import blame
from privguard.report.schema import MembershipReport
from privguard.verdict.artifact import bundle_folder

SEARCHED = "Its settings were chosen by a search on the same records"
_TABLE_MODELS = ("logistic", "mlp", "random-boosting")  # the built-in ones that format 2 could train privately


def stated_epsilon(manifest: Mapping[str, Any]) -> float | None:
    """None if the bundle has no guarantee. An older one may hold an epsilon that leaves something out."""
    privacy = manifest["privacy"]
    return None if SEARCHED in privacy["text"] or _records_chose_form(manifest) else privacy["epsilon"]


def _records_chose_form(manifest: Mapping[str, Any]) -> bool:
    """Whether one record may have decided, with no noise, how the model reads the others.

    In format 1 it could decide how a table's file was read. In format 2 it could still set the channels and the size
    of images, the type and the layout of an own module's inputs, and the padding of a backbone's texts.
    """
    if manifest["format"] != 2:
        return bool(manifest["format"] == 1)
    if manifest["backbone"]:
        return manifest["text"] is not None
    if manifest["layout"] or manifest["model"] not in _TABLE_MODELS:
        return True
    return not (manifest["encoder"] and manifest["encoder"]["columns"])


def as_its_bundle_states(report: MembershipReport, artifact: Path) -> MembershipReport:
    """A stored report may repeat an epsilon that its bundle does not have."""
    file = bundle_folder(artifact) / "bundle.json"
    if not (any(point.guarantee for point in report.points) and file.is_file()):
        return report
    with blame(f"Cannot read the bundle's {file}"):
        if stated_epsilon(json.loads(file.read_bytes())) is not None:
            return report
    points = [point.model_copy(update={"epsilon": None, "guarantee": None}) for point in report.points]
    return report.model_copy(update={"points": points})
