"""The records that `train` keeps under private/, so that auditing a bundle needs no split made by hand."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from privguard.bundle.manifest import MANIFEST
from privguard.data import Dataset, load_split, take_rows
from privguard.data.dataset import CLASSIFICATION
from privguard.data.readers.arrays import npz_bytes
from privguard.data.values import with_columns
from privguard.errors import InputError, blame
from privguard.files import PRIVATE
from privguard.verdict.artifact import content_hash

VALIDATION_SHARE = 0.1  # kept from training where a defense needs records that the model has not seen
_INDEX = "split.json"
SPLIT_FILES = [f"{PRIVATE}/{name}" for name in (_INDEX, "rows.csv")]
SPLIT_FILES += [f"{PRIVATE}/{side}.{kind}" for side in ("members", "non-members") for kind in ("parquet", "npz")]


def split_files(dataset: Dataset, roles: np.ndarray, manifest_hash: str) -> dict[str, bytes]:
    """`roles` [record] holds "member", "non-member", or another word for records that the audit must not use.

    The index comes first and holds the others' hashes, so that a write that stops anywhere is noticed.
    """
    names = np.array(dataset.classes)[dataset.labels] if dataset.task == CLASSIFICATION else dataset.labels
    labels = [] if dataset.is_language else list(dataset.label_columns) or ["privguard label"]
    if dataset.is_table and (taken := dataset.features.columns.intersection(labels)).size:
        raise InputError(f"'{taken[0]}' names both a label and a column of X. Give y or X other names for its columns.")
    suffix = "parquet" if dataset.is_table else "npz"
    records = dataset.features
    if dataset.group and dataset.group not in records:  # the model did not take it
        records = with_columns(records, {dataset.group: dataset.groups})
    files = {}
    for role in filter(set(roles).__contains__, ("member", "non-member")):
        features = take_rows(records, roles == role)
        with blame("Cannot store the rows for the audit"):
            if dataset.is_table:
                columns = names[roles == role].reshape(len(features), -1).T[: len(labels)]
                content = with_columns(features, dict(zip(labels, columns, strict=True))).to_parquet()
            else:
                content = npz_bytes(features, names[roles == role])
        files[f"{role}s.{suffix}"] = content
    files["rows.csv"] = (
        pd.DataFrame({"record": np.arange(1, len(roles) + 1), "role": roles}).to_csv(index=False).encode()
    )
    index = {
        "bundle": manifest_hash,
        "suffix": suffix,
        "label": labels if dataset.is_table else None,
        "group": dataset.group,
        "texts": {"text": dataset.text, "prompt": dataset.prompt} if dataset.is_language else {},
        "name": dataset.name,
        "caveats": dataset.caveats,
        "files": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    }
    return {f"{PRIVATE}/{name}": content for name, content in ({_INDEX: json.dumps(index).encode()} | files).items()}


@dataclass(frozen=True)
class StoredSplit:
    members: Path
    non_members: Path | None
    columns: dict[str, Any]  # as the loaders take them
    name: str
    caveats: list[str]


def has_split(bundle: Path) -> bool:
    return (bundle.resolve().parent / PRIVATE / _INDEX).is_file()


def stored_split(bundle: Path) -> StoredSplit:
    """The files beside a bundle's folder, once they are found to be its own."""
    folder = bundle.resolve().parent / PRIVATE
    if not has_split(bundle):
        raise InputError(f"There is no private/ folder beside {bundle}. Give --members and --non-members.")
    with blame(f"Cannot read {folder / _INDEX}"):
        index = json.loads((folder / _INDEX).read_bytes())
        sides = [folder / f"{side}.{index['suffix']}" for side in ("members", "non-members")]
        hashes = {bundle / MANIFEST: index["bundle"]}
        if "files" in index:
            sides = [side for side in sides if side.name in index["files"]]
            hashes |= {side: index["files"][side.name] for side in sides}
    if any(content_hash(file) != sha256 for file, sha256 in hashes.items()):
        raise InputError(
            f"The records in {folder} belong to another bundle, or were changed. Train it again, or give --members "
            "and --non-members."
        )
    columns = {"label": index["label"], "group": index["group"]} | index.get("texts", {})
    return StoredSplit(sides[0], sides[1] if sides[1:] else None, columns, index["name"], index.get("caveats", []))


def read_split(bundle: Path, task: str) -> tuple[Dataset, np.ndarray]:
    """The records beside a bundle's folder, and the mask of its members."""
    stored = stored_split(bundle)
    dataset, member = load_split(stored.members, stored.non_members, task=task, **stored.columns)
    caveats = dict.fromkeys([*stored.caveats, *dataset.caveats])
    return replace(dataset, name=stored.name, caveats=tuple(caveats)), member
