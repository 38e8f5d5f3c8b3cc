"""Workers on this machine, and what an interrupt, a failure or a kill leaves of them."""

import os
import signal
import sys
import threading
from contextlib import closing, suppress
from functools import partial

import psutil
import pytest

import privguard
from privguard.training.run import local
from privguard.training.run.cache import Cache
from tests.training.run.processes import python, survivors
from tests.training.run.workloads import Calls, meeting, orders, outcomes, wait_for, write_factory

ENDLESS_RUN = """
import os, pathlib, subprocess, time
from privguard.training.run import local
from privguard.training.run.threads import exit_if_stuck
from tests.training.run.workloads import Calls, outcomes

parent = os.getpid()

def fit():
    if os.getpid() != parent:
        subprocess.Popen(["sleep", "600"])
        pathlib.Path("fitting").touch()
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
def executor(monkeypatch):
    monkeypatch.setattr(local, "other_devices", lambda device: ["cpu"])
    with closing(local.Local(Calls())) as executor:
        yield executor


@pytest.fixture
def forked_workers(forks, monkeypatch):
    monkeypatch.setattr(local, "ProcessPoolExecutor", partial(local.ProcessPoolExecutor, context=forks))


def test_a_worker_process_gives_the_same_numbers(forked_workers, tmp_path, monkeypatch):
    options = {"models": 4, "epochs": 2, "attack": "lira", "defense": "none", "no_cache": True, "progress": False}
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(local, "other_devices", lambda device: [])
    alone = privguard.compare("digits", model=write_factory(tmp_path), **options)
    monkeypatch.setattr(local, "other_devices", lambda device: [device.type])
    serve = local._WorkQueue.serve
    in_a_process = []

    def serve_a_process_first(work_queue, carry_out):
        def take_turn(order, advance):
            if threading.current_thread().daemon:
                in_a_process.append(order)
            wait_for(lambda: in_a_process)
            return carry_out(order, advance)

        serve(work_queue, take_turn)

    monkeypatch.setattr(local._WorkQueue, "serve", serve_a_process_first)
    assert privguard.compare("digits", model=write_factory(tmp_path), **options) == alone
    assert in_a_process


def test_a_dead_worker_fails_only_its_own_run(executor, forked_workers, tmp_path):
    meet = meeting(tmp_path / "first", 2)
    here = os.getpid()

    def die_in_a_worker():
        if meet() != here:
            os._exit(1)

    with pytest.raises(RuntimeError, match="terminated"):
        outcomes(executor, die_in_a_worker, die_in_a_worker)
    meet_again = meeting(tmp_path / "second", 2)
    assert len(set(outcomes(executor, meet_again, meet_again))) == 2


def fail():
    raise ZeroDivisionError


def interrupt():
    os.kill(os.getpid(), signal.SIGINT)


@pytest.mark.parametrize(("blow", "raised"), [(fail, ZeroDivisionError), (interrupt, KeyboardInterrupt)])
@pytest.mark.parametrize("native", [False, True])
def test_a_slow_fit_is_stopped(executor, blow, raised, native):
    threads, returned = [], []
    released = threading.Event()

    def slow_fit():
        threads.append(threading.current_thread())
        for _ in range(1 if native else 12_000):
            released.wait(120 if native else 0.01)
        returned.append(True)

    def strike():
        wait_for(lambda: threads and finished)
        blow()

    finished = []
    with pytest.raises(raised):
        for index, _ in executor.run(orders(slow_fit, int, strike), True, lambda work: None):
            finished.append(index)
    assert 1 in finished
    assert threads[0].is_alive() or not native
    if native:
        released.set()
    threads[0].join()
    assert not returned
    assert outcomes(executor, int, float, threads=True) == [0, 0]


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

    (tmp_path / "endless.py").write_text(ENDLESS_RUN)
    with python("endless", cwd=tmp_path) as process:
        wait_for(reached)
        if blow == signal.SIGINT:
            os.killpg(process.pid, blow)  # as a terminal does
        else:
            os.kill(process.pid, blow)
        wait_for(lambda: not survivors(process.pid))
    assert "Traceback" not in (tmp_path / "output.txt").read_text()
    assert process.exitcode == (130 if blow == signal.SIGINT else -blow)


def test_ctrl_c_ends_a_slow_fit_and_keeps_the_finished_models(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_MODEL)
    store = Cache.at(tmp_path)
    flags = ["--model", "slow.py:make", "--defense", "none", "--cache-dir", tmp_path]
    with python("privguard", "compare", *flags, cwd=tmp_path) as process:
        wait_for(lambda: len(list(store.folder.glob("*.plain.npz"))) == 2)
        os.killpg(process.pid, signal.SIGINT)
        process.join(120)
    assert "Traceback" not in (tmp_path / "output.txt").read_text()
    assert process.exitcode == 130
    assert len(list(store.folder.glob("*.plain.npz"))) == 2
    assert not (tmp_path / "privguard-report").exists()


def test_a_killed_run_resumes_to_the_same_numbers(tmp_path):
    options = {"models": 4, "epochs": 30, "attack": "lira", "defense": "weight-decay:strength=0.001,0.01"}
    flags = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    store = Cache.at(tmp_path)
    with python("privguard", "compare", *flags, "--cache-dir", tmp_path, cwd=tmp_path) as process:
        wait_for(lambda: any(store.folder.glob("*.plain.npz")))
        process.kill()
    assert not (tmp_path / "privguard-report/report.json").exists()
    finished = {file: file.stat().st_ino for file in store.folder.glob("*.plain.npz")}
    resumed = privguard.compare(**options, cache_dir=tmp_path, progress=False)
    assert resumed == privguard.compare(**options, cache_dir=tmp_path / "empty", progress=False)
    # This process has the same keys, and did not write those entries again.
    assert all((Cache.at(tmp_path / "empty").folder / file.name).exists() for file in finished)
    assert all(file.stat().st_ino == inode for file, inode in finished.items())
