"""Giving whole parts of a run to the cores, such as a recipe's training together with its attacks.

Small networks and their attacks are made of operations that take microseconds. Threads then spend their time waiting
for Python's lock, and two are hardly faster than one. Processes have no such wait.
"""

from collections.abc import Callable, Mapping
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar, cast

import torch

from privguard.training.job import CPU, Advance
from privguard.training.run.cores import on_one_core
from privguard.training.run.local import Local

Part = TypeVar("Part")
Result = TypeVar("Result")

_FEWEST_PARTS = 3  # that are worth the seconds which a process spends on its imports


class _Order(NamedTuple):
    part: Any
    work: float


@dataclass(frozen=True, eq=False)
class _Workload:
    function: Callable[[Any], Any]
    has_failed: Callable[[Any], bool]
    is_copy: bool = False
    device = CPU

    def on(self, device: torch.device) -> "_Workload":
        return replace(self, is_copy=True)

    def carry_out(self, order: _Order, advance: Advance | None = None) -> list[Any]:
        """Its one result. A copy that fails gives none, since it may only lack something that the user set up here."""
        try:
            with on_one_core():
                result = self.function(order.part)
        except Exception:
            if self.is_copy:
                return []
            raise
        return [] if self.is_copy and self.has_failed(result) else [result]


def spread(
    function: Callable[[Part], Result],
    work: Mapping[Part, float],
    need: int,
    advance: Advance,
    has_failed: Callable[[Result], bool] = lambda _: False,
) -> list[Result]:
    """The `function` of each part that `work` names. Each takes `need` bytes.

    `advance` is told the work of a part that another process has done. Here, the function reports its own.
    A part is done again here if another process `has_failed` at it, or was killed.
    """
    parts, results = list(work), dict[Part, Result]()
    with closing(Local(cast(Any, _Workload(function, has_failed)))) as local:
        if len(parts) >= _FEWEST_PARTS and local.start_processes(len(parts) - 1, need):
            orders = cast(Any, [_Order(part, work[part]) for part in parts])
            with suppress(BrokenProcessPool), closing(local.run(orders, threads=False, advance=advance)) as running:
                for index, found in running:
                    if found:
                        results[parts[index]] = cast(Result, found[0])
    return [results[part] if part in results else function(part) for part in parts]
