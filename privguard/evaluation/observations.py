"""The models of one recipe, known by their replies."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from privguard.attacks.membership import Answers, Attack, References
from privguard.data import Features
from privguard.defenses import Stack
from privguard.evaluation.claims import GradientEvidence
from privguard.evaluation.serving import Service, States, defender_queries, fit_states
from privguard.evaluation.suite import Played, Suite
from privguard.game.game import Game
from privguard.inspection.equations.misfit import misfits
from privguard.inspection.queries import File, Splits, Sums
from privguard.queries import Augmented, Boundary, Plain, Query, Replies
from privguard.report.schema import Check, Guarantee
from privguard.training.job import CPU

MISFIT = (
    "its stored sums are not those of these members. Usually it trained on other records too, or with sample "
    "weights or resampling, or it stopped before it converged"
)


def queries_for(stack: Stack, suite: Suite, augment: bool) -> list[Query]:
    """What to ask of each model. Augmented queries help only against a model that trained on them."""
    queries = [*defender_queries(stack), *suite.queries]
    return [*queries, Augmented()] if augment else queries


@dataclass(frozen=True, eq=False)
class Observations:
    """Defenses that only change answers share these, and with them the attacks on the true answers."""

    replies: list[Replies]  # by model of the game; empty if training failed
    inputs: Features | None = None
    recipe: dict[str, Any] = field(default_factory=dict)  # as the report records it
    guarantee: Guarantee | None = None
    gradients: GradientEvidence | None = None
    device: torch.device = CPU  # of the attacks
    given_states: States = field(default_factory=dict)  # of the given model's output defenses
    played_on_true_answers: dict[tuple[bool, tuple[Attack, ...]], Played] = field(default_factory=dict)

    def services(self, game: Game, stack: Stack) -> list[Service]:
        services = []
        for at, (replies, member, seed) in enumerate(zip(self.replies, game.member, game.seeds, strict=True)):
            outsiders = game.validation if game.validation.any() else ~member
            is_given = game.is_given and at == 0
            states = self.given_states if is_given else fit_states(stack, game.task, replies, member, outsiders)
            services.append(Service(replies, game.task, stack, states, seed))
        return services

    def misfits(self, game: Game) -> bool:
        """Whether the first model's exact sums are not those of its members."""
        sketches = Sums().reply(self.replies[0]).sketches
        return sketches is not None and misfits(sketches, game.member[0])

    def unread(self, game: Game) -> str | None:
        """Why attacks that find little in the first model's file would not clear it."""
        return MISFIT if self.misfits(game) else Sums().reply(self.replies[0]).unread or None

    def checks(self, game: Game, suite: Suite) -> list[Check]:
        """Where the first model's file could not be read, attacks on its answers may have missed something too."""
        checks = []
        first = self.replies[0]
        if suite.is_linear and Sums() in first and (Sums().reply(first).refined is None or self.misfits(game)):
            why = self.unread(game)
            detail = f"A linear model's answers give its weights away, and the joint attack cannot test that: {why}."
            checks.append(Check(name="joint attack", passed=False, detail=detail))
        if part := Splits().reply(first).unread:
            detail = (
                f"The model holds a {part} whose thresholds may name members, and its inputs could not be followed. "
                "Put it in a Pipeline, or have your class pass it all the records at once when it predicts."
            )
            checks.append(Check(name="split points", passed=False, detail=detail))
        return checks

    def observe(self, services: list[Service], game: Game, suite: Suite, repeats: float) -> References:
        """Every model's answers as an attacker sees them, each the mean of `repeats` queries."""
        answers = [self._answers(service, game.dataset.labels, suite, repeats) for service in services]
        witnesses = [answers[at] for at in game.references] or answers
        directions = game.task.directions([model.logits for model in witnesses], game.dataset.labels)
        answers = [replace(model, directions=directions) for model in answers]
        if any(model.split_points is not None for model in answers):  # one with none then names no one
            nobody = np.zeros(len(game.typical))
            answers = [replace(one, split_points=nobody) if one.split_points is None else one for one in answers]
        return References(answers, game.member, game.pair, game.aside, self.device)

    def _answers(self, service: Service, labels: np.ndarray, suite: Suite, repeats: float) -> Answers:
        replies = service.replies
        rng = service.rng(repeats)
        scores = service.seen(replies[Plain()]["scores"], repeats, rng)
        augmented = None
        if Augmented() in replies and repeats in (1, math.inf):  # each view is asked once
            augmented = service.seen(replies[Augmented()]["scores"], repeats, rng)
        boundaries = [query for query in suite.queries if isinstance(query, Boundary)]
        return Answers(
            scores,
            labels,
            service.task,
            augmented,
            distances={query: replies[query]["distance"].mean(axis=0, dtype=np.float64) for query in boundaries},
            records=self.inputs if suite.needs("records") else None,
            file=replies[File()] if File() in suite.queries else None,
            split_points=Splits().reply(replies).seen(suite.holds_file),
            solved=Sums().reply(replies),
        )
