"""Other Python processes. They are forked from one server, so that the tests wait for torch's import only once."""

import multiprocessing
import os
import runpy
import sys
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker

import psutil

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["pytest", "privguard.api.compare", "privguard.cli.app", "distributed.cli.dask_worker"])


@contextmanager
def python(module, *arguments, cwd):
    """Like `python -m`, in a session of its own by which its orphans can be found. It prints to output.txt."""
    process = FORKS.Process(target=_run_module, args=(module, list(map(str, arguments)), cwd))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        for survivor in survivors(process.pid):
            with suppress(psutil.NoSuchProcess):
                survivor.kill()
        process.join()


def _run_module(module, arguments, cwd):
    os.setsid()
    os.chdir(cwd)
    output = os.open("output.txt", os.O_WRONLY | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    resource_tracker._resource_tracker.__init__()  # a new interpreter has not started one yet
    sys.path.insert(0, str(cwd))
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__")


def survivors(session):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found
