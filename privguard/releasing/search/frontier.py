"""The search among a tree model's settings. There are too many to attack, so a cheap figure ranks their leakage.

Two models show a setting's utility, and how much better it fits the hardest records when it trains on them. A few
settings are then attacked, to learn how large that generalization gap may be.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.stats import qmc

from privguard.defenses import Stack
from privguard.defenses.strip import Strip
from privguard.models.trees.strip import MOST_FACTOR
from privguard.releasing.search.candidates import Candidate, Ladder
from privguard.releasing.search.tree_settings import TreeSettings

_SPREAD = 32  # settings that are spread over the whole space
_NEARBY = 7  # and those around the best so far, at each of these distances
_NEAR = (0.3, 0.2, 0.15)  # as shares of each axis
_FEWEST = 4  # of each such batch, however long they take
_AIM = 0.7  # of the way from chance to the limit, which leaves room for the audit's interval
_POOLED = 3  # the latest attacks, over which the noise of one is averaged
_MOST_ATTACKED = 5  # after these, the search only moves to safer settings
_SAFER = (0.4, 0.85)  # the share of its gap that is allowed after a candidate's audit did not pass


@dataclass(eq=False, kw_only=True)
class Frontier(Ladder):
    """Its rungs are the settings that were measured, in no order. All are coarsened and, to be shipped, stripped."""

    settings: TreeSettings
    model: str | None
    seconds: float  # for measuring
    _places: dict[Candidate, np.ndarray] = field(default_factory=dict)
    _leak_per_gap: list[float] = field(default_factory=list)
    _most_gap: float = math.inf
    _has_looked_nearby: bool = False

    @classmethod
    def around(cls, settings: TreeSettings, model: str | None, is_shipped: bool, seconds: float) -> "Frontier":
        settings = settings if is_shipped else replace(settings, strip_factor=0)
        frontier = cls([], settings=settings, model=model, seconds=seconds)
        frontier.rungs.append(frontier._candidate("none"))
        return frontier

    def _candidate(self, spec: str) -> Candidate:
        factor = self.settings.strip_factor
        return Candidate.of(f"{spec}+coarsen" + (f"+strip:factor={factor}" if factor else ""), self.model)

    def hopes(self) -> Iterator[tuple[float, Candidate]]:
        """The most useful setting whose gap is allowed or, if there is none, the one with the least gap."""
        if not self._places and self.rungs[0].fate is None:
            yield math.inf, self.rungs[0]
            return
        measured = [rung for rung in self.rungs if rung.utility and rung.fate is None]
        allowed = [rung for rung in measured if rung.gap <= self._allowed_gap(measured)]
        best = max(allowed, key=lambda rung: rung.usefulness, default=None)
        best = best or min(measured, key=lambda rung: rung.gap, default=None)
        if best:
            yield best.usefulness, best

    def _allowed_gap(self, measured: list[Candidate]) -> float:
        if not self._leak_per_gap:
            return float(np.median([rung.gap for rung in measured]))
        return min(_AIM / max(float(np.mean(self._leak_per_gap[-_POOLED:])), 1e-9), self._most_gap)

    def advance(
        self, candidate: Candidate, measure: Callable[[Candidate], None], attack: Callable[[Candidate], float]
    ) -> bool:
        """True once it is worth an audit. `attack` gives how far it is on the way from chance to the limit."""
        if not self._places:
            measure(candidate)
            spread = qmc.Sobol(len(self.settings.ranges), seed=0).random(_SPREAD)
            self._explore(spread, measure, self.seconds)
            return False
        if candidate.point and self._has_looked_nearby:
            return True
        if candidate.point:
            self._explore_near_the_best(measure)
            return False
        leak = attack(candidate)
        self._leak_per_gap.append(leak / max(candidate.gap, 1e-9))
        if leak > 1:
            self.close_up_to(candidate, "leaks too much")
        if len(self._leak_per_gap) > 1 and not self._has_looked_nearby:
            self._explore_near_the_best(measure)
        if len(self._leak_per_gap) >= _MOST_ATTACKED:
            self._most_gap = min(self._most_gap, candidate.gap)
        return False

    def _explore_near_the_best(self, measure: Callable[[Candidate], None]) -> None:
        self._has_looked_nearby = True
        rng = np.random.default_rng(0)
        for distance in _NEAR:
            _, best = next(self.hopes(), (0, None))
            if best in self._places:
                steps = rng.normal(0, distance, (_NEARBY, len(self.settings.ranges)))
                self._explore((self._places[best] + steps).clip(0, 1), measure, self.seconds / len(_NEAR))

    def _explore(self, places: np.ndarray, measure: Callable[[Candidate], None], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for done, place in enumerate(places):
            if done >= _FEWEST and time.monotonic() > deadline:
                return
            candidate = self._candidate(self.settings.spec(place))
            if str(candidate) not in map(str, self.rungs):
                self.rungs.append(candidate)
                self._places[candidate] = place
                measure(candidate)

    def close_up_to(self, candidate: Candidate, fate: str) -> None:
        for rung in self.rungs:
            if rung.gap > candidate.gap:
                rung.fate = rung.fate or "fits its members more closely than one that leaks too much"
        candidate.fate = fate

    def reject(self, candidate: Candidate, of_answers: float, of_file: float) -> None:
        """Its audit did not pass it, and found it so far on the way to the limit. Coarser leaves mend a file."""
        self.close_up_to(candidate, "its audit did not pass")
        factor = self.settings.strip_factor
        blames_file = 0 < factor < MOST_FACTOR and of_file > of_answers
        if blames_file:
            self.settings = replace(self.settings, strip_factor=min(2.5 * factor, MOST_FACTOR))
            candidate.fate = None if of_answers <= _AIM else candidate.fate
            for rung in [rung for rung in self.rungs if rung.fate is None]:
                self._with_coarser_leaves(rung)
        if not (blames_file and of_answers <= _AIM):
            share = float(np.clip(_AIM / max(of_answers if blames_file else of_file, 1e-9), *_SAFER))
            self._most_gap = min(self._most_gap, share * candidate.gap)

    def _with_coarser_leaves(self, rung: Candidate) -> None:
        """It takes the rung's place, and its figures, which are then only a guide."""
        stack = Stack((*rung.stack.defenses[:-1], Strip(factor=self.settings.strip_factor)))
        self.rungs.append(replace(rung, stack=stack, point=None))
        rung.fate = "its file would leak too much"
