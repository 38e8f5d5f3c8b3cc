"""Running orders on this machine: one lane per core, or per GPU."""

import os
import queue
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from functools import partial

import psutil
import torch
from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

from privguard.training.job import Advance
from privguard.training.run.orders import Order, Outcome, Workload, one_thread, pack, unpack

Lane = Callable[[Order, Advance], list[Outcome]]
_PROCESS_BYTES = 2**30  # torch, a model and its activations
_held: Workload  # in a worker process


class _Cancelled(BaseException):
    """Ends a lane's training after an interrupt, or after a failure in another lane."""


def _start_worker(packed: bytes, device: str) -> None:
    global _held

    def follow_parent() -> None:
        parent.wait()
        os._exit(1)

    parent = psutil.Process(os.getppid())
    threading.Thread(target=follow_parent, daemon=True).start()
    threadpool_limits(1)
    _held = unpack(packed, device)


def _work(order: Order) -> list[Outcome]:
    return _held.carry_out(order)


def _in_process(worker: ProcessPoolExecutor, order: Order, advance: Advance) -> list[Outcome]:
    future = worker.submit(_work, order)
    while not future.done():
        advance(0)  # raises if the run was cancelled
        threading.Event().wait(0.02)
    advance(order.work)
    return future.result()


def _admit(free: "queue.SimpleQueue[Lane]", lane: Lane, started: Future[None]) -> None:
    """A worker that could not start is left out, and the other lanes do its share."""
    if not started.exception():
        free.put(lane)


def other_devices(device: torch.device) -> list[str]:
    """Where further lanes can run: the other GPUs unless one was named, or the other cores."""
    if device.type == "cuda":
        return [f"cuda:{index}" for index in range(1, torch.cuda.device_count())] if device.index is None else []
    return ["cpu"] * (cpu_count() - 1)


class Local:
    """Lanes are threads where the model allows, and otherwise processes. Work starts here while those start."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._others = other_devices(workload.device)
        self._workers: list[tuple[ProcessPoolExecutor, Future[None]]] | None = None
        self.device = workload.device.type
        self.lanes = 1 + len(self._others)

    def _processes(self, most: int) -> list[tuple[ProcessPoolExecutor, Future[None]]]:
        if self._workers is None:
            self._workers = []
            try:
                packed = pack(self._workload)
            except Exception:  # a model that cannot be pickled still trains here, on one lane
                return []
            room = psutil.virtual_memory().available // (2 * (_PROCESS_BYTES + 2 * len(packed)))
            for device in self._others[: min(room, most)]:
                worker = ProcessPoolExecutor(1)
                self._workers.append((worker, worker.submit(_start_worker, packed, device)))
        return self._workers

    def run(
        self, orders: Sequence[Order], threads: bool, advance: Advance
    ) -> Generator[tuple[int, list[Outcome]], None, None]:
        """Each order's index and outcomes, as they finish."""
        free: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        threads = threads and self.device == "cpu"
        for _ in range(self.lanes if threads else 1):
            free.put(self._workload.carry_out)
        for worker, started in [] if threads or len(orders) < 2 else self._processes(len(orders) - 1):
            lane = partial(_in_process, worker)
            started.add_done_callback(partial(_admit, free, lane))
        cancelled, speaking = threading.Event(), threading.Lock()

        def report(work: float) -> None:
            if cancelled.is_set():
                raise _Cancelled
            with speaking:
                advance(work)

        def take(order: Order) -> list[Outcome]:
            lane = free.get()
            try:
                report(0)
                return lane(order, report)
            finally:
                free.put(lane)

        with one_thread(), threadpool_limits(1, "blas"), ThreadPoolExecutor(self.lanes) as pool:
            futures = {pool.submit(take, order): index for index, order in enumerate(orders)}
            try:
                for future in as_completed(futures):
                    yield futures.pop(future), future.result()
            finally:
                cancelled.set()

    def close(self) -> None:
        for worker, _ in self._workers or ():
            worker.shutdown(kill_workers=True)
