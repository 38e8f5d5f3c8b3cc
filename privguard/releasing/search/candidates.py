"""What a search may try: ladders of defenses, each from its mildest setting to its strongest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from privguard.defenses import Stack, parse_defenses
from privguard.report.schema import Point
from privguard.settings.policy import Policy
from privguard.stats.estimate import Estimate

_EPSILONS = (8, 6, 4, 3, 2, 1, 0.5, 0.25)
USUAL_DELTA = 1e-5
# Each is tried on top of the best so far. The first of a group that helps ends that group.
DP_SGD_KNOBS = (("lr_factor=2", "lr_factor=0.5"), ("clip=4", "clip=0.25"), ("sample_rate=0.4", "sample_rate=0.04"))


@dataclass(eq=False)
class Candidate:
    model: str | None  # a built-in one, in place of the user's
    stack: Stack
    utility: Estimate | None = None  # on two models
    gap: float = 0  # there, by how much it fits the hardest records better if it trains on them
    point: Point | None = None
    fate: str | None = None  # why it is no longer open

    @classmethod
    def of(cls, spec: str, model: str | None = None) -> "Candidate":
        [stack] = parse_defenses([spec])
        return cls(stack.model or model, stack)

    def __str__(self) -> str:
        return f"{self.model} with {self.stack}" if self.model and not self.stack.model else str(self.stack)

    @property
    def usefulness(self) -> float:
        return self.utility.value if self.utility else -math.inf

    @property
    def title(self) -> str:
        return str(self) if self.model or self.stack.defenses else "The undefended model"


@dataclass(eq=False)
class Ladder:
    """Under a guarantee, each rung is less useful than the last. Otherwise utility may rise at first."""

    rungs: list[Candidate]
    is_private: bool = False
    is_tuned: bool = field(default=False, init=False)

    @classmethod
    def of(cls, specs: Sequence[str], model: str | None = None, is_private: bool = False) -> "Ladder":
        return cls([Candidate.of(spec, model) for spec in specs], is_private)

    def hopes(self) -> Iterator[tuple[float, Candidate]]:
        """Each open rung with its utility or, until that is measured, the most that it could have."""
        measured: list[float] = []
        for rung in self.rungs:
            if rung.utility:
                measured.append(rung.utility.value)
            is_falling = bool(measured) and (self.is_private or measured[-1] < max(measured))
            if rung.fate is None:
                yield measured[-1] if rung.utility or is_falling else math.inf, rung
                if not rung.utility:
                    return

    def close_up_to(self, candidate: Candidate, fate: str) -> None:
        """A milder setting would leak no less."""
        for rung in self.rungs[: self.rungs.index(candidate)]:
            rung.fate = rung.fate or "milder than one that leaks too much"
        candidate.fate = fate


def epsilons(policy: Policy) -> list[float]:
    most = policy.max_epsilon or max(_EPSILONS)
    return [most, *(one for one in _EPSILONS if one < most)]


def private_spec(defense: str, epsilon: float, policy: Policy) -> str:
    delta = f":delta={policy.max_delta}" if policy.max_delta < USUAL_DELTA else ""
    return f"{defense}:epsilon={epsilon}{delta}"


def private_ladder(defense: str, policy: Policy, model: str | None = None) -> Ladder:
    return Ladder.of([private_spec(defense, epsilon, policy) for epsilon in epsilons(policy)], model, is_private=True)
