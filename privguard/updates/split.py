"""Dividing the records between the target and the attacker, and drawing updates from a pool."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from privguard.errors import InputError

NON_MEMBERS = 10  # suspects per update that are not in it, at least
MOST_MEMBERS = 100  # suspects per update that are
_LEAST_BASE, _MOST_BASE = 50, 10_000
_LEAST_POOL = 30
_MOST_ASIDE = 3000


@dataclass(frozen=True, eq=False)
class Side:
    """One base model's training records, and the pool that its updates are drawn from. They share no unit."""

    base: np.ndarray
    pool: np.ndarray


@dataclass(frozen=True, eq=False)
class Split:
    """Record indices. The target's, the attacker's and those set aside share no twin and no person."""

    aside: np.ndarray  # probes, accuracy and the encoder's statistics
    target: Side
    shadows: list[Side]
    held: Side  # the held-out shadow, whose pool no other shadow sees
    attacker: np.ndarray  # every record of `shadows`, in random order
    smallest_pool: int  # in units

    def non_members(self, size: int) -> int:
        """Suspects of an update that are not in it: as many as are, where the pools have them to spare."""
        return max(NON_MEMBERS, min(size, MOST_MEMBERS, (self.smallest_pool - size) // 2))

    def counts(self) -> dict[str, int]:
        parts = {"set aside": self.aside, "target base": self.target.base, "target pool": self.target.pool}
        parts |= {"shadow": self.attacker, "held-out shadow pool": self.held.pool}
        return {name: len(rows) for name, rows in parts.items()}


def _plan(records: int, probes: int, base: int | None, own_base: bool) -> tuple[int, int, int, int]:
    """Records set aside, in a base model, in the target's pool and in the held-out pool."""
    aside = max(probes, min(int(0.15 * records), _MOST_ASIDE))
    base = base or max(_LEAST_BASE, min(int(0.24 * (records - aside)), _MOST_BASE))
    rest = records - aside - base * (1 if own_base else 2)
    return aside, base, int(0.35 * rest), int(0.17 * rest)


def _cut(rows: np.ndarray, units: np.ndarray, sizes: list[int], rng: np.random.Generator) -> list[np.ndarray]:
    """Random parts of whole units with at least `sizes` records while they last, and then the rest."""
    rank = rng.permutation(units.max() + 1)[units[rows]]
    rows, rank, ends = rows[np.argsort(rank, kind="stable")], np.sort(rank), [0]
    for size in sizes:
        end = min(ends[-1] + size, len(rows))
        ends.append(int(np.searchsorted(rank, rank[end - 1], side="right")) if end else 0)
    return np.split(rows, ends[1:])


def divide(
    units: np.ndarray, probes: int, base: int | None, own_base: bool, shadows: int, largest: int, seed: int
) -> Split:
    """`units` [record] are equal for twins and for a person's rows. An `own_base` is trained already."""

    def needed(pool: int) -> int:
        return bisect_left(range(2**62), pool, key=lambda n: _plan(n, probes, base, own_base)[-1])

    records, rng = len(units), np.random.default_rng([seed, 0])
    aside, size, pool, held = _plan(records, probes, base, own_base)
    if held < _LEAST_POOL:
        raise InputError(
            f"Too few records: {records:,}. Disjoint target, shadow and probe data take at least "
            f"{needed(_LEAST_POOL):,} with these settings. Add records, or lower --probes or --base-records."
        )
    sizes = [aside, 0 if own_base else size, pool, held]
    aside_rows, target_base, target_pool, held_pool, attacker = _cut(np.arange(records), units, sizes, rng)
    sides = [Side(*_cut(attacker, units, [size], rng)) for _ in range(shadows)]
    target, held_out = Side(target_base, target_pool), Side(sides[0].base, held_pool)
    smallest = min(len(np.unique(units[side.pool])) for side in (target, held_out, *sides[1:]))
    if smallest < largest + NON_MEMBERS:
        wanted = max(needed(largest + NON_MEMBERS) * records // (units.max() + 1), records + 10)
        raise InputError(
            f"An update of {largest:,} is larger than the pool allows: the smallest has {smallest:,} "
            f"distinct records (identical rows, and rows of one person, count once), and {NON_MEMBERS} must "
            f"stay out of each update. Lower --update-size, or use about {wanted:,} records."
        )
    return Split(aside_rows, target, sides[1:], held_out, attacker, smallest)


@dataclass(frozen=True, eq=False)
class Draw:
    """Each update's `rows` [update, size], its `suspects` [update, suspect], and which of those are in it."""

    rows: np.ndarray
    suspects: np.ndarray
    member: np.ndarray


def draw(
    pool: np.ndarray,
    units: np.ndarray,
    updates: int,
    size: int,
    rng: np.random.Generator,
    non_members: int = NON_MEMBERS,
) -> Draw:
    """Updates share no record until the pool is used up. A non-member shares no unit with its update."""
    per_pass = len(pool) // size
    passes = [rng.permutation(pool)[: per_pass * size] for _ in range(-(-updates // per_pass))]
    rows = np.concatenate(passes).reshape(-1, size)[:updates]
    others = np.stack([_others(pool, units, own, non_members, rng) for own in rows])
    suspects = np.hstack([rows[:, :MOST_MEMBERS], others])
    member = np.arange(suspects.shape[1]) < min(size, MOST_MEMBERS)
    return Draw(rows, suspects, np.tile(member, (updates, 1)))


def _others(pool: np.ndarray, units: np.ndarray, own: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """None is drawn twice, which would tell a joint attack that it is no member."""
    taken = set(units[own].tolist())
    for tried in (min(2 * count + len(own), len(pool)), len(pool)):
        drawn = rng.choice(pool, tried, replace=False)
        free = drawn[[unit not in taken for unit in units[drawn].tolist()]]
        if len(free) >= count:
            break
    return free[:count]
