"""Running orders on this machine, with one worker for each core or GPU.

A worker is a thread where the model allows, and otherwise a loky process, which spends seconds on its imports.
An executor's own queue would hand orders to a process that is still importing, and a small run would wait for it.
So the workers share one queue here, and each takes an order only when it is ready.
"""

import os
import queue
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing import resource_tracker

import torch
from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from privguard.memory import available_memory
from privguard.training.job import Advance, free_gpu_bytes
from privguard.training.run import worker
from privguard.training.run.cores import cores, one_core_each
from privguard.training.run.orders import Order, Outcome, Workload, pack
from privguard.training.run.threads import stop

_PROCESS_BYTES = 2**30  # torch, a model and its activations
_POLL_SECONDS = 0.1  # on Windows, Ctrl-C does not end a wait


class _WorkQueue:
    """The orders of one run. Workers take them in turn, and only the calling thread acts on what they report."""

    def __init__(self, orders: Sequence[Order]) -> None:
        self._waiting: queue.SimpleQueue[tuple[int, Order]] = queue.SimpleQueue()
        self._reports: queue.SimpleQueue[float | tuple[int, list[Outcome]] | BaseException] = queue.SimpleQueue()
        self._unfinished = len(orders)
        self.ended = False
        for numbered in enumerate(orders):
            self._waiting.put(numbered)

    def serve(self, carry_out: Callable[[Order, Advance], list[Outcome]]) -> None:
        """Carry out orders until none is left."""
        while not self.ended:
            try:
                index, order = self._waiting.get_nowait()
            except queue.Empty:
                return
            try:
                self._reports.put((index, carry_out(order, self._advance)))
            except BaseException as error:
                self._reports.put(error)
                return

    def _advance(self, work: float) -> None:
        if self.ended:
            raise SystemExit
        self._reports.put(work)

    def results(self, advance: Advance) -> Generator[tuple[int, list[Outcome]], None, None]:
        while self._unfinished:
            try:
                report = self._reports.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if isinstance(report, BaseException):
                raise report
            if isinstance(report, tuple):
                self._unfinished -= 1
                yield report
            else:
                advance(report)


def _serve_in_process(work_queue: _WorkQueue, process: ProcessPoolExecutor) -> None:
    def carry_out(order: Order, advance: Advance) -> list[Outcome]:
        future: Future[list[Outcome]] = process.submit(worker.carry_out, order)
        outcomes = future.result()
        advance(order.work)
        return outcomes

    if sys.platform != "win32":
        # The process inherits this thread's mask, so Ctrl-C cannot break into its imports with a traceback.
        resource_tracker.ensure_running()  # first, since starting the tracker lifts the mask
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    with suppress(Exception):  # a worker that cannot start is left out, and the others do its share
        process.submit(worker.get_ready).result()
        work_queue.serve(carry_out)


def other_devices(device: torch.device) -> list[str]:
    """Where further workers can run: the other GPUs unless one was named, or the other cores."""
    if device.type == "cuda":
        return [f"cuda:{index}" for index in range(1, torch.cuda.device_count())] if device.index is None else []
    return ["cpu"] * (cpu_count() - 1)


class Local:
    """At least one worker is a thread of this process, so work starts at once."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._others = other_devices(workload.device)
        self._processes: list[ProcessPoolExecutor] | None = None
        self.device = workload.device.type
        self.gpu_bytes = free_gpu_bytes(workload.device)

    @property
    def workers(self) -> int:
        return 1 + len(self._others) if self.device == "cuda" else min(1 + len(self._others), cores())

    @property
    def has_processes(self) -> bool:
        return bool(self._processes)

    def start_processes(self, most: int, need: int = 0) -> bool:
        """Whether there are any. Each may `need` so many bytes for its work."""
        if self._processes is None:
            self._processes = self._new_processes(min(most, self.workers - 1), need)
        return self.has_processes

    def _new_processes(self, most: int, need: int) -> list[ProcessPoolExecutor]:
        try:
            packed = pack(self._workload) if most else b""
        except Exception:  # a model that cannot be pickled still trains here, in one thread
            return []
        room = max(available_memory() - need, 0) // (2 * (_PROCESS_BYTES + 2 * len(packed)) + need)
        return [
            ProcessPoolExecutor(1, initializer=worker.start, initargs=(os.getpid(), packed, device))
            for device in self._others[: min(room, most)]
        ]

    def run(
        self, orders: Sequence[Order], threads: bool, advance: Advance
    ) -> Generator[tuple[int, list[Outcome]], None, None]:
        """Each order's index and outcomes, as they finish. An interrupt or a failure stops every worker at once."""
        work_queue = _WorkQueue(orders)
        threads = threads and self.device == "cpu"
        here = []
        with one_core_each():
            try:
                if not threads and len(orders) > 1 and self.start_processes(len(orders) - 1):
                    for process in self._processes or ():
                        threading.Thread(target=_serve_in_process, args=(work_queue, process), daemon=True).start()
                for _ in range(self.workers if threads else 1):
                    thread = threading.Thread(target=work_queue.serve, args=(self._workload.carry_out,))
                    thread.start()
                    here.append(thread)
                yield from work_queue.results(advance)
            except BaseException:
                work_queue.ended = True
                stop(here)
                self.close()  # a later run must not queue behind a worker that is busy or dead
                raise

    def close(self) -> None:
        for process in self._processes or ():
            process.shutdown(kill_workers=True)
        self._processes = None
