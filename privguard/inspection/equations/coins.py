"""Each candidate's evidence of membership, from all of a model's equations at once."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit, logit

from privguard.inspection.equations.gaussian import Iterative, Posterior, Solver, solver_for
from privguard.inspection.equations.systems import Equations
from privguard.training.job import CPU
from privguard.training.run.cores import taking_turns

_BUDGET = 1.5e12  # floating-point operations for one model's rounds
_LARGE = 6000  # rows of a matrix whose blocks keep several cores busy
_LEAST_NOISE = 1e-9
_LEAST_VARIANCE = 1e-6
_DAMPING = 0.5
_SETTLED = 0.01  # the mean change of the coins' probabilities at which rounds stop
_LEAST_FREED = 0.02  # of the variance in the sums. A round that would remove less leaves the scores as they are.
_MOST_SURPRISE = 15  # in nats
_RETRIES = 2
_STRONGEST_PRIOR = 5  # in log-odds, so that the equations can still overrule it


@dataclass(frozen=True, eq=False)
class Solution:
    """Scores are [record], and rise with membership."""

    gaussian: np.ndarray  # under a Gaussian prior on the coins
    refined: np.ndarray  # under their true prior, where that can be worked out
    work: float


@dataclass(frozen=True, eq=False)
class Cavity:
    """What the equations and the other coins say of each coin m: the log-likelihood `pull m - certainty m^2 / 2`."""

    pull: np.ndarray
    certainty: np.ndarray

    @classmethod
    def of(cls, posterior: Posterior, precision: np.ndarray, mean: np.ndarray) -> "Cavity":
        leverage = posterior.leverage.clip(1e-12, 1 - 1e-12)
        certainty = precision * leverage / (1 - leverage)
        return cls((precision + certainty) * (posterior.mean - mean) + certainty * mean, certainty)

    @property
    def log_ratio(self) -> np.ndarray:
        """Of member to non-member."""
        return self.pull - self.certainty / 2

    def likelihood(self, prior: np.ndarray) -> float:
        """How well coins of 0 and 1 explain it. It needs no membership, and falls once the rounds go astray.

        Each coin's part is bounded. A few that are sure and wrong would outweigh thousands that a round has found.
        """
        if_outside = (np.log(self.certainty) - self.pull**2 / self.certainty) / 2
        each = if_outside + np.logaddexp(np.log(prior) + self.log_ratio, np.log1p(-prior))
        return float(np.maximum(each, -_MOST_SURPRISE).mean())

    def next_prior(self, chance: np.ndarray, precision: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Expectation propagation (Minka 2001): toward the Gaussian prior that gives each coin its true posterior."""
        wanted = np.maximum(1 / np.maximum(chance * (1 - chance), _LEAST_VARIANCE) - self.certainty, 1)
        wanted_pull = chance * (wanted + self.certainty) - self.pull
        damped = _DAMPING * precision + (1 - _DAMPING) * wanted
        return damped, (_DAMPING * precision * mean + (1 - _DAMPING) * wanted_pull) / damped


def solve(equations: Equations, known: np.ndarray | None = None, device: torch.device = CPU) -> Solution:
    """`known` [record] are log-likelihood ratios from other evidence. The scores build on them, and leave them out."""
    if not equations.terms.squared_norms().any():  # the file owes nothing to the records
        nothing = np.zeros(equations.terms.shape[1])
        return Solution(nothing, nothing, work=0)
    if equations.fit == "proportional":
        return _coefficients(equations)
    is_large = equations.fit == "exact" and min(equations.terms.shape) > _LARGE
    with taking_turns() if is_large else nullcontext():
        return _in_rounds(equations, solver_for(equations, device), known)


def _in_rounds(equations: Equations, solver: Solver, known: np.ndarray | None) -> Solution:
    count, records = equations.terms.shape
    share = float(np.clip(equations.share, 1e-3, 1 - 1e-3))
    unit = equations.terms.squared_norms().sum() / count
    lift = np.zeros(records) if known is None else known.clip(-_STRONGEST_PRIOR, _STRONGEST_PRIOR)
    prior = expit(logit(share) + lift)
    precision = 1 / (prior * (1 - prior))
    mean = prior

    noise = equations.noise * unit
    for retry in range(_RETRIES + 1):
        posterior = solver.posterior(precision, mean, noise)
        measured = _noise(equations, posterior, unit)
        if measured < 100 * noise or retry == _RETRIES or equations.fit != "exact":
            break
        noise = measured

    first = best = Cavity.of(posterior, precision, mean)
    rounds = 1
    chance = prior
    while equations.fit == "exact" and rounds < min(solver.most_rounds, _BUDGET // solver.work):
        previous, chance = chance, expit(best.log_ratio + logit(prior))
        if np.abs(chance - previous).mean() < _SETTLED:
            break
        earlier = precision
        precision, mean = best.next_prior(chance, precision, mean)
        if np.average(1 - earlier / precision, weights=posterior.leverage) < _LEAST_FREED:
            break
        posterior = solver.posterior(precision, mean, measured)
        measured = _noise(equations, posterior, unit)
        rounds += 1
        latest = Cavity.of(posterior, precision, mean)
        if latest.likelihood(prior) < best.likelihood(prior):
            break
        best = latest
    return Solution(first.log_ratio, best.log_ratio, rounds * solver.work)


def _noise(equations: Equations, posterior: Posterior, unit: float) -> float:
    """MacKay's estimate: what the solved coins leave unexplained, for each equation that they could not have fitted."""
    count = len(equations.sums)
    residual = equations.sums - equations.terms.apply(posterior.mean[:, None])[:, 0]
    spare = max(count - posterior.leverage.sum(), 0.01 * count)
    return max(float(residual @ residual / spare), _LEAST_NOISE * unit)


def _coefficients(equations: Equations) -> Solution:
    """Each record's coefficient in the sum, by ridge regression. Only references can say what is large."""
    solver = Iterative(equations)
    norms = equations.terms.squared_norms()
    ridge = equations.noise * norms.mean()
    coefficients = solver.shift(np.ones(len(norms)), ridge, equations.sums[:, None])[:, 0]
    coefficients /= coefficients.std() or 1
    return Solution(coefficients, coefficients, solver.work)
