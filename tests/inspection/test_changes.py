"""Solving two releases' sums for the records that changed."""

import numpy as np
import pytest
from scipy import sparse

from privguard.inspection.equations.changes import solve_changes
from privguard.inspection.equations.systems import Equations, OuterTerms, SparseTerms

RECORDS = 3000


def releases(terms, added, removed):
    """The first records are added, and the next are removed."""
    old = np.random.default_rng(1).random(RECORDS) < 0.5
    old[:added], old[added : added + removed] = False, True
    new = old ^ (np.arange(RECORDS) < added + removed)
    return [[Equations(terms, terms.apply(one[:, None] * 1.0)[:, 0], "exact", 1e-9, 0.5)] for one in (old, new)]


def outer(width):
    return OuterTerms([(np.random.default_rng(0).normal(size=(RECORDS, width)), np.ones((RECORDS, 1)))])


def leaves():
    return SparseTerms(sparse.csr_array(np.random.default_rng(0).random((200, RECORDS)) < 0.1, dtype=float))


@pytest.mark.parametrize("terms", [outer(80), outer(600), leaves()], ids=["narrow", "wide", "sparse"])
def test_the_planted_changes_come_first(terms):
    [solution] = solve_changes(*releases(terms, 2, 3), 2, 3)
    added, removed = np.argsort(-solution.refined)
    assert (set(added[:2]), set(removed[:3])) == ({0, 1}, {2, 3, 4})


def test_sums_that_did_not_change_name_no_one():
    old, _ = releases(outer(80), 0, 100)
    [solution] = solve_changes(old, old, 0, 100)
    assert (np.argsort(-solution.refined[1])[:100] < 100).sum() < 12
