"""The attacks on one point, and their scores."""

import math
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from privguard.attacks.membership import ATTACKS, Attack, References, parse_attacks
from privguard.attacks.membership.base import Need
from privguard.defenses import Stack
from privguard.errors import InputError
from privguard.experiment.game import Game
from privguard.queries import Query
from privguard.report.schema import Check

EVERYTHING: tuple[Need, ...] = ("answers", "records", "file")
_MOST_THREADS = 8


@dataclass(frozen=True, eq=False)
class Scores:
    """One attack's scores under one query plan. Higher means member."""

    attack: Attack
    values: np.ndarray  # [target, record]
    repeats: float = 1  # how often each query was asked
    view: str | None = None  # how the scores were then pooled or narrowed, if they were

    @property
    def label(self) -> str:
        """Its name in a report."""
        parts = [str(self.attack)]
        if self.repeats > 1:
            parts.append("unlimited-queries" if self.repeats == math.inf else f"{self.repeats:.0f}-queries")
        if self.view:
            parts.append(self.view)
        return "/".join(parts)


@dataclass(frozen=True)
class Suite:
    """The attacks that will run, and why others cannot."""

    attacks: tuple[Attack, ...]
    skipped: dict[str, str]
    unanswered: tuple[str, ...]  # attacks that the defense calls for and that will not run

    @classmethod
    def choose(cls, specs: Sequence[str], stack: Stack, game: Game, held: Collection[Need] = EVERYTHING) -> "Suite":
        """For an attacker who has what is `held`. An attack that was named must run."""
        called = [name for defense in stack for name in defense.calls_for]
        usual = [name for name, attack in ATTACKS.items() if not attack.adaptive]
        obstacles = {attack: _obstacle(attack, game, held) for attack in parse_attacks(specs or usual + called)}
        skipped = {str(attack): why for attack, why in obstacles.items() if why}
        if specs and skipped:
            name, why = next(iter(skipped.items()))
            raise InputError(f"The {name} attack cannot run: {why}. Add references (--models), or leave it out.")
        attacks = tuple(attack for attack, why in obstacles.items() if not why)
        return cls(attacks, skipped, tuple(sorted(set(called) - {attack.name for attack in attacks})))

    @property
    def queries(self) -> list[Query]:
        return list(dict.fromkeys(query for attack in self.attacks for query in attack.queries()))

    def needs(self, need: Need) -> bool:
        return any(need in attack.needs for attack in self.attacks)

    def checks(self) -> list[Check]:
        if not self.unanswered:
            return []
        detail = f"The defense calls for {', '.join(self.unanswered)}, which did not run. Leave --attack out."
        return [Check(name="adaptive attacks", passed=False, detail=detail)]

    def score(self, models: References, playing: np.ndarray) -> list[Scores]:
        """The models of each pair in `playing` are targets, attacked with the models outside that pair."""
        pairs = np.unique(playing)
        references = {pair: models.without_pair(pair) for pair in pairs}

        def turn(attack: Attack, pair: int) -> np.ndarray:
            scorer = attack.calibrate(references[pair])
            return np.stack([scorer(target) for target in models.of_pair(pair)])

        with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(cpu_count(), _MOST_THREADS)) as pool:
            turns = {key: pool.submit(turn, *key) for key in product(self.attacks, pairs)}
            try:
                return [
                    Scores(attack, np.concatenate([turns[attack, pair].result() for pair in pairs]))
                    for attack in self.attacks
                ]
            finally:
                pool.shutdown(cancel_futures=True)


def _obstacle(attack: Attack, game: Game, held: Collection[Need]) -> str | None:
    if attack.task not in (None, game.task.name):
        return f"it is for {attack.task}"
    if lacking := [need for need in attack.needs if need not in held]:
        return f"it needs the {' and the '.join(lacking)}, which saved predictions lack"
    return attack.obstacle(*game.references_of_first())
