"""The members' class counts, solved from sums whose "balanced" class weights depend on them.

Weights that were guessed from the candidates leave each class's coins at 0 or a little off 1. Expectation propagation
finds how far off, as it finds the coins.
"""

import numpy as np
from scipy.special import expit, logit, softmax

from privguard.inspection.equations.coins import Cavity
from privguard.inspection.equations.gaussian import solver_for
from privguard.inspection.equations.systems import Equations

_BUDGET = 1.5e12  # floating-point operations
_MOST_ROUNDS = 16
_DEVIATIONS = 4
_SETTLED = 0.002


def class_shares(equations: Equations, one_hot: np.ndarray) -> np.ndarray:
    """[record]: the share of its class's candidates that are members."""
    records = len(one_hot)
    share = equations.share
    shares = np.full(records, share)
    unit = equations.terms.squared_norms().sum() / len(equations.sums)
    if equations.fit != "exact" or not (0 < share < 1 and unit):
        return shares
    classes = np.vstack([one_hot.T > 0, ~one_hot.any(axis=1)])
    classes = classes[classes.any(axis=1)]
    solver = solver_for(equations)
    precision, mean, chance = 1 / (shares * (1 - shares)), shares.copy(), shares.copy()
    best = -np.inf
    for _ in range(int(min(_MOST_ROUNDS, _BUDGET // solver.work)) if solver.most_rounds > 1 else 0):
        cavity = Cavity.of(solver.posterior(precision, mean, equations.noise * unit), precision, mean)
        counts, variances = np.array([_count(cavity.pull[rows], cavity.certainty[rows], share) for rows in classes]).T
        counts += (share * records - counts.sum()) * variances / variances.sum()
        latest = (counts / classes.sum(axis=1)).clip(1e-3, 1 - 1e-9) @ classes
        scale = share / latest
        cavity = Cavity(scale * cavity.pull, scale**2 * cavity.certainty)
        likelihood = cavity.likelihood(latest) - np.log(scale).mean()
        if likelihood < best:  # the rounds have gone astray
            break
        best, shares = likelihood, latest
        previous, chance = chance, expit(cavity.log_ratio + logit(shares))
        if np.abs(chance - previous).mean() < _SETTLED:
            break
        precision, mean = cavity.next_prior(chance, precision * scale**2, mean / scale)
        precision, mean = precision / scale**2, mean * scale
    return shares


def _count(pull: np.ndarray, certainty: np.ndarray, share: float) -> tuple[float, float]:
    """The mean and variance of how many of one class's records are members, under a binomial prior."""
    counts = np.arange(1, len(pull) + 1)
    surprise = (counts - share * len(pull)) ** 2 / (len(pull) * share * (1 - share))
    near = surprise <= max(_DEVIATIONS**2, surprise.min())

    def likelihood(count: int) -> float:
        scale = share * len(pull) / count
        inside = np.log(count) + scale * pull - scale**2 * certainty / 2
        return float(np.logaddexp(inside, np.log(max(len(pull) - count, 0.5))).sum())

    chances = softmax(np.array([likelihood(count) for count in counts[near]]) - surprise[near] / 2)
    mean = float(chances @ counts[near])
    return mean, float(chances @ (counts[near] - mean) ** 2) + 1e-9
