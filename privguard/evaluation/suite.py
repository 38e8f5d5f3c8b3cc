"""The attacks on one point, and their scores."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from privguard.attacks.membership import ATTACKS, Attack, References, parse_attacks
from privguard.attacks.membership.base import Need
from privguard.data.dataset import LANGUAGE_MODEL
from privguard.defenses import Stack
from privguard.errors import InputError
from privguard.evaluation.secrets import SecretColumn
from privguard.game.game import GIVEN, Game
from privguard.models import Learner
from privguard.queries import Query, Replies
from privguard.report.schema import Check
from privguard.training.run.cores import core_pool, one_core_each

EVERYTHING: tuple[Need, ...] = ("answers", "records", "file")
_MOST_THREADS = 8


@dataclass(frozen=True, eq=False)
class Scores:
    """One attack's scores under one query plan. Higher means member."""

    attack: Attack
    values: np.ndarray  # [model, record]
    models: np.ndarray  # the indices of those that played the target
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

    def of(self, models: np.ndarray) -> "Scores":
        """On those of these models that played."""
        kept = np.isin(self.models, models)
        return replace(self, values=self.values[kept], models=self.models[kept])


class Played(NamedTuple):
    """The scores of the attacks that could play, and why the others could not."""

    scores: list[Scores]
    skipped: dict[str, str]


@dataclass(frozen=True)
class Suite:
    """The attacks that will run, and why others cannot."""

    attacks: tuple[Attack, ...]
    skipped: dict[str, str]
    unanswered: tuple[str, ...]  # attacks that the defense or the model calls for and that will not run
    is_linear: bool  # the model's answers give its weights away, so attacks on those need no file
    is_named: bool = False  # the user chose the attacks
    secrets: Sequence[SecretColumn] = ()
    holds_file: bool = False  # whether the attacker does

    @classmethod
    def choose(
        cls,
        specs: Sequence[str],
        stack: Stack,
        game: Game,
        learner: Learner | None,
        held: Collection[Need] = EVERYTHING,
    ) -> "Suite":
        """For an attacker who has what is `held`. An attack that was named must run."""
        called = [name for defense in stack for name in defense.calls_for]
        called += [name for name, attack in ATTACKS.items() if learner and attack.is_called_for(learner)]
        usual = [name for name, attack in ATTACKS.items() if not attack.adaptive]
        usual = [name for name in usual if ATTACKS[name].task != LANGUAGE_MODEL or game.dataset.is_language]
        obstacles = {attack: _obstacle(attack, game, held) for attack in parse_attacks(specs or usual + called)}
        skipped = {str(attack): why for attack, why in obstacles.items() if why}
        if specs and skipped:
            name, why = next(iter(skipped.items()))
            raise InputError(f"The {name} attack cannot run: {why}. Add references (--models), or leave it out.")
        attacks = tuple(attack for attack, why in obstacles.items() if not why)
        unanswered = tuple(sorted(set(called) - {attack.name for attack in attacks}))
        return cls(attacks, skipped, unanswered, is_linear=bool(learner and learner.is_linear()), is_named=bool(specs))

    @property
    def queries(self) -> list[Query]:
        queries = [query for attack in self.attacks for query in attack.queries()]
        return list(dict.fromkeys([*queries, *(secret.query for secret in self.secrets)]))

    def only(self, wanted: Callable[[Attack], bool]) -> "Suite":
        return replace(self, attacks=tuple(filter(wanted, self.attacks)))

    def cut_to(self, names: Collection[str], reason: str) -> "Suite":
        """With only those attacks. The others are skipped for that reason, whatever else stood in their way."""
        kept = self.only(lambda attack: attack.name in names)
        left_out = [*self.skipped, *(str(attack) for attack in self.attacks if attack not in kept.attacks)]
        return replace(kept, skipped=dict.fromkeys(left_out, reason), unanswered=(), secrets=())

    def on_answers(self) -> "Suite":
        return self.only(lambda attack: "file" not in attack.needs)

    def on_file(self) -> "Suite":
        """Those that make use of the file."""
        return replace(self, holds_file=True).only(lambda attack: "file" in attack.needs or attack.gains_from_file)

    def needs(self, need: Need) -> bool:
        return any(need in attack.needs for attack in self.attacks)

    def idle(self, replies: Sequence[Replies]) -> dict[Attack, str]:
        """The attacks that models with these replies leave nothing to do, and why."""
        reasons = {attack: attack.why_idle(replies, self.attacks, self.holds_file) for attack in self.attacks}
        return {attack: why for attack, why in reasons.items() if why}

    def checks(self) -> list[Check]:
        if not self.unanswered:
            return []
        detail = (
            f"The defense or the model calls for {', '.join(self.unanswered)}, which did not run. Leave --attack out."
        )
        return [Check(name="adaptive attacks", passed=False, detail=detail)]

    def score(self, models: References, playing: Sequence[int]) -> Played:
        """The models of each pair in `playing` are targets, attacked with the references outside that pair."""
        references = {pair: models.without_pair(GIVEN).without_pair(pair) for pair in playing}

        def targets(attack: Attack, pair: int) -> list[int]:
            """A further target that gives the attack no signal must not keep it from the given model."""
            of_pair = np.flatnonzero(models.pair == pair).tolist()
            return [at for at in of_pair if attack.signal(models.models[at]) is not None]

        def turn(attack: Attack, pair: int) -> np.ndarray:
            scorer = attack.calibrate(references[pair])
            return np.stack([scorer(models.models[at]) for at in targets(attack, pair)])

        def obstacle(attack: Attack, pair: int) -> str | None:
            needed = models.of_pair(pair)[: 1 if pair == GIVEN else None]
            if any(attack.signal(target) is None for target in needed):
                return "the model's sums could not be read" if attack.solves else "the model gives it no signal"
            usable = references[pair].with_sums() if attack.solves else references[pair]
            why = attack.obstacle(usable.member[:, ~usable.population], usable.pair)
            return f"{why} with their sums solved, which is too costly for this model" if why and attack.solves else why

        skipped = {str(attack): why for attack in self.attacks if (why := obstacle(attack, playing[0]))}
        with one_core_each(), core_pool(_MOST_THREADS) as pool:
            turns = {}
            for attack in (attack for attack in self.attacks if str(attack) not in skipped):
                pairs = [pair for pair in playing[: attack.most_pairs] if not obstacle(attack, pair)]
                turns[attack] = {pair: pool.submit(turn, attack, pair) for pair in pairs}
            try:
                scores = [
                    Scores(
                        attack,
                        values=np.concatenate([result.result() for result in by_pair.values()]),
                        models=np.concatenate([targets(attack, pair) for pair in by_pair]),
                    )
                    for attack, by_pair in turns.items()
                ]
            finally:
                pool.shutdown(cancel_futures=True)
        return Played(scores, skipped)


def _obstacle(attack: Attack, game: Game, held: Collection[Need]) -> str | None:
    if not attack.suits(game.task):
        return f"it does not apply to {game.task.name}"
    if lacking := [need for need in attack.needs if need not in held]:
        return f"it needs the {' and the '.join(lacking)}, which saved predictions lack"
    return attack.obstacle(*game.references_of_first())
