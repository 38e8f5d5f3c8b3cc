"""Whether exact sums hold for a model's members. The solver is never told who they are, so it leaves a sketch."""

import numpy as np

from privguard.inspection.equations.systems import Equations, SparseTerms

_PROBES = 16
_FEWEST = 0.05  # equations for each member; fewer give little away, right or wrong
_TOLERANCE = (
    400  # times the noise that the sums claim. For a tree, a few times more costs the solver a part of its power
)
_UNCONVERGED = 0.01  # what an optimizer or a randomised solver may leave besides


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
