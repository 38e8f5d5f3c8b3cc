"""A boosted tree stores, for each leaf, sums of its members' gradients. Those follow from the trees before it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from privguard.frameworks.covers import cover_noise
from privguard.frameworks.ensembles import ensemble_of
from privguard.frameworks.ensembles.base import Boosting, Tree, has_covers
from privguard.frameworks.ensembles.constrained import ConstrainedBoosting, Goss
from privguard.inspection.equations.systems import Equations, LeafSums, StoredSums, leaf_equations, leaf_terms
from privguard.inspection.sums.forests import CLAMPED, MOST_TERMS, TOO_MANY
from privguard.inspection.sums.goss import TreeSum, goss_equations, top_chances, whitened_sums
from privguard.inspection.sums.monotone import clamped_leaves, near_bounds
from privguard.inspection.sums.records import FittedCandidates
from privguard.inspection.sums.stripped import rounding_error, stripped_equations
from privguard.tasks.logits import softmax

_ROUNDING = 1e-9
_SIX_DIGITS = 1e-5  # all that LightGBM writes an inner node's value with
_GUESSED = 0.1  # the noise from class weights that the file does not show
_DOUBT = 0.2  # the error of a sum that may have been clamped a little, as a share of the length of its terms
ENOUGH_EQUATIONS = 3  # exact ones for each record, past which more tell nothing


def boosting_of(model: Any, records: FittedCandidates) -> Boosting | None:
    ensemble = ensemble_of(model)
    if ensemble is None:
        return None
    boosting = ensemble.boosting(records.inputs, records.class_weights(model), records.members_by_class)
    if boosting is None or ensemble.has_exact_sums:
        return boosting
    return replace(boosting, cover_noise=cover_noise(ensemble.unit, len(ensemble.trees)))


def read_boosting(boosting: Boosting, records: FittedCandidates, more: Iterable[LeafSums] = ()) -> StoredSums:
    """`more` are other sums that it stores, unless it was stripped."""
    is_stripped = boosting.cover_noise is not None
    chances = np.asarray(boosting.subsample)
    if chances.ndim:
        chances = chances[records.one_hot.argmax(axis=1)]
    is_exact = chances.min() == 1 and not (is_stripped or boosting.has_guessed_weights or _goss(boosting))
    covers, others = [], []
    count = terms = 0
    unread = None if boosting.follows_rule else CLAMPED
    for tree_covers, balance in _leaf_sums(boosting, records, is_stripped):
        covers += tree_covers
        others += balance
        count += sum(len(part.reached) for part in tree_covers + balance)
        terms += sum(part.terms.nnz for part in tree_covers + balance)
        if is_exact and count > ENOUGH_EQUATIONS * len(records):
            break
        if terms > MOST_TERMS:
            unread = TOO_MANY
            break
    if not is_stripped:
        others += more
    if not (covers or others):
        return StoredSums([], unread)
    return StoredSums([_equations(boosting, covers, others, chances, records.share)], unread)


def _goss(boosting: Boosting) -> Goss | None:
    return boosting.goss if isinstance(boosting, ConstrainedBoosting) else None


def _equations(
    boosting: Boosting, covers: list[LeafSums], others: list[LeafSums], chances: np.ndarray, share: float
) -> Equations:
    """`chances`, for all or [record], are those of being drawn by a tree."""
    if _goss(boosting):
        return goss_equations(others, share)
    sampling = 0.0
    if chances.min() < 1:
        covers, others = ([_drawn(part, chances) for part in parts] for parts in (covers, others))
        sizes = leaf_equations(covers[:1] + others[:1])[0].squared_norms() + _ROUNDING
        sampling = share * float((sizes * (1 - chances) / chances).sum() / sizes.sum())
    if boosting.cover_noise is not None:
        return stripped_equations(covers, others, boosting.cover_noise, sampling, share)
    if sampling or boosting.has_guessed_weights:
        return Equations(*leaf_equations(covers + others), "noisy", sampling or _GUESSED, share)
    equations = Equations(*leaf_equations(covers + others), "exact", _ROUNDING, share)
    return for_share(equations, covers[0]) if covers else equations


def _drawn(part: LeafSums, chances: np.ndarray) -> LeafSums:
    """With what each record is expected to add to a sum over a sample."""
    return LeafSums((part.terms * chances).tocsr(), part.stored, part.least_size * chances.mean())


def for_share(equations: Equations, first: LeafSums) -> Equations:
    """The `first` tree's counts or hessians show what share of the candidates it trained on.

    It is less where early stopping held members out. Where it is more, some members are not among the candidates,
    and what they are expected to add is taken off.
    """
    each, totals = first.terms.sum(axis=0), first.stored[first.reached]
    stored = totals.sum() / each.sum()
    by_chance = (2 * each.std() * np.sqrt(len(each)) + each.mean() / 2) / each.sum()
    if stored > equations.share + by_chance:
        everyone = equations.terms.apply(np.ones((equations.terms.shape[1], 1)))[:, 0]
        return replace(equations, sums=equations.sums - (stored - equations.share) * everyone)
    members = totals / each.mean()
    is_weighted = not np.ptp(each) and not np.allclose(members, members.round(), rtol=1e-5, atol=0.01)
    return equations if is_weighted or stored > equations.share - by_chance else replace(equations, share=stored)


def residuals(margins: np.ndarray, records: FittedCandidates) -> tuple[np.ndarray, np.ndarray]:
    """The negative gradients and the hessians [record, output] of the log loss, or of half the squared error."""
    if records.numbers is not None:
        return records.numbers[:, None] - margins, np.ones_like(margins)
    chances = expit(margins) if margins.shape[1] == 1 else softmax(margins)
    return records.one_hot[:, -margins.shape[1] :] - chances, chances * (1 - chances)


def _leaf_sums(
    boosting: Boosting, records: FittedCandidates, is_stripped: bool
) -> Iterator[tuple[list[LeafSums], list[LeafSums]]]:
    """For each tree, its counts and hessians, and the balance of its gradients."""
    margins = np.tile(boosting.start.astype(np.float64), (len(records), 1))
    outputs = margins.shape[1]
    weights = records.one_hot @ boosting.weights[:, None]
    by_tree = list(zip(boosting.trees, boosting.reached, strict=True))
    rounding = 0.0
    if is_stripped:
        later = by_tree[outputs:] or by_tree
        rounding = rounding_error(np.concatenate([tree.values[np.unique(leaves)] for tree, leaves in later]))
    for index, (tree, leaves) in enumerate(by_tree):
        by_leaf = partial(np.bincount, leaves, minlength=len(tree))
        output = index % outputs
        if output == 0:
            by_output = weights * np.stack(residuals(margins, records))
        gradients, hessians = by_output[0, :, output], boosting.curvature * by_output[1, :, output]
        chances = weights[:, 0] if records.numbers is None else 0  # each is rounded too, and is at most 1
        least = boosting.precision * by_leaf(hessians * np.abs(margins[:, output]) + chances) / _ROUNDING**0.5
        covers = []
        if tree.counts is not None and has_covers(tree.counts):
            covers.append(LeafSums(leaf_terms(leaves, 1, len(tree)), tree.counts))
        if tree.hessians is not None and has_covers(tree.hessians):
            terms = leaf_terms(leaves, hessians, len(tree))
            covers.append(LeafSums(terms, tree.hessians, least if records.numbers is None else 0))
        if is_stripped:
            # A leaf's own rounding is undone by the rate. Earlier leaves' is in the margins, and overlaps it in part.
            error = rounding * np.sqrt(boosting.rate**-2 + index // outputs / 4)
            sizes = error * (by_leaf(hessians) + boosting.l2 + tree.extra_l2) + least * _ROUNDING**0.5
        else:
            sizes = np.hypot(by_leaf(gradients**2) ** 0.5, least)
        balance = []
        if boosting.follows_rule:
            is_clamped = _clamped(boosting, tree, by_leaf(hessians), rounding)
            if (is_stripped or not covers) and is_clamped.any():
                is_doubtful = is_clamped & _seem_free(boosting, tree, by_leaf(hessians))
                errors = is_doubtful * _DOUBT * by_leaf(gradients**2) ** 0.5
                sizes = np.hypot(sizes, errors if is_stripped else errors / _ROUNDING**0.5)
                is_clamped &= ~is_doubtful
            is_free = ~is_clamped[leaves]
            is_free &= np.ptp(leaves) > 0  # a tree of one leaf follows other rules
            terms, penalties, _ = _balance(boosting, tree, leaves, is_free * gradients, is_free * hessians, rounding)
            balance = [LeafSums(terms, penalties, sizes)]
        if goss := _goss(boosting):
            tops = np.ones(len(records))
            if index // outputs >= int(1 / boosting.rate):  # LightGBM draws every member until then
                tops = top_chances(np.abs(by_output.prod(axis=0)).sum(axis=1), goss, records.members)
            sums = _with_variances(boosting, tree, covers, balance, records.share)
            covers, balance = [], whitened_sums(sums, leaves, tops, goss, records.members)
        if np.ptp(leaves) or index == 0:  # a later tree of one leaf may store no sums
            yield covers, balance
        margins[:, output] += tree.values[leaves]


def _clamped(boosting: Boosting, tree: Tree, hessians: np.ndarray, rounding: float) -> np.ndarray:
    """A mask [node] of the leaves that a constraint may have clamped. `hessians` [node] are those to be expected."""
    if not (isinstance(boosting, ConstrainedBoosting) and boosting.monotone):
        return np.zeros(len(tree), bool)
    error = rounding + _SIX_DIGITS * (np.abs(tree.values).max() + np.abs(boosting.start).max())
    has_inner_values = boosting.cover_noise is None and has_covers(tree.covers)
    return clamped_leaves(tree, boosting.monotone, error, None if has_inner_values else hessians)


def _seem_free(boosting: Boosting, tree: Tree, hessians: np.ndarray) -> np.ndarray:
    """A mask [node]. With no exact counts beside them, leaving out all that may be clamped would halve the attack."""
    assert isinstance(boosting, ConstrainedBoosting) and boosting.monotone
    return ~near_bounds(tree, boosting.monotone, hessians) & boosting.monotone.is_basic


def _with_variances(
    boosting: Boosting, tree: Tree, covers: list[LeafSums], balance: list[LeafSums], share: float
) -> list[TreeSum]:
    """Those that rounding and stripping leave."""
    noise = share * (boosting.cover_noise or 0)
    sums = [TreeSum(part, noise * part.terms.sum(axis=1), is_count=part.stored is tree.counts) for part in covers]
    unit = _ROUNDING if boosting.cover_noise is None else 1
    return sums + [TreeSum(part, unit * np.square(part.least_size)) for part in balance]


def _balance(
    boosting: Boosting, tree: Tree, leaves: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, rounding: float
) -> LeafSums:
    steps = tree.values / boosting.rate
    penalties = (boosting.l2 + tree.extra_l2) * steps + boosting.l1 * np.sign(steps)
    balance = gradients - steps[leaves] * hessians
    if boosting.l1:  # it holds a leaf at zero over a whole range of sums
        balance *= np.abs(tree.values[leaves]) > 2 * rounding
    return LeafSums(leaf_terms(leaves, balance, len(tree)), penalties)
