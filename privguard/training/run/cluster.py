"""Running orders on a Dask cluster, which must be trusted with the data."""

from collections.abc import Generator, Sequence
from functools import lru_cache
from importlib.metadata import version

from privguard.errors import InputError, blame
from privguard.training.job import Advance, choose_device
from privguard.training.run.orders import Order, Outcome, Workload, pack, unpack

_CONNECT_SECONDS, _WORKER_SECONDS = 10, 600


_unpack_once = lru_cache(maxsize=1)(unpack)


def _work(packed: bytes, device: str, order: Order) -> list[Outcome]:
    return _unpack_once(packed, device).carry_out(order)


def _set_up(device: str) -> tuple[str, ...]:
    """What must be alike on all machines for their models to be references for each other."""
    return choose_device(device).type, *(f"{name} {version(name)}" for name in ("privguard", "torch", "scikit-learn"))


def _forget() -> None:
    _unpack_once.cache_clear()


class Cluster:
    """The data goes to each worker once. If a worker dies, Dask gives its orders to the others."""

    def __init__(self, address: str, workload: Workload, device: str) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError("--scheduler needs Dask. Install privguard with its extra named cluster.") from None
        with blame(f"Cannot reach a Dask scheduler at {address}"):
            self._client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        try:
            with blame(f"The workers at {address} are not ready"):
                self._client.wait_for_workers(1, timeout=_WORKER_SECONDS)
                found = set(self._client.run(_set_up, device).values())
            if len(found) > 1 or next(iter(found))[1:] != _set_up("cpu")[1:]:
                shown = "; ".join(", ".join(set_up) for set_up in sorted(found))
                raise InputError(f"The workers must match each other and this machine's versions, but have: {shown}.")
            with blame(f"Cannot send {workload.name} to the workers"):
                self._packed = self._client.scatter(pack(workload), broadcast=True, hash=False)
        except BaseException:
            self._client.close()
            raise
        self.device = next(iter(found))[0]
        self.lanes = sum(self._client.nthreads().values())

    def run(
        self, orders: Sequence[Order], threads: bool, advance: Advance
    ) -> Generator[tuple[int, list[Outcome]], None, None]:
        """Each order's index and outcomes, as they finish."""
        from distributed import as_completed

        submit = self._client.submit
        futures = {submit(_work, self._packed, self.device, order, pure=False): i for i, order in enumerate(orders)}
        try:
            for future in as_completed(futures, loop=self._client.loop):
                outcomes = future.result()
                advance(orders[futures[future]].work)
                yield futures.pop(future), outcomes
        finally:
            self._client.cancel(list(futures))

    def close(self) -> None:
        try:
            self._client.run(_forget, on_error="ignore")
        finally:
            self._client.close()
