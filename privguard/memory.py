"""How much memory there is, how much a run will take, and refusing one that cannot fit."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

import psutil
from joblib import cpu_count

from privguard.errors import InputError

MEMORY_REMEDY = "Use a machine with more memory, a smaller model, or fewer records."
_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
_BASE_BYTES = 120 * 10**6
_MOST_READING_BYTES = 500 * 10**6
_BATCH_SIZE = 64
_MOST_ATTACKERS = 8
_HEADROOM = 1.5  # waiting costs only time, and an estimate may be low
_POLL_SECONDS = 0.1  # a thread that waits must still hear of an interrupt

_turns = threading.Condition()
_promised: list[int] = []  # the bytes of each thread that has its turn


def available_memory() -> int:
    """The bytes that this process can still take: what is free, within its own limits and its container's."""
    rooms = [psutil.virtual_memory().available]
    if psutil.LINUX:
        rooms += [*_rlimit_rooms(), *_cgroup_rooms()]
    return max(min(rooms), 0)


def _rlimit_rooms() -> Iterator[int]:
    process = psutil.Process()
    used = process.memory_info()
    for resource, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        limit, _ = process.rlimit(resource)
        if limit != psutil.RLIM_INFINITY:
            yield limit - taken


def _cgroup_rooms() -> Iterator[int]:
    """Docker, Kubernetes and Slurm set these limits, which psutil does not see. Cached files give way on demand."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers == "":  # version 2
            yield from _rooms_above(_CGROUPS, name, "memory.max", "anon")
        elif controllers == "memory":
            yield from _rooms_above(_CGROUPS / "memory", name, "memory.limit_in_bytes", "total_rss")


def _rooms_above(root: Path, name: str, limit_file: str, usage_field: str) -> Iterator[int]:
    group = PurePosixPath(name.lstrip("/"))
    for folder in (root / ancestor for ancestor in (group, *group.parents)):
        with suppress(OSError, ValueError, KeyError):  # a container sees only some levels, and "max" is no limit
            limit = int((folder / limit_file).read_text())
            usage = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            yield limit - int(usage[usage_field])


def check_memory(need: int, what: str, remedy: str) -> None:
    """Refuse `what` unless `need` bytes are available, beyond those in use. `remedy` is a sentence."""
    available = available_memory()
    if need > available:
        raise InputError(
            f"{what} needs about {need / 1e9:,.2f} GB of memory, and {available / 1e9:,.2f} GB is available. {remedy}"
        )


@contextmanager
def room_for(need: int) -> Iterator[None]:
    """Wait until `need` bytes are free beside what other threads were promised, or until no other is at work."""
    with _turns:
        while need and any(_promised) and _HEADROOM * (sum(_promised) + need) > available_memory():
            _turns.wait(_POLL_SECONDS)
        _promised.append(need)
    try:
        yield
    finally:
        with _turns:
            _promised.remove(need)
            _turns.notify_all()


def encoding_need(records: int, values: int) -> int:
    """The bytes that encoding takes, for `values` in each record."""
    return 5 * records * values


def peak_need(
    *,
    models: int,
    records: int,
    outputs: int,
    queries: int,
    values: int,
    parameters: int,
    output_defenses: bool,
    dp: bool,
    in_turn: bool,
) -> int:
    """The bytes that training the models and attacking them take at their peak.

    `outputs`, `queries` and encoded `values` are per record, and `parameters` is 0 for an estimator. `in_turn` says
    that every model plays the target, so that attacks run side by side. The factors are fitted to measured peaks.
    """
    if parameters:
        activation_bytes = 58 if dp else 22  # for each input value of a batch
        lane = 12 * parameters + activation_bytes * min(records // 2, _BATCH_SIZE) * values
    else:
        lane = 2 * records * values  # a copy of its half of the records
    training = min(cpu_count(), models) * lane

    answer_bytes = 12 if parameters else 16  # an estimator's answers are float64
    if output_defenses:
        answer_bytes += 20
    answers_and_scores = models * records * (answer_bytes * outputs * queries + 200)

    attackers = min(cpu_count(), models // 2, _MOST_ATTACKERS) if in_turn else 1
    attacking = attackers * records * (18 * outputs + 700)
    reading = min(12 * records * (values + outputs), _MOST_READING_BYTES) if parameters else 0  # of dense layers
    return _BASE_BYTES + training + answers_and_scores + attacking + reading
