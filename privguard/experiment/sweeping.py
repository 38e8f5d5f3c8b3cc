"""One point of a sweep: every model of a fleet takes its turn as the target."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from privguard.attacks.membership import Attack, References
from privguard.defenses import Stack
from privguard.experiment.answer_key import Truth, brokenness
from privguard.experiment.claims import check_claim, empirical_epsilon, guarantee
from privguard.experiment.game import Game
from privguard.experiment.suite import Scores, Service, Suite, fit_states, query_plans
from privguard.report.schema import Point
from privguard.stats.proportions import difference, proportion
from privguard.training.recipe import Recipe
from privguard.training.run.orders import Arrays


def unmeasured_point(stack: Stack, recipe: Recipe, recorded: dict[str, Any], truth: Truth, broken: str | None) -> Point:
    return Point(
        defense=str(stack),
        accuracy=None,
        epsilon=recipe.privacy.epsilon if recipe.privacy else None,
        guarantee=guarantee(recipe.privacy, truth.fprs),
        typical=truth.unmeasured(),
        canaries=None,
        broken=broken,
        recipe=recorded,
    )


@dataclass(frozen=True, eq=False)
class Fleet:
    """The answers of the models of one recipe. Defenses that only change answers share it."""

    raw: list[Arrays]
    seeds: list[int]
    recipe: Recipe
    recorded: dict[str, Any]
    game: Game
    truth: Truth
    fpr: float
    _on_true_answers: dict[tuple[Attack, ...], Scores] = field(default_factory=dict)

    def _observe(self, services: list[Service], suite: Suite, repeats: float) -> References:
        game = self.game
        answers = [service.observe(game.dataset.labels, suite, repeats) for service in services]
        return References(answers, game.member, game.pair, game.aside)

    def _scores(self, services: list[Service], suite: Suite, once: References) -> Scores:
        stack, scores = services[0].stack, Scores()
        for suffix, repeats in query_plans(stack).items():
            shared = self._on_true_answers if not stack.outputs or repeats == math.inf else {}
            if suite.attacks not in shared:
                seen = once if repeats == 1 else self._observe(services, suite, repeats)
                shared[suite.attacks] = suite.score_in_turn(seen)
            scores |= {name + suffix: own for name, own in shared[suite.attacks].items()}
        return scores

    def point(self, stack: Stack, suite: Suite) -> Point:
        game, truth, dataset = self.game, self.truth, self.game.dataset
        logits = [raw["logits"] for raw in self.raw]
        point = unmeasured_point(stack, self.recipe, self.recorded, truth, brokenness(logits))
        if point.broken:
            return point.model_copy(update=self._utility(logits))
        services = [
            Service(raw, stack, fit_states(stack, raw, member, game.validation), seed)
            for raw, member, seed in zip(self.raw, game.member, self.seeds, strict=True)
        ]
        once = self._observe(services, suite, 1)
        scores = self._scores(services, suite, once)
        typical, canaries = (truth.leakage(scores, game.typical), truth.worst_kind(scores, game.canaries, self.fpr))
        best = typical.strongest(self.fpr) or next(iter(scores))
        alone = np.bincount(game.units)[game.units] == 1
        lone = {kind: own & alone for kind, own in game.canaries.items()}
        checks, epsilon = suite.checks(), None
        if point.guarantee:
            epsilon = empirical_epsilon(once, lone, point.guarantee.delta)
            measured = [typical, canaries]
            if not alone.all():
                measured = [truth.leakage(scores, game.typical & alone), truth.worst_kind(scores, lone, self.fpr)]
            checks.append(check_claim(point.guarantee, measured, epsilon))
        return point.model_copy(
            update=self._utility([model.logits for model in once.models])
            | {
                "typical": typical,
                "canaries": canaries,
                "persons": truth.per_person(scores, game.typical, dataset.groups),
                "breakdowns": [
                    truth.breakdown(
                        "class", best, scores[best], game.typical, dataset.labels, dataset.classes, self.fpr
                    )
                ],
                "empirical_epsilon": epsilon,
                "checks": checks,
            }
        )

    def _utility(self, logits: list[np.ndarray]) -> dict[str, Any]:
        """Accuracy counts every record that a model neither trained on nor stopped on, except canaries."""
        game = self.game
        correct = np.stack([own.argmax(axis=1) for own in logits]) == game.dataset.labels
        trained, unseen = game.member & ~game.canary, ~game.member & ~game.canary & ~game.validation
        return {
            "accuracy": proportion(correct, unseen, game.units),
            "train_accuracy": proportion(correct, trained, game.units),
            "gap": difference(correct, trained, unseen, game.units),
        }
