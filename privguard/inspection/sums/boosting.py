"""A boosted tree stores, for each leaf, sums of its members' gradients. Those follow from the trees before it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit

from privguard.inspection.equations.systems import Equations, LeafSums, StoredSums, leaf_equations, leaf_terms
from privguard.inspection.sums.forests import CLAMPED, MOST_TERMS, TOO_MANY
from privguard.inspection.sums.records import FittedCandidates
from privguard.inspection.sums.stripped import rounding_error, stripped_equations
from privguard.tasks.logits import softmax

SINGLE = 2.0**-24  # the precision of a float32
_ROUNDING = 1e-9
_GUESSED = 0.1  # the noise from class weights that the file does not show
ENOUGH_EQUATIONS = 3  # exact ones for each record, past which more tell nothing


@dataclass(frozen=True, eq=False)
class Leaves:
    """One tree's, in any library."""

    reached: np.ndarray  # [record]
    values: np.ndarray  # [leaf], added to the margin
    counts: np.ndarray | None = None
    hessians: np.ndarray | None = None
    extra_l2: np.ndarray | float = 0


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A leaf's value is `rate` times its gradients' sum, shrunk by `l1`, over its hessians' sum plus `l2`."""

    trees: Sequence[Leaves]  # by round, and then by output
    start: np.ndarray  # the margins [record, output] before the first
    rate: float
    weights: np.ndarray  # [class]
    l1: float = 0
    l2: float = 0
    curvature: float = 1  # the library's factor on the hessian
    subsample: np.ndarray | float = 1  # the chance that a tree drew a member, for all or [record]
    more: Sequence[LeafSums] = field(default_factory=list)
    follows_rule: bool = True  # false where values are clamped or smoothed
    is_stripped: bool = False  # its leaves are rounded, and its counts or hessians are noisy or missing
    unit: float = 1  # of that noise
    has_guessed_weights: bool = False
    precision: float = 0  # of its margins and labels, where they are single floats


def read_ensemble(ensemble: Ensemble, records: FittedCandidates) -> StoredSums:
    is_exact = np.min(ensemble.subsample) == 1 and not (ensemble.is_stripped or ensemble.has_guessed_weights)
    covers, balances = [], []
    count = terms = 0
    unread = None if ensemble.follows_rule else CLAMPED
    for tree_covers, balance in _leaf_sums(ensemble, records):
        balance = balance if ensemble.follows_rule else []
        covers += tree_covers
        balances += balance
        count += sum(len(part.reached) for part in tree_covers + balance)
        terms += sum(part.terms.nnz for part in tree_covers + balance)
        if is_exact and count > ENOUGH_EQUATIONS * len(records):
            break
        if terms > MOST_TERMS:
            unread = TOO_MANY
            break
    others = [*balances, *ensemble.more]
    return StoredSums([_equations(ensemble, covers, others, records.share)] if covers or others else [], unread)


def _equations(ensemble: Ensemble, covers: list[LeafSums], others: list[LeafSums], share: float) -> Equations:
    chances = np.asarray(ensemble.subsample)
    sampling = 0.0
    if chances.min() < 1:
        covers, others = ([_drawn(part, chances) for part in parts] for parts in (covers, others))
        sizes = leaf_equations(covers[:1] + others[:1])[0].squared_norms() + _ROUNDING
        sampling = share * float((sizes * (1 - chances) / chances).sum() / sizes.sum())
    if ensemble.is_stripped:
        return stripped_equations(covers, others, ensemble.unit, len(ensemble.trees), sampling, share)
    if sampling or ensemble.has_guessed_weights:
        return Equations(*leaf_equations(covers + others), "noisy", sampling or _GUESSED, share)
    return _for_share(Equations(*leaf_equations(covers + others), "exact", _ROUNDING, share), covers[0])


def _drawn(part: LeafSums, chances: np.ndarray) -> LeafSums:
    """With what each record is expected to add to a sum over a sample."""
    return LeafSums((part.terms * chances).tocsr(), part.stored, part.least_size * chances.mean())


def _for_share(equations: Equations, first: LeafSums) -> Equations:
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


def _leaf_sums(ensemble: Ensemble, records: FittedCandidates) -> Iterator[tuple[list[LeafSums], list[LeafSums]]]:
    """For each tree, its counts and hessians, and the balance of its gradients."""
    margins = ensemble.start.astype(np.float64)
    outputs = margins.shape[1]
    weights = records.one_hot @ ensemble.weights[:, None]
    rounding = 0.0
    if ensemble.is_stripped:
        later = ensemble.trees[outputs:] or ensemble.trees
        rounding = rounding_error(np.concatenate([tree.values[np.unique(tree.reached)] for tree in later]))
    for index, tree in enumerate(ensemble.trees):
        output = index % outputs
        if output == 0:
            by_output = weights * np.stack(residuals(margins, records))
        gradients, hessians = by_output[0, :, output], ensemble.curvature * by_output[1, :, output]
        chances = weights[:, 0] if records.numbers is None else 0  # each is rounded too, and is at most 1
        least = ensemble.precision * _by_leaf(tree, hessians * np.abs(margins[:, output]) + chances) / _ROUNDING**0.5
        covers = [] if tree.counts is None else [LeafSums(leaf_terms(tree.reached, 1, len(least)), tree.counts)]
        if tree.hessians is not None:
            terms = leaf_terms(tree.reached, hessians, len(least))
            covers.append(LeafSums(terms, tree.hessians, least if records.numbers is None else 0))
        if ensemble.is_stripped:
            # A leaf's own rounding is undone by the rate. Earlier leaves' is in the margins, and overlaps it in part.
            error = rounding * np.sqrt(ensemble.rate**-2 + index // outputs / 4)
            sizes = error * (_by_leaf(tree, hessians) + ensemble.l2 + tree.extra_l2) + least * _ROUNDING**0.5
        else:
            sizes = np.hypot(_by_leaf(tree, gradients**2) ** 0.5, least)
        if np.ptp(tree.reached):
            yield covers, [_balance(ensemble, tree, gradients, hessians, rounding)._replace(least_size=sizes)]
        elif index == 0:  # a tree of one leaf follows other rules, and a later one may store no sums
            yield covers, [LeafSums(leaf_terms(tree.reached, 0, len(least)), np.zeros(len(least)))]
        margins[:, output] += tree.values[tree.reached]


def _by_leaf(tree: Leaves, values: np.ndarray) -> np.ndarray:
    return np.bincount(tree.reached, values, len(tree.values))


def _balance(
    ensemble: Ensemble, tree: Leaves, gradients: np.ndarray, hessians: np.ndarray, rounding: float
) -> LeafSums:
    steps = tree.values / ensemble.rate
    penalties = (ensemble.l2 + tree.extra_l2) * steps + ensemble.l1 * np.sign(steps)
    balance = gradients - steps[tree.reached] * hessians
    if ensemble.l1:  # it holds a leaf at zero over a whole range of sums
        balance *= np.abs(tree.values[tree.reached]) > 2 * rounding
    return LeafSums(leaf_terms(tree.reached, balance, len(steps)), penalties)
