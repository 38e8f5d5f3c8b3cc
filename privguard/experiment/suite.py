"""Running the attacks on a model's answers, as its defense lets an attacker see them."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from privguard.attacks.membership import ATTACKS, Answers, Attack, References, parse_attacks
from privguard.attacks.membership.answers import log_probabilities, softmax
from privguard.defenses import Insight, Stack, State
from privguard.errors import InputError
from privguard.report.schema import Check

REPEATS = 100
Scores = dict[str, np.ndarray]
"""By attack, [target, record]."""


@dataclass(frozen=True)
class Suite:
    """The attacks on one point, and why others cannot run."""

    attacks: tuple[Attack, ...]
    skipped: dict[str, str]
    unanswered: tuple[str, ...]  # attacks that the defense calls for and that will not run

    @classmethod
    def choose(cls, specs: Sequence[str], stack: Stack, member: np.ndarray, pair: np.ndarray) -> "Suite":
        """For references with this `member` [model, scored record]. An attack that was named must run."""
        called = [name for defense in stack for name in defense.calls_for]
        usual = [name for name, attack in ATTACKS.items() if not attack.adaptive]
        obstacles = {attack: attack.obstacle(member, pair) for attack in parse_attacks(specs or usual + called)}
        skipped = {str(attack): why for attack, why in obstacles.items() if why}
        if specs and skipped:
            name, why = next(iter(skipped.items()))
            raise InputError(f"The {name} attack cannot run: {why}. Add references (--models), or leave it out.")
        attacks = tuple(attack for attack, why in obstacles.items() if not why)
        return cls(attacks, skipped, tuple(sorted(set(called) - {attack.name for attack in attacks})))

    @property
    def probes(self) -> set[str]:
        return {probe for attack in self.attacks for probe in attack.probes}

    def checks(self) -> list[Check]:
        if not self.unanswered:
            return []
        detail = f"The defense calls for {', '.join(self.unanswered)}, which did not run. Leave --attack out."
        return [Check(name="adaptive attacks", passed=False, detail=detail)]

    def score(self, targets: Sequence[Answers], references: References) -> Scores:
        scores = {}
        for attack in self.attacks:
            scorer = attack.calibrate(references)
            scores[str(attack)] = np.stack([scorer(target) for target in targets])
        return scores

    def score_in_turn(self, fleet: References) -> Scores:
        """Every model plays the target, against the models outside its own pair."""

        def turn(pair: int) -> Scores:
            return self.score(fleet.of_pair(pair), fleet.without_pair(pair))

        with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(cpu_count(), 8)) as pool:
            parts = list(pool.map(turn, np.unique(fleet.pair)))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def probes_for(stack: Stack, suite: Suite, augment: bool) -> set[str]:
    """What to ask of each model. Augmented queries help only against a model that trained on them."""
    own = {probe for defense in stack.outputs for probe in defense.probes}
    return {"logits"} | own | suite.probes | ({"augmented"} if augment else set())


def query_plans(stack: Stack) -> dict[str, float]:
    """How often an attacker repeats each query, by the suffix that the attacks' names get.

    With no limit, averaging recovers the true answer in the end, so the true answers are attacked too.
    """
    limit = stack.repeats()
    if limit == 1:
        return {"": 1}
    if limit < math.inf:
        return {"": 1, f"/{limit:.0f}-queries": limit}
    return {"": 1, f"/{REPEATS}-queries": REPEATS, "/unlimited-queries": math.inf}


def fit_states(
    stack: Stack, raw: Mapping[str, np.ndarray], members: np.ndarray, non_members: np.ndarray
) -> dict[str, State]:
    """Fit the output defenses to one model, from its results by probe."""
    if not stack.outputs:
        return {}
    logits = raw["logits"]
    return stack.fit(
        Insight(softmax(logits[members]), softmax(logits[non_members]), softmax(raw.get("random", logits[:0])))
    )


@dataclass(frozen=True, eq=False)
class Service:
    """One model behind its output defenses."""

    raw: Mapping[str, np.ndarray]  # by probe
    stack: Stack
    states: Mapping[str, State]
    seed: int

    def observe(self, labels: np.ndarray, suite: Suite, repeats: float = 1) -> Answers:
        """Its answers as an attacker sees them, each the mean of `repeats` queries."""
        rng = np.random.default_rng([self.seed, int(min(repeats, 2**31))])

        def served(logits: np.ndarray) -> np.ndarray:
            if not self.stack.outputs or repeats == math.inf:
                return logits
            probabilities, total = softmax(logits), np.zeros(logits.shape)
            for _ in range(int(repeats)):
                total += self.stack.answer(probabilities, rng, self.states)
            return log_probabilities(self.stack.undo(total / repeats))

        logits, augmented = served(self.raw["logits"]), self.raw.get("augmented")
        if augmented is not None:  # each view is asked once, so repeated queries go without
            augmented = served(augmented) if repeats in (1, math.inf) else None
        return Answers(logits, labels, augmented, self.raw["boundary"] if "boundary" in suite.probes else None)
