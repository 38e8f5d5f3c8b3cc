"""The coins' posterior under a Gaussian prior, in three ways that suit different sizes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import brentq

from privguard.inspection.equations.systems import Equations, chunks
from privguard.memory import MEMORY_REMEDY, check_memory

MOST_FACTORED = 10_000  # rows of a dense matrix, which then takes 0.8 GB
_MOST_EXACT_WORK = 2.5e11  # for leverages
_PROBES = 256  # random vectors that estimate them otherwise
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

    def __init__(self, equations: Equations) -> None:
        self._equations = equations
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


def _factor(gram: np.ndarray, diagonal: np.ndarray | float) -> torch.Tensor:
    """The lower Cholesky factor, in the memory of `gram`. torch lets other threads run meanwhile."""
    gram[np.diag_indices(len(gram))] += diagonal
    columns = torch.from_numpy(gram).T  # LAPACK's order
    torch.linalg.cholesky(columns, upper=True, out=columns)
    return columns.T


def _forward(factor: torch.Tensor, values: np.ndarray) -> torch.Tensor:
    return torch.linalg.solve_triangular(factor, torch.from_numpy(values), upper=False)


def _solve(factor: torch.Tensor, values: np.ndarray) -> np.ndarray:
    solved: np.ndarray = torch.linalg.solve_triangular(factor.T, _forward(factor, values), upper=True).numpy()
    return solved


class InRecordSpace(Solver):
    most_rounds = 6

    def __init__(self, equations: Equations) -> None:
        super().__init__(equations)
        self._gram = equations.terms.record_gram()

    @property
    def work(self) -> float:
        return 2 * len(self._gram) ** 3 / 3

    def posterior(self, precision: np.ndarray, mean: np.ndarray, noise: float) -> Posterior:
        count = len(mean)
        factor = _factor(self._gram / noise, precision)
        variance = np.empty(count)
        for rows in chunks(count, count):
            identity = np.eye(count - rows.start, rows.stop - rows.start)
            variance[rows] = _forward(factor[rows.start :, rows.start :], identity).square_().sum(dim=0).numpy()
        pull = self._terms.adjoint(self._residual(mean)) / noise
        return Posterior(mean + _solve(factor, pull)[:, 0], 1 - variance * precision)


class InEquationSpace(Solver):
    def __init__(self, equations: Equations) -> None:
        super().__init__(equations)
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
        factor = _factor(self._terms.equation_gram(1 / precision, dtype), noise)
        shift = self._terms.adjoint(_solve(factor, self._residual(mean)))[:, 0] / precision
        leverage = self._leverage(factor, precision, dtype) if self._is_exact else self._sketch(factor, precision)
        return Posterior(mean + shift, leverage)

    def _leverage(self, factor: torch.Tensor, precision: np.ndarray, dtype: type) -> np.ndarray:
        factor = factor.float() if dtype is np.float32 else factor
        parts = (self._terms.of_records(rows, dtype).T for rows in chunks(*self._terms.shape[::-1]))
        return np.concatenate([_forward(factor, part).square_().sum(dim=0).numpy() for part in parts]) / precision

    def _sketch(self, factor: torch.Tensor, precision: np.ndarray) -> np.ndarray:
        """The equations split random coins into a part that they fix and a part that they leave free."""
        rng = np.random.default_rng(0)
        deviation = precision[:, None] ** -0.5
        fixed, free = np.zeros((2, len(precision)))
        for _ in range(4):
            signs = rng.choice([-1.0, 1.0], (len(precision), _PROBES // 4))
            projected = deviation * self._terms.adjoint(_solve(factor, self._terms.apply(deviation * signs)))
            fixed += (projected**2).sum(axis=1)
            free += ((signs - projected) ** 2).sum(axis=1)
        return fixed / (fixed + free)


class Iterative(Solver):
    """Conjugate gradients. A record's leverage is taken to follow the size of its terms."""

    most_rounds = 1

    def __init__(self, equations: Equations) -> None:
        super().__init__(equations)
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
    if min(count, records) > (MOST_FACTORED if is_exact else MOST_FACTORED // 5):
        return Iterative
    is_tall = records > MOST_FACTORED or count < 0.6 * records
    return InEquationSpace if is_tall else InRecordSpace


def _factored_bytes(count: int, records: int, is_exact: bool) -> int:
    values = {Iterative: 0, InEquationSpace: count**2, InRecordSpace: 2 * records**2}
    return 8 * values[_solver_type(count, records, is_exact)]


def solver_bytes(count: int, records: int, is_exact: bool) -> int:
    """What solving `count` equations takes beside their terms."""
    factored = _factored_bytes(count, records, is_exact)
    return factored + records * (8 * _PROBES if factored and records * count**2 > _MOST_EXACT_WORK else 200)


def solver_for(equations: Equations) -> Solver:
    """The choice never depends on the memory that is free, since a weaker solver would pass for the full one."""
    count, records = equations.terms.shape
    is_exact = equations.fit == "exact"
    what = f"The joint attack on {count:,} sums of {records:,} records"
    check_memory(_factored_bytes(count, records, is_exact), what, MEMORY_REMEDY)
    return _solver_type(count, records, is_exact)(equations)
