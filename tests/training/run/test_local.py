"""Lanes on this machine, and what an interrupt, a failure or a kill leaves of them."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import privguard
from privguard.training.run import local
from privguard.training.run.cache import Cache
from tests.training.run.workloads import Calls, meeting, orders, outcomes, wait_for, write_factory

ROOT = Path(__file__).parents[3]
ENDLESS_RUN = """
import os, pathlib, subprocess, sys, time
from privguard.training.run import local
from privguard.training.run.threads import exit_if_stuck
from tests.training.run.workloads import Calls, outcomes

folder = pathlib.Path(sys.argv[1])
parent = os.getpid()

def fit():
    if os.getpid() != parent:
        subprocess.Popen(["sleep", "600"])
        (folder / "fitting").touch()
    time.sleep(600)

local.other_devices = lambda device: ["cpu"]
try:
    outcomes(local.Local(Calls()), fit, fit)
except KeyboardInterrupt:
    exit_if_stuck(130)
"""
SLOW_MODEL = """
import time
from sklearn.naive_bayes import GaussianNB

class Slow(GaussianNB):
    fits = []

    def fit(self, X, y):
        self.fits.append(None)
        if len(self.fits) > 3:  # the first is a trial of the records' form
            time.sleep(600)
        return super().fit(X, y)

def make():
    return Slow()
"""


@pytest.fixture
def place(monkeypatch):
    monkeypatch.setattr(local, "other_devices", lambda device: ["cpu"])
    with closing(local.Local(Calls())) as place:
        yield place


def survivors(session):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


@contextmanager
def python(*arguments, cwd=ROOT):
    """In a session of its own, by which its orphans can be found."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, *arguments], cwd=cwd, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            for survivor in survivors(process.pid):
                survivor.kill()


def test_a_worker_process_gives_the_same_numbers(tmp_path, monkeypatch):
    options = {"models": 4, "epochs": 2, "attack": "lira", "defense": "none", "no_cache": True, "progress": False}
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(local, "other_devices", lambda device: [])
    alone = privguard.compare("digits", model=write_factory(tmp_path), **options)
    monkeypatch.setattr(local, "other_devices", lambda device: [device.type])
    serve = local._Shift.serve

    def serve_only_in_workers(shift, carry_out):
        if threading.current_thread().daemon:
            serve(shift, carry_out)

    monkeypatch.setattr(local._Shift, "serve", serve_only_in_workers)
    assert privguard.compare("digits", model=write_factory(tmp_path), **options) == alone


def test_a_dead_worker_fails_only_its_own_run(place, tmp_path):
    meet = meeting(tmp_path / "first", 2)
    here = os.getpid()

    def die_in_a_worker():
        if meet() != here:
            os._exit(1)

    with pytest.raises(RuntimeError, match="terminated"):
        outcomes(place, die_in_a_worker, die_in_a_worker)
    meet_again = meeting(tmp_path / "second", 2)
    assert len(set(outcomes(place, meet_again, meet_again))) == 2


def fail():
    raise ZeroDivisionError


def interrupt():
    os.kill(os.getpid(), signal.SIGINT)


@pytest.mark.parametrize(("blow", "raised"), [(fail, ZeroDivisionError), (interrupt, KeyboardInterrupt)])
@pytest.mark.parametrize("native", [False, True])
def test_a_slow_fit_is_stopped(place, blow, raised, native):
    lanes, returned = [], []
    released = threading.Event()

    def slow_fit():
        lanes.append(threading.current_thread())
        for _ in range(1 if native else 12_000):
            released.wait(120 if native else 0.01)
        returned.append(True)

    def strike():
        wait_for(lambda: lanes and finished)
        blow()

    finished = []
    with pytest.raises(raised):
        for index, _ in place.run(orders(slow_fit, int, strike), True, lambda work: None):
            finished.append(index)
    assert 1 in finished
    assert lanes[0].is_alive() or not native
    if native:
        released.set()
    lanes[0].join()
    assert not returned
    assert outcomes(place, int, float, threads=True) == [0, 0]


@pytest.mark.parametrize(
    ("blow", "moment"),
    [
        (signal.SIGKILL, "spawned"),
        (signal.SIGTERM, "importing"),
        (signal.SIGKILL, "fitting"),
        (signal.SIGINT, "spawned"),
    ],
)
def test_no_process_outlives_the_run(blow, moment, tmp_path):
    def reached():
        if moment == "fitting":
            return (tmp_path / "fitting").exists()
        library = "numpy" if moment == "spawned" else "libtorch"
        for child in psutil.Process(process.pid).children():
            with suppress(psutil.NoSuchProcess):  # libraries start short-lived programs as they load
                if "--process-name" in child.cmdline() and any(library in part.path for part in child.memory_maps()):
                    return True
        return False

    with python("-c", ENDLESS_RUN, tmp_path) as process:
        wait_for(reached)
        if blow == signal.SIGINT:
            os.killpg(process.pid, blow)  # as a terminal does
        else:
            process.send_signal(blow)
        wait_for(lambda: not survivors(process.pid))
        assert b"Traceback" not in process.communicate()[0]
        assert process.returncode == (130 if blow == signal.SIGINT else -blow)


def test_ctrl_c_ends_a_slow_fit_and_keeps_the_finished_models(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_MODEL)
    store = Cache.at(tmp_path)
    flags = ["--model", "slow.py:make", "--defense", "none", "--cache-dir", tmp_path]
    with python("-m", "privguard", "compare", *flags, cwd=tmp_path) as process:
        wait_for(lambda: len(list(store.folder.glob("*.plain.npz"))) == 2)
        os.killpg(process.pid, signal.SIGINT)
        assert b"Traceback" not in process.communicate(timeout=120)[0]
    assert process.returncode == 130
    assert len(list(store.folder.glob("*.plain.npz"))) == 2
    assert not (tmp_path / "privguard-report").exists()


def test_a_killed_run_resumes_to_the_same_numbers(tmp_path):
    options = {"models": 4, "epochs": 30, "attack": "lira", "defense": "weight-decay:strength=0.001,0.01,0.1"}
    flags = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    store = Cache.at(tmp_path)
    with python("-m", "privguard", "compare", *flags, "--cache-dir", tmp_path, cwd=tmp_path) as process:
        wait_for(lambda: len(store.files()) > 2)
        process.kill()
    assert not (tmp_path / "privguard-report/report.json").exists()
    resumed = privguard.compare(**options, cache_dir=tmp_path, progress=False)
    assert resumed == privguard.compare(**options, no_cache=True, progress=False)
