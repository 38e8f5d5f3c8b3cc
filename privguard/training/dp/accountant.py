"""The price of DP-SGD, from Opacus's accountants, for adding or removing one record."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
from opacus.accountants import PRVAccountant, RDPAccountant
from opacus.accountants.analysis import rdp
from opacus.accountants.analysis.prv import PoissonSubsampledGaussianPRV
from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr

from privguard.errors import InputError
from privguard.training.recipe import PrivacyPlan

Accountant = Literal["prv", "rdp"]

NOISE_RANGE = (0.1, 10_000.0)
# Opacus's default orders stop at 63, which cannot show an epsilon near 0.1.
_ORDERS = [*RDPAccountant.DEFAULT_ALPHAS, 80, 96, 128, 192, 256, 384, 512, 768, 1024]
_EPSILON_ERROR = 0.01
_MOST_GRID_POINTS = 4_000_000
_MOST_PRV_EPSILON = 100  # beyond this the grid's ends overflow


def default_delta(size: int) -> float:
    """1e-5, or the power of ten below 1 / size where that is smaller."""
    return min(1e-5, 10.0 ** -math.ceil(math.log10(size)))


@lru_cache(maxsize=8)
def _profile(noise: float, rate: float, steps: int, delta: float) -> tuple[Accountant, Callable[[float], float]]:
    """The tighter accountant that can answer in bounded work, and its epsilon at any delta from `delta` up."""
    divergences = rdp.compute_rdp(q=rate, noise_multiplier=noise, steps=steps, orders=_ORDERS)

    def by_rdp(at: float) -> float:
        with warnings.catch_warnings(action="ignore"):  # it warns of a bound that is valid but loose
            return max(0.0, float(rdp.get_privacy_spent(orders=_ORDERS, rdp=divergences, delta=at)[0]))

    if by_rdp(delta) > _MOST_PRV_EPSILON or delta < 1e-11:
        return "rdp", by_rdp
    accountant, delta_error = PRVAccountant(), delta / 1000
    accountant.history = [(noise, rate, steps)]
    with warnings.catch_warnings(action="ignore"):
        # PRV's grid can reach billions of points at low noise, so its size is read before it is built.
        variable = PoissonSubsampledGaussianPRV(rate, noise)
        domain = accountant._get_domain([variable], [steps], _EPSILON_ERROR, delta_error)
        if domain.size > _MOST_GRID_POINTS:
            return "rdp", by_rdp
        composed = accountant._get_dprv(_EPSILON_ERROR, delta_error)

    def by_prv(at: float) -> float:
        return max(0.0, float(composed.compute_epsilon(at, delta_error, _EPSILON_ERROR)[2]))

    return ("prv", by_prv) if by_prv(delta) <= by_rdp(delta) else ("rdp", by_rdp)


def plan_for_noise(noise: float, rate: float, steps: int, clip: float, delta: float) -> PrivacyPlan:
    accountant, epsilon = _profile(noise, rate, steps, delta)
    return PrivacyPlan(
        sample_rate=rate,
        steps=steps,
        noise_multiplier=noise,
        clip=clip,
        delta=delta,
        epsilon=epsilon(delta),
        accountant=accountant,
    )


def gaussian_mu(epsilon: float, delta: float) -> float:
    """The sensitivity-to-noise ratio at which one Gaussian mechanism is exactly (epsilon, delta)-DP."""

    def excess(mu: float) -> float:
        return ndtr(mu / 2 - epsilon / mu) - math.exp(epsilon + log_ndtr(-mu / 2 - epsilon / mu)) - delta

    return float(brentq(excess, 1e-9, 1e4))


@lru_cache(maxsize=64)
def plan_for_epsilon(epsilon: float, rate: float, steps: int, clip: float, delta: float) -> PrivacyPlan:
    """The plan that spends at most `epsilon`, and within 1% of it where the accountant allows."""
    if not 0 < epsilon < math.inf:
        raise InputError(f"epsilon must be a finite number above 0, not {epsilon}.")
    # Each call of the accountant takes tenths of a second. Starting from the central limit (Bu et al. 2020)
    # and stepping by secants needs about three, where bisection from nothing needs a dozen.
    mu = gaussian_mu(epsilon, delta)
    noise = max(1 / math.sqrt(math.log1p(mu**2 / (rate**2 * steps))), min(rate, 0.5) * math.sqrt(steps) / mu)
    goal, (least, most), slope = 0.997 * epsilon, NOISE_RANGE, -1.3
    best: PrivacyPlan | None = None
    last: PrivacyPlan | None = None
    for _ in range(12):
        plan = plan_for_noise(min(max(noise, least), most), rate, steps, clip, delta)
        noise, spent = plan.noise_multiplier, max(plan.epsilon, 1e-9)
        if spent <= epsilon and (best is None or spent > best.epsilon):
            best = plan
        if 0.99 * epsilon <= spent <= epsilon or (last and noise == last.noise_multiplier):
            break
        if last:
            slope = min(math.log(spent / max(last.epsilon, 1e-9)) / math.log(noise / last.noise_multiplier), -0.3)
        last, noise = plan, noise * (goal / spent) ** (1 / slope)
    if best is None:
        raise InputError(f"No amount of noise reaches epsilon {epsilon:g} in {steps} steps. Raise epsilon.")
    return best.model_copy(update={"budget": epsilon})


def tpr_ceilings(plan: PrivacyPlan, fprs: Sequence[float]) -> list[float]:
    """The TPR that no attack on one record can exceed: min over delta of exp(eps(delta)) * FPR + delta."""
    _, epsilon = _profile(plan.noise_multiplier, plan.sample_rate, plan.steps, plan.delta)
    deltas = np.geomspace(plan.delta, 0.9, 32)
    factors = np.exp([min(epsilon(delta), 700) for delta in deltas])
    return [float(min(1.0, (factors * fpr + deltas).min())) for fpr in fprs]
