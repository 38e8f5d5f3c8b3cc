"""The price of adding or removing one record: Opacus's accountants for DP-SGD, and a closed form with no sampling."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
from opacus.accountants import RDPAccountant
from opacus.accountants.analysis import prv, rdp
from pydantic import ValidationError
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from privguard.errors import InputError, explain
from privguard.stats.f_dp import LeastFpr, gaussian_delta, gaussian_epsilon, gaussian_mu_at, gaussian_tpr
from privguard.training.recipe import ENCODER_DELTA, Ceiling, PrivacyPlan

Accountant = Literal["prv", "rdp"]
Profile = Callable[[float], float]
"""An upper bound on epsilon at a given delta."""

NOISE_RANGE = (0.1, 10_000.0)
TAIL_DELTA = 5e-9  # the chance of outcomes that `plan_mu` leaves out
# Opacus's default orders stop at 63, which cannot show an epsilon near 0.1.
_ORDERS = [*RDPAccountant.DEFAULT_ALPHAS, 80, 96, 128, 192, 256, 384, 512, 768, 1024]
_EPSILON_ERROR = 0.01
_FINE_ERROR = 0.002  # for an epsilon under 1 that will be composed, since the error is too
_ROUNDING_PER_STEP = 5e-16  # of delta. Against extended precision, 64-bit floats lose up to 1e-16 a step.
_MOST_GRID_POINTS = 4_000_000
_MOST_PRV_EPSILON = 100  # beyond this the grid's ends overflow
_ROUNDING = 1e-7  # of mu, so that no rounding takes an exact epsilon over its budget


def default_delta(size: int) -> float:
    """1e-5, or the power of ten below 1 / size where that is smaller."""
    return min(1e-5, 10.0 ** -math.ceil(math.log10(size)))


def _rdp_profile(noise: float, rate: float, steps: int) -> Profile:
    divergences = rdp.compute_rdp(q=rate, noise_multiplier=noise, steps=steps, orders=_ORDERS)

    def epsilon(delta: float) -> float:
        with warnings.catch_warnings(action="ignore"):  # it warns of a bound that is valid but loose
            return max(0.0, float(rdp.get_privacy_spent(orders=_ORDERS, rdp=divergences, delta=delta)[0]))

    return epsilon


def _prv_profile(noise: float, rate: float, steps: int, least_delta: float, error: float) -> Profile | None:
    """By composing the privacy loss on a grid (Gopi et al. 2021). None if no grid of bounded size can answer."""
    delta_error = least_delta / 1000
    slack = delta_error + _ROUNDING_PER_STEP * steps
    if slack > least_delta / 2:
        return None
    step = prv.PoissonSubsampledGaussianPRV(rate, noise)
    mesh = error / math.sqrt(steps * math.log(12 / delta_error) / 2)  # their Theorem 5.5
    with warnings.catch_warnings(action="ignore"):
        reach = prv.compute_safe_domain_size([step], [steps], error, delta_error)
        if 2 * reach / mesh > _MOST_GRID_POINTS:  # at low noise it can be billions
            return None
        grid = prv.Domain.create_aligned(-reach, reach, mesh)
        truncated = prv.TruncatedPrivacyRandomVariable(step, grid.t_min, grid.t_max)
        composed = prv.compose_heterogeneous([prv.discretize(truncated, grid)], [steps])
    # Opacus's own reading of this grid refuses small deltas wherever a long double has 64 bits.
    losses = composed.domain.ts[::-1]
    masses = composed.pmf[::-1][losses > -error]
    # The chance that the loss is at least each point of the grid, with the record and without it.
    present = masses.cumsum()
    absent = (masses * np.exp(-losses[: len(masses)])).cumsum()

    def epsilon(delta: float) -> float:
        """The least for which present <= exp(epsilon) * absent + delta at every point."""
        excess = present - (delta - slack)
        ratio = np.max(excess[excess > 0] / absent[excess > 0], initial=math.exp(-error))
        return max(0.0, math.log(ratio) + error)

    return epsilon


@lru_cache(maxsize=8)
def _profile(
    noise: float, rate: float, steps: int, delta: float, error: float = _EPSILON_ERROR
) -> tuple[Accountant, Profile]:
    """The tighter accountant that can answer in bounded work, and its epsilon at any delta from `delta` up."""
    by_rdp = _rdp_profile(noise, rate, steps)
    by_prv = _prv_profile(noise, rate, steps, delta, error) if by_rdp(delta) <= _MOST_PRV_EPSILON else None
    return ("prv", by_prv) if by_prv and by_prv(delta) <= by_rdp(delta) else ("rdp", by_rdp)


@lru_cache(maxsize=1024)  # plans are small, and the grids behind them are not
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


def reprice(plan: PrivacyPlan) -> PrivacyPlan:
    """The plan with the epsilon that its noise, rate, steps and delta have. One that was made here comes back equal."""
    try:
        plan = PrivacyPlan.model_validate(dict(plan))  # an edited copy has not been validated
    except ValidationError as error:
        raise InputError(f"This DP-SGD plan has no epsilon: {explain(error)}") from error
    if plan.accountant == "gaussian" or plan.encoder_mu:
        return _with_gaussian_epsilon(plan)
    priced = plan_for_noise(plan.noise_multiplier, plan.sample_rate, plan.steps, plan.clip, plan.delta)
    return priced.model_copy(update={"budget": plan.budget, "ceiling": plan.ceiling, "unit": plan.unit})


def gaussian_mu(epsilon: float, delta: float) -> float:
    """The sensitivity-to-noise ratio at which one Gaussian mechanism is exactly (epsilon, delta)-DP."""
    return float(brentq(lambda mu: gaussian_delta(epsilon, mu) - delta, 1e-9, 1e4))


def most_mu(epsilon: float | None, ceiling: Ceiling | None, delta: float) -> float:
    """The largest at which a Gaussian mechanism keeps within each limit that is given."""
    return min(gaussian_mu(epsilon, delta) if epsilon else math.inf, ceiling.mu if ceiling else math.inf)


def _mu(plan: PrivacyPlan) -> float:
    """Gaussian mechanisms compose into one, whose mu squared is the sum of theirs (Dong, Roth and Su 2022)."""
    return math.hypot(math.sqrt(plan.steps) / plan.noise_multiplier, plan.encoder_mu)


def _noise_delta(delta: float) -> float:
    """What is left for the noise, once the encoder's thresholds have had theirs."""
    return delta - min(delta, ENCODER_DELTA) / 4


def _with_gaussian_epsilon(plan: PrivacyPlan) -> PrivacyPlan:
    epsilon = gaussian_epsilon(_mu(plan), _noise_delta(plan.delta))
    return plan.model_copy(update={"epsilon": epsilon, "accountant": "gaussian"})


def gaussian_plan(
    epsilon: float | None, ceiling: Ceiling | None, steps: int, delta: float, encoder_mu: float = 0
) -> PrivacyPlan:
    """For steps that each read every record: exactly the least noise that keeps within each limit that is given."""
    mu = (1 - _ROUNDING) * most_mu(epsilon, ceiling, _noise_delta(delta))
    plan = PrivacyPlan(
        sample_rate=1,
        steps=steps,
        noise_multiplier=math.sqrt(steps / (mu**2 - encoder_mu**2)),
        clip=1,
        delta=delta,
        epsilon=0,
        accountant="gaussian",
        budget=epsilon,
        ceiling=ceiling,
        encoder_mu=encoder_mu,
    )
    return _with_gaussian_epsilon(plan)


def _share_spent(plan: PrivacyPlan, epsilon: float | None, ceiling: Ceiling | None) -> float:
    """Of the tighter limit. A ceiling is measured by its mu, which grows about as epsilon does."""
    shares = [1e-9]
    if epsilon:
        shares.append(plan.epsilon / epsilon)
    if ceiling:
        [tpr] = tpr_ceilings(plan, [ceiling.fpr])
        shares.append(min(gaussian_mu_at(ceiling.fpr, tpr) / ceiling.mu, 100))
    return max(shares)


@lru_cache(maxsize=64)
def plan_for_epsilon(
    epsilon: float | None, rate: float, steps: int, clip: float, delta: float, ceiling: Ceiling | None = None
) -> PrivacyPlan:
    """The plan that keeps within `epsilon` and `ceiling`, and within 1% of the tighter where the accountant allows."""
    if epsilon is not None and not 0 < epsilon < math.inf:
        raise InputError(f"epsilon must be a finite number above 0, not {epsilon}.")
    # Each call of the accountant takes tenths of a second. Starting from the central limit (Bu et al. 2020)
    # and stepping by secants needs about three, where bisection from nothing needs a dozen.
    mu = most_mu(epsilon, ceiling, delta)
    noise = max(1 / math.sqrt(math.log1p(mu**2 / (rate**2 * steps))), min(rate, 0.5) * math.sqrt(steps) / mu)
    least, most = NOISE_RANGE
    slope = -1.3
    spent: dict[PrivacyPlan, float] = {}
    last: PrivacyPlan | None = None
    for _ in range(12):
        plan = plan_for_noise(min(max(noise, least), most), rate, steps, clip, delta)
        noise = plan.noise_multiplier
        spent[plan] = _share_spent(plan, epsilon, ceiling)
        if 0.99 <= spent[plan] <= 1 or (last and noise == last.noise_multiplier):
            break
        if last:
            slope = min(math.log(spent[plan] / spent[last]) / math.log(noise / last.noise_multiplier), -0.3)
        last = plan
        noise *= (0.997 / spent[plan]) ** (1 / slope)
    within = [plan for plan, share in spent.items() if share <= 1]
    if not within:
        raise InputError(f"No amount of noise reaches so small a budget in {steps} steps. Raise epsilon or tpr.")
    return max(within, key=spent.__getitem__).model_copy(update={"budget": epsilon, "ceiling": ceiling})


def _guarantees(plan: PrivacyPlan) -> tuple[np.ndarray, np.ndarray]:
    """exp(epsilon) and delta, for a range of the pairs that the plan has."""
    _, epsilon = _profile(plan.noise_multiplier, plan.sample_rate, plan.steps, plan.delta)
    deltas = np.geomspace(plan.delta, 0.9, 32)
    return np.exp([min(epsilon(delta), 700) for delta in deltas]), deltas


def tpr_ceilings(plan: PrivacyPlan, fprs: Sequence[float]) -> list[float]:
    """The TPR that no attack on one record can exceed: min over delta of exp(eps(delta)) * FPR + delta."""
    if plan.accountant == "gaussian":
        return [min(1.0, gaussian_tpr(fpr, _mu(plan)) + ENCODER_DELTA) for fpr in fprs]
    factors, deltas = _guarantees(plan)
    return [float(min(1.0, (factors * fpr + deltas).min())) for fpr in fprs]


def least_fpr(plan: PrivacyPlan) -> LeastFpr:
    """The same curve, from a TPR to its FPR."""
    if plan.accountant == "gaussian":
        return lambda tpr: ndtr(ndtri(tpr) - _mu(plan))
    factors, deltas = _guarantees(plan)
    return lambda tpr: np.max((tpr[:, None] - deltas) / factors, axis=1, initial=0)


@lru_cache(maxsize=64)
def plan_mu(plan: PrivacyPlan) -> float:
    """Of the least Gaussian mechanism whose curve, raised by `TAIL_DELTA`, lies above the plan's.

    The plan's curve is the least of some lines, and a Gaussian's is concave. So it is enough to compare them where two
    lines cross, up to the point about which both curves are symmetric.
    """
    if plan.accountant == "gaussian":
        return _mu(plan)
    deltas = np.geomspace(TAIL_DELTA / 2, 0.999, 160)
    error = _FINE_ERROR if plan.epsilon < 1 else _EPSILON_ERROR
    _, epsilon = _profile(plan.noise_multiplier, plan.sample_rate, plan.steps, TAIL_DELTA / 2, error)
    epsilons = np.array([epsilon(delta) for delta in deltas])
    if epsilons[0] > _MOST_PRV_EPSILON:
        return math.sqrt(plan.steps) / plan.noise_multiplier  # as if every step read every record
    factors = np.exp(epsilons)
    steeper, flatter = (factors[:, None] > factors).nonzero()
    crossings = (deltas[flatter] - deltas[steeper]) / (factors[steeper] - factors[flatter])
    middle = ((1 - deltas) / (1 + factors)).max()
    fprs = np.append(crossings[(crossings > 0) & (crossings < middle)], middle)
    tprs = (fprs[:, None] * factors + deltas).min(axis=1) - TAIL_DELTA
    return float((ndtri(tprs[tprs > 0]) - ndtri(fprs[tprs > 0])).max())
