"""Tying a report to the file that it was made for, and to a run that finished."""

import hashlib
from pathlib import Path

from privguard.errors import InputError
from privguard.files import BUNDLE, LOCK, write_files
from privguard.report.schema import Artifact, Report

UNFINISHED = "UNFINISHED"


def bundle_folder(path: Path) -> Path:
    """The bundle, given itself, one of its files, or the folder that `train` wrote. Any other path is kept."""
    if (
        path.name in ("bundle.json", "weights.safetensors", "estimator.skops")
        and (path.parent / "bundle.json").exists()
    ):
        return path.parent
    return path / BUNDLE if (path / BUNDLE / "bundle.json").is_file() else path


def content_hash(path: Path) -> str:
    """SHA-256 of a file, or of a folder's file names and their hashes."""
    try:
        if path.is_dir():
            files = sorted(file for file in path.rglob("*") if file.is_file() and file.name != LOCK)
            listing = "".join(f"{content_hash(file)}  {file.relative_to(path).as_posix()}\n" for file in files)
            return hashlib.sha256(listing.encode()).hexdigest()
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def describe_artifact(path: Path) -> Artifact:
    """A link is kept as named, so that it is noticed when it moves to another model."""
    path = bundle_folder(path)
    return Artifact(path=path.name, sha256=content_hash(path)).anchored(path.parent).seen_from(Path())


def check_artifact(report: Report, released: Path | None) -> None:
    """Refuse a report made for another file: the `released` one, or else the one it names if that is still there."""
    if report.artifact is None:
        if released:
            raise InputError(f"The report names no model file, so it cannot vouch for {released}. Audit that file.")
        return
    path = bundle_folder(released) if released else report.artifact.place
    if (released or path.exists()) and content_hash(path) != report.artifact.sha256:
        raise InputError(f"The report was made for another file than {path} is now. Audit it again.")


def mark_unfinished(folder: Path) -> None:
    """Keep the gate from passing on an earlier report if this run fails. Writing the new report removes it."""
    if (folder / "report.json").exists():
        note = b"A later run into this folder did not finish, so the gate will not pass on this report.\n"
        write_files(folder, {UNFINISHED: note}, replace_all=False)
