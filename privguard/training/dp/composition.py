"""What several private releases of the same records give away together.

Each is bounded by a Gaussian mechanism, but for a small chance of any outcome. Such mechanisms compose exactly: their
mu squared adds up, and so do those chances (Dong, Roth and Su 2022).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from privguard.errors import InputError
from privguard.stats.f_dp import gaussian_epsilon, gaussian_mu_at, gaussian_tpr
from privguard.training.dp.accountant import TAIL_DELTA, gaussian_mu, plan_for_epsilon, plan_for_noise, plan_mu
from privguard.training.recipe import ENCODER_DELTA, Ceiling, PrivacyPlan

_EXCEPTED = ENCODER_DELTA / 4 + TAIL_DELTA  # in each release: its encoder's thresholds, and its plan's tail
_ROOM = 1.25  # a total delta is at least this many times what is excepted
_MARGIN = 0.999  # of mu, for rounding
_MOST_TRIES = 20


def _total_delta(delta: float, releases: int) -> float:
    return max(delta, _ROOM * releases * _EXCEPTED)


@dataclass(frozen=True)
class Composed:
    mu: float
    releases: int
    delta: float

    @classmethod
    def of(cls, mus: Sequence[float], delta: float) -> Self:
        return cls(math.hypot(*mus), len(mus), _total_delta(delta, len(mus)))

    @property
    def epsilon(self) -> float:
        return gaussian_epsilon(self.mu, self.delta - self.releases * _EXCEPTED)

    def ceiling(self, fpr: float) -> float:
        return min(gaussian_tpr(fpr, self.mu) + self.releases * _EXCEPTED, 1)


def mu_of_each(releases: int, epsilon: float | None, ceiling: Ceiling | None, delta: float) -> float:
    """The most at which so many releases together keep within each limit that is given."""
    excepted = releases * _EXCEPTED
    limits = [gaussian_mu(epsilon, _total_delta(delta, releases) - excepted)] if epsilon else []
    limits += [gaussian_mu_at(ceiling.fpr, ceiling.tpr - excepted)] if ceiling else []
    if min(limits) <= 0:
        raise InputError(f"{releases:,} releases leave no room above guessing. Raise tpr.")
    return _MARGIN * min(limits) / math.sqrt(releases)


def plan_for_mu(mu: float, rate: float, steps: int, clip: float, delta: float) -> PrivacyPlan:
    """A plan of DP-SGD that this Gaussian mechanism bounds."""
    budget = gaussian_epsilon(mu, delta)
    plan = plan_for_epsilon(budget, rate, steps, clip, delta)
    for _ in range(_MOST_TRIES):
        if (excess := plan_mu(plan) / mu) <= 1:
            return plan.model_copy(update={"budget": budget})
        plan = plan_for_noise(plan.noise_multiplier * (math.sqrt(excess) + 0.005), rate, steps, clip, delta)
    raise InputError(f"No amount of noise reaches so small a budget in {steps} steps. Give fewer releases.")
