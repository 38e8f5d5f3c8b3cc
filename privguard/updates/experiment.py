"""From a plan to its points: simulate the updates, train the attacker against each defense, and grade it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
import torch

from privguard.attacks.updates import UpdateAttack
from privguard.attacks.updates.evidence import Attacker, Contents, Records, Shadows
from privguard.data import Encoder
from privguard.defenses import Stack
from privguard.experiment.brokenness import NOT_FINITE, brokenness
from privguard.experiment.serving import repeat_counts, served_decisions, shows_true_answers
from privguard.progress import Progress
from privguard.report.updates import UpdateGuarantee, UpdatePoint
from privguard.settings.updates import UpdatesSettings
from privguard.stats.estimate import Estimate
from privguard.stats.proportions import proportion
from privguard.tasks import Task
from privguard.tasks.classification import majority_share
from privguard.training.job import Job
from privguard.training.modules import seeded
from privguard.training.recipe import Recipe
from privguard.training.user_function import UserFunction
from privguard.updates.bases import Bases
from privguard.updates.checks import simulation_checks
from privguard.updates.examples import example_file
from privguard.updates.grading import Graded, Truth, grade
from privguard.updates.planning import Plan
from privguard.updates.probes import choose_probes
from privguard.updates.rounds import Round, aside_logits, hardest_first, observe
from privguard.updates.simulation import Updater
from privguard.updates.split import Draw, draw

_COMPOSED = (1, 10, 100)


@dataclass(frozen=True, eq=False)
class _Played:
    target: Round
    held: Round
    shadows: list[Round]
    probes: dict[str, int]
    aside: list[np.ndarray]  # as `aside_logits` gives them

    def brokenness(self, task: Task, labels: np.ndarray) -> str | None:
        """`labels` are those of the records set aside. A few updates may ruin a model, but not most."""
        if not all(played.is_finite() for played in (self.target, self.held, *self.shadows)):
            return f"some models {NOT_FINITE}"
        replies = ({"scores": scores, "decisions": task.decide(scores)} for scores in self.aside[1])
        return brokenness(task, replies, labels, tolerance=0.5)


@dataclass(eq=False)
class Experiment:
    """`encoded` [record, feature] is what reconstructions are graded on. `private` collects the examples."""

    settings: UpdatesSettings
    bases: Bases
    function: UserFunction | None
    attacks: Mapping[int, Sequence[UpdateAttack]]
    encoder: Encoder
    encoded: torch.Tensor
    units: np.ndarray
    progress: Progress
    private: dict[str, bytes] = field(default_factory=dict)

    @cached_property
    def _attacker(self) -> Attacker:
        corpus, rows = self.bases.corpus, self.bases.split.attacker
        return Attacker(
            Records(self.encoded[rows], corpus.y[rows], corpus.task.outputs), self.settings.seed, self.settings.input
        )

    def _rng(self, *purpose: int) -> np.random.Generator:
        """The same for every defense, so that points differ by their defense alone."""
        return np.random.default_rng([self.settings.seed, 7, *purpose])

    def _play(self, plan: Plan) -> _Played:
        settings, split, size = self.settings, self.bases.split, plan.update.size
        updater = Updater(self.bases.corpus, plan.update, self.function)
        models = self.bases.train(plan.base)
        counts = [settings.target_updates, max(50, settings.shadow_updates // 6)]
        counts += [-(-settings.shadow_updates // len(split.shadows))] * len(split.shadows)
        rounds = []
        for index, side in enumerate([split.target, split.held, *split.shadows]):
            rng = self._rng(0, size, index)
            drawn = draw(side.pool, self.units, counts[index], size, rng)
            applied = draw(side.pool, self.units, counts[index], size, rng) if settings.shuffle_deltas else drawn
            jobs = [Job(rows, int(rng.integers(2**63))) for rows in applied.rows]
            if index > 1:  # the attacker can see into their own models
                drawn = hardest_first(drawn, models[index], updater.corpus)
            probes = choose_probes(
                settings.probe_choice, settings.probes, split.aside, models[index], plan.filters, updater.corpus
            )
            rounds.append(Round.play(updater, models[index], drawn, jobs, torch.cat(list(probes.values()))))
            if index == 0:
                aside = aside_logits(updater, models[0], jobs, split.aside)
            self.progress.advance(counts[index] / sum(counts))
        return _Played(rounds[0], rounds[1], rounds[2:], dict.fromkeys(probes, settings.probes), aside)

    def _contents(self, draws: Sequence[Draw], records: Records, held_rows: np.ndarray) -> Contents:
        """`records` are the dataset's `held_rows`."""
        place = np.zeros(len(self.units), np.int64)
        place[held_rows] = np.arange(len(held_rows))
        rows = torch.as_tensor(place[np.concatenate([drawn.rows for drawn in draws])], device=records.x.device)
        return Contents(records, rows, np.concatenate([drawn.member for drawn in draws]))

    def _truth(self, drawn: Draw) -> Truth:
        corpus = self.bases.corpus
        rows = np.unique(drawn.rows)
        contents = self._contents([drawn], Records(self.encoded[rows], corpus.y[rows], corpus.task.outputs), rows)
        return Truth(contents, self.units[drawn.rows], self.units[drawn.suspects])

    def _attack(self, played: _Played, stack: Stack, repeats: int) -> dict[str, Graded]:
        corpus, attacker, size = self.bases.corpus, self._attacker, played.target.draw.rows.shape[1]
        seen, held_seen, shadow_seen = (
            observe(rounds, played.probes, stack, repeats, corpus, self._rng(1, size, index))
            for index, rounds in enumerate([[played.target], [played.held], played.shadows])
        )
        truth, held = self._truth(played.target.draw), self._truth(played.held.draw)
        contents = self._contents(
            [shadow.draw for shadow in played.shadows], attacker.records, self.bases.split.attacker
        )
        shadows = Shadows(attacker, shadow_seen, contents, held_seen, held.contents)
        graded = {}
        for attack in self.attacks[size]:
            with seeded(self.settings.seed, corpus.device), torch.no_grad():
                fitted = attack.fit(shadows)
                on_target = grade(attack, fitted, seen, truth, attacker, self.encoder)
                gain = grade(attack, fitted, held_seen, held, attacker, None).figures.gain
            extra = {"choice": fitted.choice, "shadow_gain": gain}
            graded[attack.name] = Graded(on_target.figures.model_copy(update=extra), on_target.examples)
        return graded

    def points(self, plan: Plan, stacks: Sequence[Stack]) -> Iterator[UpdatePoint]:
        corpus, size = self.bases.corpus, plan.update.size
        self.progress.stage(f"Simulating {stacks[0]}, size {size}")
        played = self._play(plan)
        broken = played.brokenness(corpus.task, corpus.labels[self.bases.split.aside])
        checks = [] if broken else simulation_checks(played.target, played.shadows)
        on_true_answers = cache(lambda: self._attack(played, Stack(), 1))
        for stack in stacks:
            self.progress.stage(f"Attacking {stack}, size {size}")
            tries: dict[str, list[Graded]] = {}
            for repeats in [] if broken else repeat_counts(stack):
                exact = shows_true_answers(stack, repeats)
                for name, graded in (on_true_answers() if exact else self._attack(played, stack, int(repeats))).items():
                    figures = graded.figures.model_copy(
                        update={"queries": None if repeats == math.inf else int(repeats)}
                    )
                    tries.setdefault(name, []).append(Graded(figures, graded.examples))
            ranked = {name: sorted(graded, key=_shadow_gain)[::-1] for name, graded in tries.items()}
            for name, (best, *_) in ranked.items():
                if best.examples and self.settings.out:
                    self.private |= example_file(name, str(stack), best.examples, self.encoder)
            before, after, later = (self._accuracy(scores, stack) for scores in played.aside)
            yield UpdatePoint(
                defense=str(stack),
                update_size=size,
                accuracy=after,
                accuracy_before=before,
                accuracy_later=later,
                epsilon=plan.update.privacy.epsilon if plan.update.privacy else None,
                guarantee=_guarantee(plan.update, majority_share(corpus.labels[played.target.draw.rows.ravel()])),
                broken=broken,
                attacks={name: graded[0].figures for name, graded in ranked.items()},
                other_queries={name: graded[1].figures for name, graded in ranked.items() if len(graded) > 1},
                checks=checks,
                recipe={
                    "base": plan.base.model_dump(mode="json"),
                    "update": None if self.function else plan.update.model_dump(mode="json"),
                },
            )
            self.progress.advance(2)

    def _accuracy(self, scores: np.ndarray, stack: Stack) -> Estimate | None:
        if not np.isfinite(scores).all():
            return None
        corpus, aside = self.bases.corpus, self.bases.split.aside
        decisions = served_decisions(scores, corpus.task, stack, self._rng(2))
        right = corpus.task.right(decisions, corpus.labels[aside])
        return proportion(right, np.ones_like(right), self.units[aside])


def _shadow_gain(graded: Graded) -> float:
    """How often to repeat queries is decided on shadow data too, so that the intervals need no correction."""
    return graded.figures.shadow_gain.value if graded.figures.shadow_gain else -math.inf


def _guarantee(recipe: Recipe, commonest: float) -> UpdateGuarantee | None:
    """`commonest` is the share of the commonest label in the target's updates."""
    if (plan := recipe.privacy) is None:
        return None
    from privguard.training.dp.accountant import plan_for_noise  # Opacus is slow to import

    noise, rate = plan.noise_multiplier, plan.sample_rate
    composed = {str(n): plan_for_noise(noise, rate, n * plan.steps, plan.clip, plan.delta).epsilon for n in _COMPOSED}
    # Any guess is at most e^epsilon times as likely, plus delta, as after an update on no record at all.
    ceiling = min(1.0, float(math.exp(min(plan.epsilon, 50)) * commonest + plan.delta))
    return UpdateGuarantee(
        epsilon=plan.epsilon,
        delta=plan.delta,
        accountant=plan.accountant,
        composed=composed,
        label_ceiling=ceiling if recipe.size == 1 else None,
    )
