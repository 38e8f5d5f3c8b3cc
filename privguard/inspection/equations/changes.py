"""Who was added and who was removed, from the sums that two releases store.

Each release's sums are over coins that the attacker does not know. But nearly all coins are the same in both, so they
cancel in some combinations of the two systems. What is left is a sum over the few records that changed.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.special import softmax

from privguard.inspection.equations.coins import Cavity
from privguard.inspection.equations.gaussian import Posterior
from privguard.inspection.equations.systems import Equations, SparseTerms

_MOST_PARTS = 8  # of one kind, such as one for each class
_FEWEST_EQUATIONS, _MOST_EQUATIONS = 128, 384  # that are kept of each release
_MOST_VALUES = 2**24  # in their terms
_NOISES = np.geomspace(1e-12, 10, 53)  # as shares of the mean sum of an equation's squared terms
_WEAKEST = 0.01  # the variance that the changes have in a direction, beside the noise's 1, for it to be kept
_SIGNS = np.array([1.0, -1.0, 0.0])[:, None]  # added, removed, unchanged
_ROUNDS = 30
_SETTLED = 0.01  # of the changes, that still move from one record to another in a round


@dataclass(frozen=True, eq=False)
class ChangeSolution:
    """Log-likelihood ratios [added or removed, record]."""

    gaussian: np.ndarray  # from a whitened matched filter
    refined: np.ndarray  # under the true prior, in which few records change
    is_linear: bool  # the releases' answers give these sums away


def solve_changes(
    old: Sequence[Equations], new: Sequence[Equations], added: int, removed: int
) -> Iterator[ChangeSolution]:
    """One for each part that the releases have in common. The attacker knows how many records changed."""
    for before, after in _alike(old, new):
        terms, sums, width = _stacked(before, after)
        if not terms.any():
            continue
        chances = np.maximum([added, removed], 1e-3) / len(terms)
        share = np.clip((before.share + after.share) / 2, 1e-3, 1 - 1e-3)
        terms, sums = _without_the_unchanged(terms, sums, width, share, chances.sum())
        if len(sums):
            prior = np.append(chances, max(1 - chances.sum(), 1e-3))
            yield ChangeSolution(*_propagate(terms, sums, prior), before.is_linear and after.is_linear)


def _alike(old: Sequence[Equations], new: Sequence[Equations]) -> Iterator[tuple[Equations, Equations]]:
    """Sums that are only proportional have no coins that could cancel."""
    kinds: dict[object, tuple[list[Equations], list[Equations]]] = defaultdict(lambda: ([], []))
    for side, parts in enumerate((old, new)):
        for part in parts:
            if part.fit != "proportional" and len(part.sums):
                kinds[type(part.terms), part.fit, part.is_linear][side].append(part)
    for before, after in kinds.values():
        yield from zip(before[:_MOST_PARTS], after, strict=False)


def _stacked(old: Equations, new: Equations) -> tuple[np.ndarray, np.ndarray, int]:
    """The terms [record, equation] and the sums of both, and how many of the equations are the old release's."""
    most = int(np.clip(_MOST_VALUES // old.terms.shape[1], _FEWEST_EQUATIONS, _MOST_EQUATIONS))
    if isinstance(old.terms, SparseTerms) and isinstance(new.terms, SparseTerms):
        _, in_old, in_new = np.intersect1d(old.terms.supports(), new.terms.supports(), return_indices=True)
        first = np.argsort(in_old)[:most]  # later trees have drifted further apart
        terms = [old.terms.of_equations(in_old[first]), new.terms.of_equations(in_new[first])]
        sums = [old.sums[in_old[first]], new.sums[in_new[first]]]
    else:
        terms, sums = map(list, zip(_narrowed(old, most), _narrowed(new, most), strict=True))
    return np.hstack(terms), np.concatenate(sums), len(sums[0])


def _narrowed(equations: Equations, most: int) -> tuple[np.ndarray, np.ndarray]:
    """To the span of a few records' own terms, which is nearly the same in both releases (Nyström's method)."""
    count, records = equations.terms.shape
    if count <= most:
        return equations.terms.of_records(slice(None)), equations.sums
    landmarks = equations.terms.of_records(slice(None, None, -(-records // most)))
    basis = np.linalg.qr(landmarks.T)[0]
    return equations.terms.adjoint(basis), equations.sums @ basis


def _without_the_unchanged(
    terms: np.ndarray, sums: np.ndarray, width: int, share: float, changed: float
) -> tuple[np.ndarray, np.ndarray]:
    """Equations in the changes alone, which are 1, -1 or 0. The coins and the optimizers leave white noise of size 1.

    A record's coin is m - change / 2 in the old release, and m + change / 2 in the new.
    """
    halves = np.where(np.arange(len(sums)) < width, -0.5, 0.5)
    centred = sums - share * terms.sum(axis=0)
    gram = terms.T @ terms
    of_coins = share * (1 - share) * gram
    of_changes = changed * gram * np.outer(halves, halves)
    noise = _likeliest_noise(of_coins + of_changes, centred, _NOISES * gram.trace() / len(gram))
    strengths, directions = eigh(of_changes, of_coins + noise * np.eye(len(gram)))
    directions = directions[:, strengths > _WEAKEST][:, -width:]
    return terms @ (halves[:, None] * directions), centred @ directions


def _likeliest_noise(covariance: np.ndarray, sums: np.ndarray, noises: np.ndarray) -> float:
    variances, axes = np.linalg.eigh(covariance)
    totals = variances.clip(min=0) + noises[:, None]
    return float(noises[((sums @ axes) ** 2 / totals + np.log(totals)).sum(axis=1).argmin()])


def _propagate(terms: np.ndarray, sums: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Expectation propagation (Minka 2001). The scores after its first round, and after its last."""
    count = len(terms)
    precision = np.full(count, 1 / prior[:2].sum())
    mean = np.full(count, prior[0] - prior[1])
    chances = np.broadcast_to(prior[:, None], (3, count))
    scores = []
    for _ in range(_ROUNDS):
        cavity = Cavity.of(_posterior(terms, sums, precision, mean), precision, mean)
        ratios = _SIGNS * cavity.pull - _SIGNS**2 * cavity.certainty / 2
        scores.append(ratios[:2])
        earlier, chances = chances, softmax(ratios + np.log(prior)[:, None], axis=0)
        if np.abs(chances - earlier)[:2].sum() < _SETTLED * count * prior[:2].sum():
            break
        expected = chances[0] - chances[1]
        precision, mean = cavity.toward(expected, chances[:2].sum(axis=0) - expected**2, precision, mean)
    return scores[0], scores[-1]


def _posterior(terms: np.ndarray, sums: np.ndarray, precision: np.ndarray, mean: np.ndarray) -> Posterior:
    scaled = terms / np.sqrt(precision)[:, None]
    whitener = np.linalg.inv(np.linalg.cholesky(scaled.T @ scaled + np.eye(len(sums))))
    whitened = scaled @ whitener.T
    shift = whitened @ (whitener @ (sums - mean @ terms)) / np.sqrt(precision)
    return Posterior(mean + shift, np.einsum("re,re->r", whitened, whitened))
