"""A real Dask scheduler and workers, all on 127.0.0.1 and with no dashboard."""

import os
import sys
import threading
import time
from contextlib import ExitStack, closing

import psutil
import pytest
from distributed import KilledWorker, LocalCluster

import privguard
from privguard.errors import InputError
from privguard.training.run import cluster as cluster_module
from privguard.training.run import runner
from privguard.training.run.cluster import Cluster
from tests.training.run.processes import python
from tests.training.run.workloads import Calls, meeting, orders, outcomes, wait_for, write_factory

HOST = "127.0.0.1"
QUIET = {"dashboard": False, "dashboard_address": f"{HOST}:0"}


def assert_only_local(pid):
    connections = psutil.Process(pid).net_connections()
    assert {connection.laddr.ip for connection in connections if connection.status == "LISTEN"} == {HOST}


@pytest.fixture
def dask(tmp_path):
    """A scheduler with no workers. Those that it scales up to are threads of this process."""
    with LocalCluster(
        n_workers=0,
        processes=False,
        threads_per_worker=1,
        memory_limit=0,
        protocol="tcp://",
        host=HOST,
        dashboard_address=f"{HOST}:0",
        scheduler_kwargs=QUIET,
        worker_dashboard_address=None,
        local_directory=tmp_path,
    ) as dask:
        assert_only_local(os.getpid())
        yield dask


@pytest.fixture
def start_worker(dask, tmp_path_factory):
    """Starts a worker process in a folder from which no factory can be imported."""
    processes = ExitStack()

    def start(folder=None):
        flags = ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0", "--nthreads", "1", "--no-nanny"]
        command = ["dask", "worker", dask.scheduler_address, *flags, "--local-directory", "."]
        known = set(dask.scheduler.workers)
        process = processes.enter_context(python(*command, cwd=folder or tmp_path_factory.mktemp("worker")))
        wait_for(lambda: set(dask.scheduler.workers) - known)
        assert_only_local(process.pid)
        return process

    with processes:
        yield start


def connect(dask):
    return closing(Cluster(dask.scheduler_address, Calls(), "cpu"))


def test_a_cluster_gives_the_local_numbers(dask, start_worker, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    options = {"models": 4, "epochs": 2, "attack": "lira", "no_cache": True, "progress": False}
    options |= {"model": write_factory(tmp_path), "defense": "dp-sgd:noise_multiplier=2"}
    start_worker()
    here = privguard.compare(**options)
    monkeypatch.delattr(runner, "Local")
    assert privguard.compare(**options, scheduler=dask.scheduler_address) == here
    wait_for(lambda: not dask.scheduler.tasks)  # the data is gone from the cluster


def test_the_run_outlives_every_worker(dask, start_worker, tmp_path):
    first = [start_worker(), start_worker()]
    with connect(dask) as executor:
        meet = meeting(tmp_path / "both", 2)
        assert set(outcomes(executor, *[meet] * 8)) == {worker.pid for worker in first}

        replacements = []

        def replace_all():
            wait_for(lambda: any((tmp_path / "stuck").iterdir()))
            for worker in first:
                worker.kill()
            replacements.append(start_worker())

        stuck = meeting(tmp_path / "stuck", 3)
        doomed = {worker.pid for worker in first}
        replacing = threading.Thread(target=replace_all)
        replacing.start()
        pids = outcomes(executor, *[lambda: stuck() if os.getpid() in doomed else os.getpid()] * 4)
        replacing.join()
    assert pids == [replacements[0].pid] * 4


def test_an_adaptive_cluster_starts_from_no_workers(dask):
    dask.adapt(minimum=0, maximum=1, interval="100ms")
    with connect(dask) as executor:
        assert outcomes(executor, int, str) == [0, ""]
        assert_only_local(os.getpid())


def test_a_cluster_that_stays_empty_is_named(dask, monkeypatch):
    monkeypatch.setattr(cluster_module, "_WORKER_SECONDS", 0)
    with pytest.raises(InputError, match="no worker"):
        connect(dask)


@pytest.mark.parametrize("deaths", [2, 100])
def test_an_order_that_dask_gives_up_on_is_tried_again_but_not_for_ever(deaths, dask, tmp_path):
    dask.scheduler.allowed_failures = 0
    dask.scale(1)
    lost = []
    running, spared = tmp_path / "running", tmp_path / "spared"

    def fit():
        running.touch()
        while running.exists() and not spared.exists():
            time.sleep(0.01)
        return "done"

    def lose_workers():
        while len(lost) < deaths:
            wait_for(lambda: running.exists() or spared.exists())
            if spared.exists():
                return
            (address,) = dask.scheduler.workers
            lost.append(address)
            dask.sync(dask.scheduler.remove_worker, address, stimulus_id="lost")
            running.unlink()
            dask.scale(len(dask.worker_spec) + 1)
        spared.touch()

    with connect(dask) as executor:
        losing = threading.Thread(target=lose_workers)
        losing.start()
        try:
            if deaths == 2:
                assert outcomes(executor, fit) == ["done"]
            else:
                with pytest.raises(KilledWorker):
                    outcomes(executor, fit)
        finally:
            spared.touch()
            losing.join()
    assert len(lost) == min(deaths, 4)


def test_a_worker_with_other_versions_is_refused_whenever_it_joins(dask, start_worker, tmp_path):
    metadata = tmp_path / "odd" / "scikit_learn-0.1.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text("Name: scikit-learn\nVersion: 0.1\n")
    dask.scale(1)
    with connect(dask) as executor:
        assert outcomes(executor, int) == [0]
        dask.scale(0)
        wait_for(lambda: not dask.scheduler.workers)
        start_worker(tmp_path / "odd")
        with pytest.raises(InputError, match=r"one has .*scikit-learn 0\.1\."):
            list(executor.run(orders(int), False, lambda work: None))
    with pytest.raises(InputError, match=r"one has .*scikit-learn 0\.1\."):
        connect(dask)
