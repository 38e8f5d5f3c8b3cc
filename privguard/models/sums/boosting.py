"""A boosted tree stores, for each leaf, sums of its members' gradients. Those follow from the trees before it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit

from privguard.equations.systems import Equations, LeafSums, Reading, leaf_equations, leaf_terms
from privguard.models.sums.forests import MOST_TERMS, TOO_MANY
from privguard.models.sums.records import Records
from privguard.tasks.logits import softmax

_ROUNDING = 1e-9
_STRIPPED = 0.05
_ENOUGH = 3  # exact equations for each record, past which more tell nothing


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
    weights: np.ndarray  # [record, 1]
    l1: float = 0
    l2: float = 0
    curvature: float = 1  # the library's factor on the hessian
    subsample: float = 1  # the share of the members that each tree drew
    more: Sequence[LeafSums] = field(default_factory=list)
    follows_rule: bool = True  # false where values are clamped or smoothed

    @property
    def is_stripped(self) -> bool:
        return self.trees[0].counts is None and self.trees[0].hessians is None


def read_ensemble(ensemble: Ensemble, records: Records) -> Reading:
    is_exact = ensemble.subsample == 1 and not ensemble.is_stripped
    parts = list(ensemble.more)
    count = terms = 0
    unread = (
        None
        if ensemble.follows_rule or ensemble.is_stripped
        else "constraints or smoothing keep its leaves' values from being read"
    )
    for part in _leaf_sums(ensemble, records):
        parts.append(part)
        count += len(part.reached)
        terms += part.terms.nnz
        if is_exact and count > _ENOUGH * len(records):
            break
        if terms > MOST_TERMS:
            unread = TOO_MANY
            break
    return Reading([_equations(ensemble, parts, records.share)], unread)


def _equations(ensemble: Ensemble, parts: list[LeafSums], share: float) -> Equations:
    if ensemble.is_stripped:
        return Equations(*leaf_equations(parts), "noisy", _STRIPPED, share)
    if ensemble.subsample < 1:
        noise = share * (1 - ensemble.subsample) / ensemble.subsample
        drawn = [part._replace(stored=part.stored / ensemble.subsample) for part in parts]
        return Equations(*leaf_equations(drawn), "noisy", noise, share)
    totals = parts[len(ensemble.more)]
    equations = Equations(*leaf_equations(parts), "exact", _ROUNDING, share)
    return _for_share(equations, totals.stored[totals.reached].sum() / totals.terms.sum())


def _for_share(equations: Equations, stored: float) -> Equations:
    """`stored` is the share of the candidates that the file's first sums come to.

    It is less where early stopping held members out. Where it is more, some members are not among the candidates,
    and what they are expected to add is taken off.
    """
    if stored < 1.02 * equations.share:
        return replace(equations, share=stored)
    everyone = equations.terms.apply(np.ones((equations.terms.shape[1], 1)))[:, 0]
    return replace(equations, sums=equations.sums - (stored - equations.share) * everyone)


def residuals(margins: np.ndarray, records: Records) -> tuple[np.ndarray, np.ndarray]:
    """The negative gradients and the hessians [record, output] of the log loss, or of half the squared error."""
    if records.numbers is not None:
        return records.numbers[:, None] - margins, np.ones_like(margins)
    chances = expit(margins) if margins.shape[1] == 1 else softmax(margins)
    return records.one_hot[:, -margins.shape[1] :] - chances, chances * (1 - chances)


def _leaf_sums(ensemble: Ensemble, records: Records) -> Iterator[LeafSums]:
    margins = ensemble.start.astype(np.float64)
    outputs = margins.shape[1]
    for index, tree in enumerate(ensemble.trees):
        output = index % outputs
        if output == 0:
            gradients, hessians = (ensemble.weights * part for part in residuals(margins, records))
        yield from _tree_sums(ensemble, tree, gradients[:, output], ensemble.curvature * hessians[:, output])
        margins[:, output] += tree.values[tree.reached]


def _tree_sums(ensemble: Ensemble, tree: Leaves, gradients: np.ndarray, hessians: np.ndarray) -> Iterator[LeafSums]:
    count = len(tree.values)
    if not np.ptp(tree.reached) and tree is not ensemble.trees[0]:  # libraries store no sums for a stump
        return
    if tree.counts is not None:
        yield LeafSums(leaf_terms(tree.reached, 1, count), tree.counts)
    if tree.hessians is not None:
        yield LeafSums(leaf_terms(tree.reached, hessians, count), tree.hessians)
    if not (ensemble.follows_rule or ensemble.is_stripped):
        return
    steps = tree.values / ensemble.rate
    penalties = (ensemble.l2 + tree.extra_l2) * steps + ensemble.l1 * np.sign(steps)
    balance = gradients - steps[tree.reached] * hessians
    if ensemble.l1:  # it holds a leaf at zero over a whole range of sums
        balance *= steps[tree.reached] != 0
    sizes = np.sqrt(np.bincount(tree.reached, gradients**2, count))
    yield LeafSums(leaf_terms(tree.reached, balance, count), penalties, least_size=sizes)
