"""Running orders on a Dask cluster, which must be trusted with the data."""

import time
import warnings
from collections import Counter
from collections.abc import Collection, Generator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from privguard.errors import InputError, blame
from privguard.training.job import Advance, choose_device, free_gpu_bytes
from privguard.training.run.orders import Order, Outcome, Workload, pack, unpack

if TYPE_CHECKING:
    from distributed import Future

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 600  # the longest wait with no worker at all
_POLL_SECONDS = 0.05
_MOST_RETRIES = 3


@dataclass(frozen=True)
class _Environment:
    """What must be alike on all machines for their models to be references for each other."""

    device: str
    versions: tuple[str, ...]
    gpu_bytes: int = field(default=0, compare=False)  # that are free

    def __str__(self) -> str:
        return ", ".join((self.device, *self.versions))


def _versions() -> tuple[str, ...]:
    return tuple(f"{name} {version(name)}" for name in ("privguard", "torch", "scikit-learn"))


def _find_environment(device: str) -> _Environment:
    chosen = choose_device(device)
    return _Environment(chosen.type, _versions(), free_gpu_bytes(chosen))


def _check_environment(found: _Environment, expected: _Environment) -> None:
    if found != expected:
        raise InputError(
            f"The workers must match each other and this machine's versions ({expected}), but one has {found}."
        )


@dataclass(eq=False)
class _PackedWorkload:
    """The workload as it travels. Each worker checks itself and unpacks it once."""

    content: bytes
    device: str
    environment: _Environment

    def __reduce__(self) -> tuple[Any, ...]:
        return _PackedWorkload, (self.content, self.device, self.environment)

    @cached_property
    def workload(self) -> Workload:
        _check_environment(_find_environment(self.device), self.environment)
        return unpack(self.content, self.device)


def _carry_out(packed: _PackedWorkload, order: Order) -> list[Outcome]:
    return packed.workload.carry_out(order)


class Cluster:
    """Workers may come and go. The data is a task's result, which the scheduler can make again if all copies go."""

    def __init__(self, address: str, workload: Workload, device: str) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError("--scheduler needs Dask. Install privguard with its extra named cluster.") from None
        with blame(f"Cannot reach a Dask scheduler at {address}"):
            self._client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        try:
            with blame(f"The workers at {address} are not ready"):
                asked = self._client.submit(_find_environment, device, pure=False)  # a task wakes an adaptive cluster
                first = self._wait([asked]).result()
            environment = _Environment(first.device, _versions())
            _check_environment(first, environment)
            with blame(f"Cannot send {workload.name} to the workers"), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                self._workload = self._client.submit(_PackedWorkload, pack(workload), device, environment, pure=False)
        except BaseException:
            self._client.close()
            raise
        self.device = environment.device
        self.gpu_bytes = first.gpu_bytes

    @property
    def workers(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def _wait(self, futures: "Collection[Future]") -> "Future":
        """The first that is done."""
        last_worker_seen = time.monotonic()
        while not (done := [future for future in futures if future.done()]):
            if self._client.nthreads():
                last_worker_seen = time.monotonic()
            elif time.monotonic() - last_worker_seen > _WORKER_SECONDS:
                raise InputError(
                    f"The cluster has had no worker for {_WORKER_SECONDS} seconds. Start some and run again."
                )
            time.sleep(_POLL_SECONDS)
        return done[0]

    def run(
        self, orders: Sequence[Order], threads: bool, advance: Advance
    ) -> Generator[tuple[int, list[Outcome]], None, None]:
        """Each order's index and outcomes, as they finish."""
        from distributed import KilledWorker

        submit = self._client.submit
        pending = {submit(_carry_out, self._workload, order, pure=False): index for index, order in enumerate(orders)}
        retries: Counter[int] = Counter()
        try:
            while pending:
                future = self._wait(pending)
                index = pending[future]
                try:
                    outcomes = future.result()
                except KilledWorker:
                    # Dask blames a task for each dead worker that it was handed to, even if all died at once.
                    retries[index] += 1
                    if retries[index] > _MOST_RETRIES:
                        raise
                    future.retry()
                    continue
                del pending[future]
                advance(orders[index].work)
                yield index, outcomes
        finally:
            self._client.cancel(list(pending))

    def close(self) -> None:
        self._client.close()
