"""A model of no use says little, which would look like privacy."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from privguard.queries import Arrays
from privguard.tasks import Task

NOT_FINITE = "gave answers that are not finite, as after diverging"


def why_broken(task: Task, replies: Iterable[Arrays], labels: np.ndarray, tolerance: float = 0) -> str | None:
    """Why models with these replies to `Plain` are broken, if more than a `tolerance` share of them is."""
    faults = Counter(_fault(task, reply, labels) for reply in replies)
    models = faults.total()
    sound = faults.pop(None, 0)
    if NOT_FINITE not in faults and models - sound <= tolerance * models:
        return None
    fault = NOT_FINITE if NOT_FINITE in faults else next(iter(faults))
    return f"the model {fault}" if models == 1 else f"{faults[fault]} of {models} models {fault}"


def _fault(task: Task, reply: Arrays, labels: np.ndarray) -> str | None:
    if not np.isfinite(reply["scores"]).all():
        return NOT_FINITE
    return task.fault(reply["scores"], reply["decisions"], labels)
