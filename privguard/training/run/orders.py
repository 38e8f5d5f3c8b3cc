"""A unit of training work, and carrying it out wherever it lands."""

import pickle
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import cloudpickle
import torch

from privguard.queries import Arrays, Query, Replies
from privguard.training.job import Advance, Job, choose_device
from privguard.training.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Order:
    """Models to train side by side, or to rebuild from `weights`, and the queries to put to them."""

    recipe: Recipe
    jobs: list[Job]
    queries: list[Query]
    weights: list[Arrays] | None = None

    @property
    def work(self) -> int:
        """How many models it trains."""
        return 0 if self.weights else len(self.jobs)


@dataclass(frozen=True, eq=False)
class Outcome:
    """One model's replies, and its weights if they are worth keeping for later queries."""

    replies: Replies
    weights: Arrays | None


class Workload(Protocol):
    """A model and its records: all that a worker needs besides its orders. It travels to each one once."""

    @property
    def name(self) -> str: ...

    @property
    def device(self) -> torch.device: ...

    def on(self, device: torch.device) -> "Workload":
        """The same, for another device."""

    def carry_out(self, order: Order, advance: Advance = ...) -> list[Outcome]: ...


def pack(workload: Workload) -> bytes:
    """For another process. The user's own modules travel as code, since it may not be able to import them."""
    installed = tuple(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))
    users_modules = [
        module
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] != "privguard"
        and isinstance(file := vars(module).get("__file__") if hasattr(module, "__dict__") else None, str)
        and module.__name__ == name
        and Path(file).is_absolute()
        and file.endswith(".py")
        and "-packages" not in file
        and not any(map(Path(file).is_relative_to, installed))
    ]
    for module in users_modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(workload.on(torch.device("cpu")))
    finally:
        for module in users_modules:
            cloudpickle.unregister_pickle_by_value(module)


def unpack(packed: bytes, device: str) -> Workload:
    """In a worker."""
    torch.set_num_threads(1)
    workload: Workload = pickle.loads(packed)
    place = choose_device(device)
    if place.index is not None:  # libraries put their workspaces on the current GPU
        torch.cuda.set_device(place)
    return workload.on(place)
