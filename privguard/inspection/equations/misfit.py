"""Whether exact sums hold for a model's members. The solver is never told who they are, so it leaves a sketch."""

from collections.abc import Sequence

import numpy as np

from privguard.inspection.equations.systems import Equations, SparseTerms

_PROBES = 16
_FEWEST = 0.05  # equations for each member; fewer give little away, right or wrong
_TOLERANCE = (
    400  # times the noise that the sums claim. For a tree, a few times more costs the solver a part of its power
)
_UNCONVERGED = 0.01  # what an optimizer or a randomised solver may leave besides
_AS_GOOD_AS_EXACT = 1e-3  # a residual, as a share of what random coins leave
_MOST_SURPLUS = 0.4  # the logarithm of the ratio of two typical residuals
_BY_CHANCE = 6  # what may be added to that, times the root of the number of equations


def sketch(equations: Equations, members: int) -> np.ndarray | None:
    """[probe, record + 1]: random combinations of the equations, each with its sum last.

    They are scaled so that a mean squared residual of 1 is the most that the solver bears. None for sums that are
    inexact, few, or over only some of the members.
    """
    count, records = equations.terms.shape
    over_all_members = equations.share * records > members - 0.5
    if equations.fit != "exact" or count < _FEWEST * members or not over_all_members:
        return None
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (count, _PROBES))
    slack = 0 if isinstance(equations.terms, SparseTerms) else _UNCONVERGED
    tolerance = (slack + _TOLERANCE * equations.noise) * equations.terms.squared_norms().sum()
    combined = np.column_stack([equations.terms.adjoint(signs).T, signs.T @ equations.sums])
    return (combined / np.sqrt(tolerance or 1)).astype(np.float32)


def misfits(sketches: np.ndarray, member: np.ndarray) -> bool:
    """For any of the `sketches` [part, probe, record + 1]."""
    residuals = sketches @ np.append(member, -1.0)
    return bool(((residuals**2).mean(axis=1) > 1).any())


def are_off_alike(first: Equations, second: Equations) -> bool:
    """Whether two models' sums hold about equally well, where all the records are their members.

    Unlike `misfits`, it also tests noisy sums, and finds sums that are more exact than they claim to be.
    """
    fewest = max(min(len(first.sums), len(second.sums)), 1)
    surplus = np.log(_typical_residual(first) / _typical_residual(second))
    return bool(abs(surplus) < _MOST_SURPLUS + _BY_CHANCE / np.sqrt(fewest))


def _typical_residual(equations: Equations) -> float:
    count, records = equations.terms.shape
    residuals = equations.terms.apply(np.ones((records, 1)))[:, 0] - equations.sums
    by_chance = equations.terms.apply(np.random.default_rng(0).normal(size=(records, _PROBES))).std(axis=1)
    return _AS_GOOD_AS_EXACT + (float(np.median(np.abs(residuals) / by_chance)) if count else 0)


def records_off(parts: Sequence[Equations], member: np.ndarray) -> np.ndarray:
    """[exact part]: by about how many records' terms its sums miss those of the mask `member`.

    An optimizer's tolerance counts too, so only models that were trained alike can say what is much.
    """
    misses = [
        np.square(part.terms.apply(member[:, None].astype(float))[:, 0] - part.sums).sum() / size
        for part in parts
        if part.fit == "exact" and (size := part.terms.squared_norms().mean())
    ]
    return np.array(misses, float)
