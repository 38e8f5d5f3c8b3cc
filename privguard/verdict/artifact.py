"""Tying a report to the file that it was made for, and to a run that finished."""

import hashlib
from collections.abc import Collection, Mapping
from pathlib import Path

from privguard.errors import InputError
from privguard.files import BUNDLE, EXPORT, LOCK, is_litter, write_files
from privguard.paths import shareable
from privguard.report.schema import Artifact, MembershipReport, Report
from privguard.verdict.findings import FileCheck
from privguard.verdict.formats import remove_record

UNFINISHED = "UNFINISHED"
_BUNDLE_FILES = ("bundle.json", "weights.safetensors", "estimator.skops", "trees.safetensors")


def bundle_folder(path: Path) -> Path:
    """The bundle, given itself, one of its files, or the folder that `train` wrote. Any other path is kept."""
    if path.name in _BUNDLE_FILES and (path.parent / "bundle.json").exists():
        return path.parent
    return path / BUNDLE if (path / BUNDLE / "bundle.json").is_file() else path


def content_hash(path: Path, leave_out: Collection[Path] = ()) -> str:
    """SHA-256 of a file, or of a folder's file names and their hashes."""
    try:
        if path.is_dir():
            files = sorted(file for file in path.rglob("*") if _is_content(file) and file not in leave_out)
            return _listing_hash({file.relative_to(path).as_posix(): content_hash(file) for file in files})
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {shareable(path)}: {error.strerror}.") from None


def _listing_hash(hashes: Mapping[str, str]) -> str:
    return hashlib.sha256("".join(f"{sha256}  {name}\n" for name, sha256 in hashes.items()).encode()).hexdigest()


def export_of(files: Mapping[str, bytes]) -> Artifact:
    """Of one file, or of the files of one folder, by their paths under export/."""
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in sorted(files.items())}
    name = next(iter(files)).partition("/")[0]
    if name in hashes:
        return Artifact(path=name, sha256=hashes[name])
    return Artifact(path=name, sha256=_listing_hash({one.partition("/")[2]: hashes[one] for one in hashes}))


def _is_content(file: Path) -> bool:
    return file.is_file() and not _is_lock(file)


def _is_lock(file: Path) -> bool:
    return file.name == LOCK and file.stat().st_size == 0


def _unhashed(path: Path) -> list[Path]:
    """What an artifact's hash leaves out: a desktop's litter, and links to other folders."""
    return sorted(entry for entry in path.rglob("*") if is_litter(entry) or (entry.is_symlink() and entry.is_dir()))


def check_no_strays(bundle: Path, names: Collection[str]) -> None:
    """Refuse a bundle's folder that holds anything but `names` and litter, since that would be shipped unaudited."""
    for entry in sorted(bundle.glob("*")):
        if not (entry.name in names or is_litter(entry) or _is_lock(entry)):
            raise InputError(
                f"{entry} is no part of a bundle, and would ship with it. Move it or choose another --out."
            )


def describe_artifact(path: Path) -> Artifact:
    """A link is kept as named, so that it is noticed when it moves to another model."""
    path = bundle_folder(path)
    return Artifact(path=path.name, sha256=content_hash(path, _unhashed(path))).anchored(path.parent).seen_from(Path())


def check_artifact(report: Report, released: Path | None) -> FileCheck:
    """Refuse a report made for another file: the `released` one, or else the one it names if that is still there."""
    audited = report.artifact
    if audited is None:
        if released:
            raise InputError(f"The report names no model file, so it cannot vouch for {released}. Audit that file.")
        return FileCheck.skipped("the report names none, so this verdict vouches for no file.")
    export = report.export if isinstance(report, MembershipReport) else None
    if export and released and released.name == EXPORT and (released / export.path).exists():
        released /= export.path
    if export and released and is_export(report, released):
        return FileCheck(shareable(released), export.sha256, f"Checked {shareable(released)}: {_as_export(export)}")
    path = bundle_folder(released) if released else audited.place
    if not released and not path.exists():
        reason = (
            f"{path.name} is not where the report names it. This verdict holds only for the file with SHA-256 "
            f"{audited.sha256}. Give the file being released as --artifact."
        )
        return FileCheck.skipped(reason, audited.sha256)
    name = shareable(path)
    unhashed = _unhashed(path)
    # A stored report's hash may cover litter too.
    if content_hash(path, unhashed) != audited.sha256 and content_hash(path) != audited.sha256:
        raise InputError(f"The report was made for another file than {name} is now. Audit it again.")
    detail = f"Checked {name}: it is the audited file, with SHA-256 {audited.sha256}."
    if unhashed:
        others = ", ".join(entry.relative_to(path).as_posix() for entry in unhashed)
        detail += f" The verdict does not cover these, so leave them out when you ship it: {others}."
    beside = path.parent / EXPORT / export.path if export else None
    if not (export and beside and beside.exists()):
        return FileCheck(name, audited.sha256, detail)
    if not is_export(report, beside):
        raise InputError(f"{shareable(beside)} is not the file that was exported from this bundle. Train it again.")
    detail += f" Checked {shareable(beside)}: {_as_export(export)}"
    if released and released.resolve() == path.resolve():
        return FileCheck(name, audited.sha256, detail)
    return FileCheck(shareable(beside), export.sha256, detail)


def is_export(report: Report, path: Path) -> bool:
    """Whether it is the file that was made from the audited bundle, and so holds nothing that the bundle does not."""
    export = report.export if isinstance(report, MembershipReport) else None
    return export is not None and not _is_bundle(path) and content_hash(path, _unhashed(path)) == export.sha256


def _is_bundle(path: Path) -> bool:
    return (bundle_folder(path) / "bundle.json").is_file()


def _as_export(export: Artifact) -> str:
    return f"it is the export of the audited bundle, with SHA-256 {export.sha256}."


def mark_unfinished(folder: Path) -> None:
    """Keep the gate from passing on an earlier report if this run fails. Writing the new report removes it."""
    remove_record(folder)
    if (folder / "report.json").exists():
        note = b"A later run into this folder did not finish, so the gate will not pass on this report.\n"
        write_files(folder, {UNFINISHED: note}, replace_all=False)
