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

from privguard.inspection.equations.systems import Equations, SparseTerms

_MOST_PARTS = 8  # of one kind, such as one for each class
_FEWEST_EQUATIONS, _MOST_EQUATIONS = 128, 384  # that are kept of each release
_MOST_VALUES = 2**24  # in their terms
_NOISES = np.geomspace(1e-12, 10, 53)  # as shares of the mean sum of an equation's squared terms
_WEAKEST = 0.01  # the variance that the changes have in a direction, beside the noise's 1, for it to be kept
_SIGNS = np.array([1, -1], np.float32)  # added, removed
_LEAST_SHARE = 1e-6
_MOST_SAMPLED = 24  # changes; more are never told apart in so few equations
_CHAINS, _REPLACED = 16, 4
_SWEEPS, _SETTLING = 40, 3
_EMPTIED = 3
_HEAT = 2
_LEAST_CHANCE = 1e-12
_TIE_BREAK = 1e-3


@dataclass(frozen=True, eq=False)
class ChangeSolution:
    """Scores [added or removed, record], on the scale of log-likelihood ratios."""

    gaussian: np.ndarray  # from a whitened matched filter
    refined: np.ndarray  # under the true prior, in which few records change
    is_linear: bool  # the releases' answers give these sums away


def solve_changes(
    old: Sequence[Equations], new: Sequence[Equations], added: int, removed: int
) -> Iterator[ChangeSolution]:
    """One for each part that the releases have in common. The attacker knows how many records changed."""
    for before, after in _alike(old, new):
        terms, sums, width = _stacked(before, after)
        if not (terms.any() and added + removed):
            continue
        chances = np.maximum([added, removed], 1e-3) / len(terms)
        share = np.clip((before.share + after.share) / 2, 1e-3, 1 - 1e-3)
        terms, sums = _without_the_unchanged(terms, sums, width, share, chances.sum())
        if len(sums):
            gaussian = refined = _matched_filter(terms, sums, chances)
            if added + removed <= _MOST_SAMPLED:
                sampled = _sampled(terms, sums, np.repeat([0, 1], [added, removed]))
                refined = np.log(sampled + _LEAST_CHANCE) + _TIE_BREAK * np.arcsinh(gaussian)
            yield ChangeSolution(gaussian, refined, before.is_linear and after.is_linear)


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


def _matched_filter(terms: np.ndarray, sums: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Log-likelihood ratios [added or removed, record], with the other changes taken for Gaussian noise."""
    covariance = chances.sum() * terms.T @ terms + np.eye(len(sums))
    whitened = terms @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    sizes = np.einsum("re,re->r", whitened, whitened)
    pulls = terms @ np.linalg.solve(covariance, sums - (_SIGNS @ chances) * terms.sum(axis=0))
    others = np.maximum(1 - chances.sum() * sizes, _LEAST_SHARE)  # without the record's own part of the covariance
    return np.asarray((_SIGNS[:, None] * pulls - sizes / 2) / others)


def _sampled(terms: np.ndarray, sums: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """How likely each record is to be one of the changes [added or removed, record], by Gibbs sampling.

    Each change is a slot of one of the `kinds`, for which a record is drawn given those in the other slots. A chain is
    the hotter the more it leaves unexplained. Two wrong records often stand in for two right ones, so each sweep
    starts with a few slots emptied, and with the worst chains replaced by the best.
    """
    rng = np.random.default_rng(0)
    terms = terms.astype(np.float32)
    halves = np.einsum("re,re->r", terms, terms) / 2
    held = np.zeros((len(kinds), _CHAINS, len(sums)), np.float32)
    chances = np.zeros((2, len(terms)))
    for sweep in range(_SWEEPS):
        best = np.square(sums - held.sum(axis=0)).sum(axis=1).argsort()
        held = held[:, np.r_[best[:-_REPLACED], best[:_REPLACED]]]
        if sweep < _SWEEPS - _SETTLING:
            held[rng.random(held.shape[:2]).argsort(axis=0) < _EMPTIED] = 0
        for slot in rng.permutation(len(kinds)):
            left = (sums - held.sum(axis=0)).astype(np.float32)
            heat = np.maximum(_HEAT * np.square(left).mean(axis=1, keepdims=True), 1)
            sign = _SIGNS[kinds[slot]]
            odds = softmax((sign * (left + held[slot]) @ terms.T - halves) / heat, axis=1)
            drawn = (odds.cumsum(axis=1) < rng.random((_CHAINS, 1), np.float32)).sum(axis=1)
            held[slot] = sign * terms[drawn.clip(max=len(terms) - 1)]
            if 2 * sweep >= _SWEEPS:
                chances[kinds[slot]] += odds.mean(axis=0) / (_SWEEPS / 2)
    return chances
