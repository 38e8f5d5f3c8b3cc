"""The coins' posterior under a Gaussian prior, in three ways that suit different sizes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from joblib import cpu_count
from scipy.optimize import brentq

from privguard.inspection.equations.cholesky import WIDTH, Cholesky
from privguard.inspection.equations.systems import Equations, chunks
from privguard.memory import MEMORY_REMEDY, check_memory
from privguard.training.job import CPU, free_gpu_bytes
from privguard.training.run.cores import in_threads

_MOST_FACTORED = 20_000  # rows of a symmetric matrix, which then takes 1.6 GB
_MOST_NOISY = 2_000
_MOST_EXACT_WORK = 2.5e11  # for leverages
_PROBES = 256  # random vectors that estimate them otherwise
_PROBE_GROUPS = 4
_STEPS = {"exact": 200, "noisy": 25, "proportional": 25}
_TOLERANCE = 1e-5
_MOST_ROUNDING = 0.05  # as a share of the noise, for products to be taken in single floats


@dataclass(frozen=True, eq=False)
class Posterior:
    """Both are [record]."""

    mean: np.ndarray
    leverage: np.ndarray  # the share of its prior variance that the equations remove


class Solver(ABC):
    """`precision` and `mean` [record] are the prior's, and `noise` is the variance of each sum."""

    most_rounds: int  # that its leverages are good enough for

    def __init__(self, equations: Equations, device: torch.device = CPU) -> None:
        self._equations = equations
        self._device = device
        self._terms = equations.terms

    @property
    @abstractmethod
    def work(self) -> float:
        """About how many floating-point operations one posterior takes."""

    @abstractmethod
    def posterior(self, precision: np.ndarray, mean: np.ndarray, noise: float) -> Posterior: ...

    def _residual(self, coins: np.ndarray) -> np.ndarray:
        """[equation, 1]"""
        return self._equations.sums[:, None] - self._terms.apply(coins[:, None])


class InRecordSpace(Solver):
    most_rounds = 6

    def __init__(self, equations: Equations, device: torch.device = CPU) -> None:
        super().__init__(equations, device)
        self._gram = equations.terms.record_gram()

    @property
    def work(self) -> float:
        return 2 * self._gram.size**3 / 3

    def posterior(self, precision: np.ndarray, mean: np.ndarray, noise: float) -> Posterior:
        factor = Cholesky(self._gram.divided(noise), precision, self._device)
        pull = self._terms.adjoint(self._residual(mean)) / noise
        return Posterior(mean + factor.solve(pull)[:, 0], 1 - factor.inverse_diagonal() * precision)


class InEquationSpace(Solver):
    def __init__(self, equations: Equations, device: torch.device = CPU) -> None:
        super().__init__(equations, device)
        count, records = equations.terms.shape
        self._norms = equations.terms.squared_norms()
        self._is_exact = records * count**2 <= _MOST_EXACT_WORK
        self.most_rounds = 6 if self._is_exact else 2

    @property
    def work(self) -> float:
        count, records = self._terms.shape
        return self._terms.gram_work() + count**3 / 3 + count**2 * (records if self._is_exact else 2 * _PROBES)

    def posterior(self, precision: np.ndarray, mean: np.ndarray, noise: float) -> Posterior:
        trace = (self._norms / precision).sum()
        dtype = np.float32 if trace * np.finfo(np.float32).eps < _MOST_ROUNDING * noise else np.float64
        factor = Cholesky(self._terms.equation_gram(1 / precision, dtype), noise, self._device)
        shift = self._terms.adjoint(factor.solve(self._residual(mean)))[:, 0] / precision
        leverage = self._leverage(factor, precision) if self._is_exact else self._sketch(factor, precision)
        return Posterior(mean + shift, leverage)

    def _leverage(self, factor: Cholesky, precision: np.ndarray) -> np.ndarray:
        def forms(rows: slice) -> np.ndarray:
            return factor.quadratic_forms(self._terms.of_records(rows).T)

        return np.concatenate(in_threads(forms, list(chunks(*self._terms.shape[::-1])))) / precision

    def _sketch(self, factor: Cholesky, precision: np.ndarray) -> np.ndarray:
        """The equations split random coins into a part that they fix and a part that they leave free."""
        deviation = precision[:, None] ** -0.5
        rng, shape = np.random.default_rng(0), (len(precision), _PROBES // _PROBE_GROUPS)
        groups = [rng.choice(np.array([-1, 1], np.int8), shape) for _ in range(_PROBE_GROUPS)]

        def squares(signs: np.ndarray) -> np.ndarray:
            part = self._terms.adjoint(factor.solve(self._terms.apply(deviation * signs)))
            part *= deviation
            fixed = np.einsum("rp,rp->r", part, part)
            part -= signs
            return np.stack([fixed, np.einsum("rp,rp->r", part, part)])

        fixed, free = np.sum(in_threads(squares, groups), axis=0)
        return fixed / (fixed + free)


class Iterative(Solver):
    """Conjugate gradients. A record's leverage is taken to follow the size of its terms."""

    most_rounds = 1

    def __init__(self, equations: Equations, device: torch.device = CPU) -> None:
        super().__init__(equations, device)
        self._norms = equations.terms.squared_norms()

    @property
    def work(self) -> float:
        return 12 * _STEPS[self._equations.fit] * self._terms.product_work()

    def shift(self, precision: np.ndarray, noise: float, residuals: np.ndarray) -> np.ndarray:
        """How far the coins [record, k] move to explain `residuals` [equation, k]."""
        diagonal = (self._norms / noise + precision)[:, None]
        rest = self._terms.adjoint(residuals) / noise
        solved = np.zeros_like(rest)
        direction = rest / diagonal
        energy = first_energy = (rest * direction).sum(axis=0)
        for _ in range(_STEPS[self._equations.fit]):
            if (energy <= _TOLERANCE**2 * first_energy).any():
                break
            image = self._terms.adjoint(self._terms.apply(direction)) / noise + precision[:, None] * direction
            step = energy / (direction * image).sum(axis=0)
            solved += step * direction
            rest -= step * image
            previous, energy = energy, (rest**2 / diagonal).sum(axis=0)
            direction = rest / diagonal + energy / previous * direction
        return solved

    def posterior(self, precision: np.ndarray, mean: np.ndarray, noise: float) -> Posterior:
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(mean), 1))
        shifts = self.shift(precision, noise, np.hstack([self._residual(mean), self._terms.apply(signs)]))
        total = np.clip(signs[:, 0] @ shifts[:, 1], 1e-3, 0.999 * np.count_nonzero(self._norms))

        def leverage(log_scale: float) -> np.ndarray:
            return self._norms / (self._norms + self._norms.mean() * np.exp(log_scale))

        log_scale = brentq(lambda guess: leverage(guess).sum() - total, -300, 300)
        return Posterior(mean + shifts[:, 0], leverage(log_scale))


def _solver_type(count: int, records: int, is_exact: bool) -> type[Solver]:
    """Noise makes a system easy to iterate on. An exact one is factored, if either of its sides is small enough."""
    if min(count, records) > (_MOST_FACTORED if is_exact else _MOST_NOISY):
        return Iterative
    is_large = records > _MOST_FACTORED / 2  # a sketch of the leverages then saves more than a smaller matrix would
    is_tall = count < 0.6 * records or (is_large and count < min(1.25 * records, _MOST_FACTORED + 1))
    return InEquationSpace if is_tall else InRecordSpace


def _factored_bytes(count: int, records: int, is_exact: bool) -> int:
    values = {Iterative: 0, InEquationSpace: count * (count + WIDTH) // 2, InRecordSpace: records * (records + WIDTH)}
    return 8 * values[_solver_type(count, records, is_exact)]


def solver_bytes(count: int, records: int, is_exact: bool) -> int:
    """What solving `count` equations takes beside their terms."""
    factored = _factored_bytes(count, records, is_exact)
    return factored + records * (8 * _PROBES if factored and records * count**2 > _MOST_EXACT_WORK else 200)


def solver_for(equations: Equations, device: torch.device = CPU) -> Solver:
    """The choice never depends on the memory that is free, since a weaker solver would pass for the full one."""
    count, records = equations.terms.shape
    is_exact = equations.fit == "exact"
    need = _factored_bytes(count, records, is_exact)
    check_memory(need, f"The joint attack on {count:,} sums of {records:,} records", MEMORY_REMEDY)
    has_room = cpu_count() * need < free_gpu_bytes(device)  # each core may be solving a model
    return _solver_type(count, records, is_exact)(equations, device if has_room else CPU)
