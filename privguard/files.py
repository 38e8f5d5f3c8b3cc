"""Writing into an output folder without harming what is there.

A manifest lists the files that privguard wrote. Only those are ever replaced or removed.
"""

import os
import re
import shutil
import signal
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from privguard.errors import InputError

# Reports and bundles have a manifest each, so that one written into the folder of the other removes none of it.
MANIFEST = ".privguard-files"
BUNDLE_MANIFEST = ".privguard-bundle"
LOCK = ".privguard-lock"
PRIVATE = "private"
BUNDLE = "bundle"
EXPORT = "export"
_STAGING = ".privguard-staging"
_LITTER = {".ds_store", "thumbs.db", "desktop.ini", ".directory"}
_TERMINATING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

_claimed: ContextVar[frozenset[Path]] = ContextVar("claimed", default=frozenset())
_temporary: dict[Path, int] = {}  # with the process that made each, since a forked child inherits them


def _ours(manifest: Path) -> set[str]:
    listed = manifest.read_text("utf-8").splitlines() if manifest.is_file() else []
    # A manifest can arrive with a downloaded report, so it may name nothing outside its folder.
    return {
        name for name in listed if re.fullmatch(rf"({PRIVATE}/|{BUNDLE}/|{EXPORT}/|{EXPORT}/model/)?\w[\w.-]*", name)
    }


def check_folder(folder: Path, names: Collection[str], manifest: str = MANIFEST) -> None:
    """Refuse a folder that cannot be written, or where one of `names` is someone else's file."""
    nearest = next(place for place in (folder.absolute(), *folder.absolute().parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write to {folder}: {nearest} is not a writable folder. Choose another --out.")
    for name in sorted(set(names) - _ours(folder / manifest)):
        if (folder / name).exists():
            raise InputError(
                f"{folder / name} is in the way, and privguard has no record of writing it. Move it or choose "
                "another --out."
            )


def is_litter(file: Path) -> bool:
    """Whether it is named like the files that a desktop leaves in the folders that it shows or copies."""
    return file.is_file() and (file.name.lower() in _LITTER or file.name.startswith("._"))


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.")


@contextmanager
def claim(folder: Path | None) -> Iterator[None]:
    """Keep other runs, in any process or thread, out of `folder`. The run that holds it may claim it again.

    The lock is the operating system's, so it ends with the process. Folders made for it go again if they stay empty.
    """
    if folder is None or folder.resolve() in _claimed.get():
        yield
        return
    from filelock import FileLock, Timeout  # slow to import, and the gate has no use for it

    check_folder(folder, ())
    place = folder.resolve()
    with ExitStack() as undo:
        for new in reversed([path for path in (place, *place.parents) if not path.exists()]):
            undo.callback(_tidy, new.rmdir)
        try:
            place.mkdir(parents=True, exist_ok=True)
            undo.enter_context(FileLock(place / LOCK, timeout=0))
        except Timeout:
            raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise _unwritable(folder, error) from None
        # The file goes while it is still locked: afterwards it could be the next run's.
        undo.callback(_tidy, (place / LOCK).unlink)
        undo.callback(_claimed.reset, _claimed.set(_claimed.get() | {place}))
        yield


def _tidy(remove: Callable[[], None]) -> None:
    """What is in use stays."""
    with suppress(OSError):
        remove()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that may hold records."""
    scratch = TemporaryDirectory()
    with _removed_on_termination(Path(scratch.name)), scratch:
        yield Path(scratch.name)


@contextmanager
def _removed_on_termination(folder: Path) -> Iterator[None]:
    """By default SIGTERM ends Python with no clean-up. A handler that the program has set itself is left in place."""
    with ExitStack() as undo:
        _temporary[folder] = os.getpid()
        undo.callback(_temporary.pop, folder)
        for number in _TERMINATING:
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) == signal.SIG_DFL:
                undo.callback(signal.signal, number, signal.signal(number, _terminate))
        yield


def _terminate(number: int, _: object) -> None:
    for folder, process in list(_temporary.items()):
        if process == os.getpid():
            shutil.rmtree(folder, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process outlives its own signal


def replace_file(file: Path, content: bytes) -> None:
    """The file is never seen half written."""
    partial = file.with_name(f".{uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def make_private(folder: Path) -> Path:
    """Create a folder that only its owner can open and that git ignores."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text("*\n")
    return folder


def write_files(
    folder: Path, files: Mapping[str, bytes], *, replace_all: bool = True, manifest: str = MANIFEST
) -> None:
    """Put `files` in place in their order, once all are safely on disk. Names may start with one of the folders here.

    With `replace_all`, what is left of an earlier run is removed.
    """
    staging = folder / _STAGING
    with claim(folder), _removed_on_termination(staging):
        check_folder(folder, files, manifest)
        earlier = _ours(folder / manifest)
        try:
            _stage(staging, files)
            _list(folder / manifest, staging, earlier | set(files))
            for name in files:
                _make_parent(folder, name)
                (staging / name).replace(folder / name)
            if replace_all:
                for name in earlier - set(files):
                    (folder / name).unlink(missing_ok=True)
                _list(folder / manifest, staging, files)
        except OSError as error:
            raise _unwritable(folder, error) from None
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _is_private(name: str) -> bool:
    return name.startswith(f"{PRIVATE}/")


def _make_parent(folder: Path, name: str) -> None:
    if _is_private(name):
        make_private(folder / PRIVATE)
    else:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)


def _stage(staging: Path, files: Mapping[str, bytes]) -> None:
    """A file keeps the ACL of the folder that it was made in, so each is made in a folder like its last."""
    shutil.rmtree(staging, ignore_errors=True)  # of a run that was killed
    staging.mkdir()
    for name, content in files.items():
        _make_parent(staging, name)
        if _is_private(name):
            (staging / name).touch(0o600)
        (staging / name).write_bytes(content)


def _list(manifest: Path, staging: Path, names: Collection[str]) -> None:
    (staging / MANIFEST).write_text("".join(f"{name}\n" for name in sorted(names)), "utf-8")
    (staging / MANIFEST).replace(manifest)
