"""One run at a time in a folder, and the permissions of what it writes."""

import errno
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock

from privguard.errors import InputError
from privguard.files import BUNDLE_MANIFEST, LOCK, MANIFEST, claim, scratch_folder, write_files
from privguard.verdict.artifact import content_hash, mark_unfinished

HOLDER = """
import pathlib, sys
from privguard.files import claim
with claim(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""
WRITER = """
import os, pathlib, sys
from privguard.files import scratch_folder, write_files
pathlib.Path.replace = lambda *_: (print(flush=True), sys.stdin.read())
with scratch_folder() as folder:
    (folder / "records").touch()
    if (child := os.fork()) == 0:
        os.kill(os.getpid(), 15)
    os.waitpid(child, 0)
    assert (folder / "records").exists()
    write_files(pathlib.Path(sys.argv[1], "out"), {"private/records": b""})
"""


def names(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*")}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_second_run_is_refused_until_the_first_is_killed(tmp_path):
    out, link = tmp_path / "out", tmp_path / "link"
    write_files(out, {"report.json": b"first"})
    link.symlink_to(out)
    with subprocess.Popen([sys.executable, "-c", HOLDER, out], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        before = names(out)
        for folder in (out, link):
            with pytest.raises(InputError, match="Another run"):
                write_files(folder, {"report.json": b"second"})
            with pytest.raises(InputError, match="Another run"):
                mark_unfinished(folder)
        assert names(out) == before
        assert (out / "report.json").read_bytes() == b"first"
        holder.kill()
    write_files(out, {"report.json": b"third"})
    assert names(out) == {"report.json", MANIFEST}


def test_a_run_may_claim_again_and_another_thread_may_not(tmp_path):
    with claim(tmp_path), claim(None), ThreadPoolExecutor(1) as pool:
        with claim(tmp_path / "inner" / ".."):
            write_files(tmp_path, {"report.json": b""})
        with pytest.raises(InputError, match="Another run"):
            pool.submit(write_files, tmp_path, {"report.json": b""}).result()


def test_a_failed_run_leaves_only_what_was_there(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", full)
    (tmp_path / "mine").mkdir()
    for out in (tmp_path / "mine", tmp_path / "mine/new/deeper"):
        with pytest.raises(KeyboardInterrupt), claim(out):
            raise KeyboardInterrupt
        with pytest.raises(InputError, match="No space left"):
            write_files(out, {"private/risk.csv": b""})
        assert names(tmp_path) == {"mine"}


def test_a_claim_does_not_change_a_bundles_hash(tmp_path):
    write_files(tmp_path, {"bundle/bundle.json": b"{}"}, manifest=BUNDLE_MANIFEST)
    before = content_hash(tmp_path / "bundle")
    with claim(tmp_path), claim(tmp_path / "bundle"):
        assert content_hash(tmp_path / "bundle") == before


@pytest.mark.parametrize("umask", [0o002, 0o022, 0o077])
def test_each_file_is_made_under_the_permissions_that_it_keeps(umask, tmp_path, monkeypatch):
    """On Windows a file keeps the ACL of the folder that it was made in, which is owner-only for mode 0o700."""
    out = tmp_path / "out"
    moved = {}
    replace = Path.replace

    def watch(source, target):
        moved[target.relative_to(out).as_posix()] = (mode(source.parent), mode(source))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", watch)
    before = os.umask(umask)
    try:
        write_files(out, {"report.json": b"1", "bundle/bundle.json": b"2", "private/risk.csv": b"3"})
    finally:
        os.umask(before)
    plain = (0o777 & ~umask, 0o666 & ~umask)
    private = (0o700, 0o600)
    assert moved == {MANIFEST: plain, "report.json": plain, "bundle/bundle.json": plain, "private/risk.csv": private}
    assert mode(out / "private") == 0o700


@pytest.mark.parametrize("command", ["compare", "train", "audit", "updates"])
def test_a_second_run_into_one_folder_is_refused(command, run, tmp_path):
    with FileLock(tmp_path / "out" / LOCK):
        code, printed = run(command, "digits", "--out", "out")
    assert code == 2
    assert "Another run is writing to out" in printed


@pytest.mark.skipif(os.name != "posix", reason="it sends signals and forks")
def test_sigterm_leaves_no_copy_of_the_records(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], **pipes) as writer:
        writer.stdout.readline()
        assert len(list(tmp_path.rglob("records"))) == 2
        writer.terminate()
        assert writer.wait() == -signal.SIGTERM
    assert not list(tmp_path.rglob("records"))


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.default_int_handler])
def test_a_programs_handling_of_sigterm_is_kept(handler):
    before = signal.signal(signal.SIGTERM, handler)
    with scratch_folder():
        assert handler == signal.SIG_DFL or signal.getsignal(signal.SIGTERM) == handler
    assert signal.signal(signal.SIGTERM, before) == handler
