"""From a plan to its points: simulate the updates, train the attacker against each defense, and grade it."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch

from privguard.attacks.updates import UpdateAttack
from privguard.attacks.updates.base import STRANGERS
from privguard.attacks.updates.evidence import Attacker, Clues, Contents, Delta, Kernel, Records, Seen, Shadows
from privguard.attacks.updates.inversion import Inversion
from privguard.attacks.updates.tokens import Tokens
from privguard.data import Encoder
from privguard.data.names import listed
from privguard.defenses import DefenderAnswers, Stack
from privguard.evaluation.broken import NOT_FINITE, why_broken
from privguard.evaluation.serving import States, repeat_counts, served_decisions, shows_true_answers
from privguard.progress import Progress
from privguard.queries import Arrays
from privguard.report.updates import UpdateGuarantee, UpdatePoint, twins
from privguard.settings.updates import UpdatesSettings
from privguard.stats.estimate import Estimate
from privguard.stats.proportions import proportion
from privguard.tasks import Task
from privguard.tasks.classification import majority_share
from privguard.training.modules import seeded
from privguard.training.recipe import NetworkRecipe
from privguard.training.run.runner import Runner
from privguard.training.run.spread import spread
from privguard.training.user_function import UserFunction
from privguard.updates.bases import Bases
from privguard.updates.checks import simulation_checks
from privguard.updates.examples import example_file
from privguard.updates.grading import Graded, Truth, grade
from privguard.updates.planning import Plan
from privguard.updates.probes import probe_sets
from privguard.updates.rounds import Round, observe, served
from privguard.updates.split import Draw
from privguard.updates.workload import FIRST_SHADOW, HELD, STATE, TARGET, Play, Transfer

_COMPOSED = (1, 10, 100)
_FEW_RECORDS = 10  # past this size, the weights of fewer updates are read
_FEWEST_WEIGHED = 24


@dataclass(frozen=True, eq=False)
class _Played:
    target: Round
    held: Round
    shadows: list[Round]
    replies: list[Arrays]  # by base model

    @property
    def aside(self) -> list[np.ndarray]:
        """As `aside_logits` gives them."""
        return [self.replies[TARGET][f"aside {at}"] for at in range(3)]

    def states(self, stack: Stack, task: Task) -> list[States]:
        if not stack.is_fitted_to_a_model:
            return [{}] * len(self.replies)
        known = ([reply[name] for name in ("members", "outsiders", "noise")] for reply in self.replies)
        return [stack.fit(DefenderAnswers(*map(task.answers, scores))) for scores in known]

    def why_broken(self, task: Task, labels: np.ndarray) -> str | None:
        """`labels` are those of the records set aside. A few updates may ruin a model, but not most."""
        if not all(played.is_finite() for played in (self.target, self.held, *self.shadows)):
            return f"some models {NOT_FINITE}"
        replies = ({"scores": scores, "decisions": task.decide(scores)} for scores in self.aside[1])
        return why_broken(task, replies, labels, tolerance=0.5)


@dataclass(eq=False)
class UpdateExperiment:
    """`encoded` [record, feature] is what reconstructions are graded on. `private` collects the examples."""

    settings: UpdatesSettings
    bases: Bases
    function: UserFunction | None
    attacks: Mapping[int, Sequence[UpdateAttack]]
    encoder: Encoder
    encoded: torch.Tensor
    encode: Callable[[np.ndarray], np.ndarray]  # from the model's flattened inputs [..., value] to such records
    units: np.ndarray
    runner: Runner
    progress: Progress
    private: dict[str, bytes] = field(default_factory=dict)

    @cached_property
    def _attacker(self) -> Attacker:
        settings = self.settings
        return Attacker(self._records(self.bases.split.attacker), settings.seed, settings.input, self.bases.vocabulary)

    def _records(self, rows: np.ndarray) -> Records:
        corpus = self.bases.corpus
        tokens = corpus.x[rows].flatten(1) if self.bases.vocabulary else None
        return Records(self.encoded[rows], corpus.y[rows], corpus.task.outputs, tokens)

    def _rng(self, *purpose: int) -> np.random.Generator:
        """The same for every defense, so that points differ by their defense alone."""
        return np.random.default_rng([self.settings.seed, 7, *purpose])

    def _answers_to_copy(self, plan: Plan) -> np.ndarray | None:
        """The target's log-probabilities before the update, if its defense lets the attacker have them."""
        if self.settings.shadows != "copies" or plan.filters.is_fitted_to_a_model:
            return None
        [reply] = self.runner.replies(plan.base, self.bases.jobs()[:1], [Transfer()], lambda _: None)
        exact, seen = (served(reply[Transfer()]["scores"], one, 1, self._rng(3), {}) for one in (Stack(), plan.filters))
        return seen.numpy() if exact.isfinite().all() and torch.allclose(seen, exact, atol=0.01) else None

    def _play(self, plan: Plan) -> _Played:
        settings, size, shadows = self.settings, plan.update.size, len(self.bases.split.shadows)
        counts = [settings.target_updates, max(50, settings.shadow_updates // 6)]
        counts += [-(-settings.shadow_updates // shadows)] * shadows
        on_weights = [attack for attack in self.attacks[size] if attack.reads_weights]
        weighed = [0] * len(counts)
        if on_weights:
            most = max(settings.weight_updates * min(size, _FEW_RECORDS) // size, _FEWEST_WEIGHED)
            weighed[:3] = map(min, counts, (most, max(most // 4, _FEWEST_WEIGHED), max(most // 3, _FEWEST_WEIGHED)))
        answers = self._answers_to_copy(plan)
        query = Play(
            update=plan.update,
            filters=str(plan.filters),
            probes=settings.probes,
            counts=tuple(counts),
            weighed=tuple(weighed),
            matching_steps=next((attack for attack in on_weights if isinstance(attack, Inversion)), Inversion()).steps,
            shuffles=settings.shuffle_deltas,
            copied=None if answers is None else hashlib.sha256(answers.tobytes()).hexdigest(),
            answers=answers,
        )
        replies = [reply[query] for reply in self.runner.replies(plan.base, self.bases.jobs(), [query], lambda _: None)]
        self.progress.advance(1)
        target, held, *others = map(Round.of, replies)
        return _Played(target, held, others, replies)

    def _contents(self, draws: Sequence[Draw], records: Records, held_rows: np.ndarray) -> Contents:
        """`records` are the dataset's `held_rows`."""
        place = np.zeros(len(self.units), np.int64)
        place[held_rows] = np.arange(len(held_rows))
        rows = torch.as_tensor(place[np.concatenate([drawn.rows for drawn in draws])], device=records.x.device)
        return Contents(records, rows, np.concatenate([drawn.member for drawn in draws]))

    def _truth(self, drawn: Draw) -> Truth:
        rows = np.unique(drawn.rows)
        contents = self._contents([drawn], self._records(rows), rows)
        return Truth(contents, self.units[drawn.rows], self.units[drawn.suspects])

    def _attack_answers(self, played: _Played, stack: Stack, repeats: int) -> dict[str, Graded]:
        corpus, size = self.bases.corpus, played.target.draw.rows.shape[1]
        attacks = [attack for attack in self.attacks[size] if not attack.reads_weights]
        if not attacks:
            return {}
        states = played.states(stack, corpus.task)
        probes = probe_sets(self.settings.probe_choice, self.settings.probes)
        sides = [([played.target], states[:1]), ([played.held], states[1:2]), (played.shadows, states[2:])]
        seen = [
            observe(rounds, own, probes, stack, repeats, corpus, self._rng(1, size, index))
            for index, (rounds, own) in enumerate(sides)
        ]
        draws = [[one.draw for one in rounds] for rounds, _ in sides]
        # No shadow is solved with its own kernel, which is exact as the target's never is.
        for side, like in enumerate((HELD, FIRST_SHADOW, HELD)):
            seen[side] = replace(seen[side], kernel=self._kernel(played.replies[like], draws[side]))
        return self._grade(attacks, seen, draws)

    def _kernel(self, reply: Arrays, draws: Sequence[Draw]) -> Kernel:
        state = {name.removeprefix(STATE): torch.tensor(reply[name]) for name in reply if name.startswith(STATE)}
        shadow = self.bases.samples()[-1]
        shadow.load_state_dict(state)
        view = self.bases.view(shadow, draws[0].rows.shape[1])
        return Kernel(view, self.bases.corpus.x, np.concatenate([drawn.suspects for drawn in draws]))

    def _attack_weights(self, played: _Played) -> dict[str, Graded]:
        """No output defense stands between the weights and their holder."""
        attacks = [attack for attack in self.attacks[played.target.draw.rows.shape[1]] if attack.reads_weights]
        if attacks and not _has_tokens(played):
            attacks = [attack for attack in attacks if not isinstance(attack, Tokens)]
        if not attacks:
            return {}
        device, seen, draws = self.encoded.device, [], []
        for reply in played.replies[: FIRST_SHADOW + 1]:
            parts = {part.name: reply[f"weights {part.name}"] for part in fields(Clues)}
            parts["records"] = self.encode(parts["records"])
            clues = Clues(**{name: torch.as_tensor(values, device=device) for name, values in parts.items()})
            draws.append([Draw(*(reply[name][: len(clues)] for name in ("rows", "suspects", "member")))])
            nothing = torch.zeros(len(clues), 0, device=device)
            seen.append(Seen({}, Delta(nothing, nothing), nothing, clues))
        return self._grade(attacks, seen, draws)

    def _grade(
        self, attacks: Sequence[UpdateAttack], seen: Sequence[Seen], draws: Sequence[Sequence[Draw]]
    ) -> dict[str, Graded]:
        """`seen` and `draws` are the target's, the held-out shadow's, and the other shadows'."""
        attacker, (on_target, on_held, on_shadows) = self._attacker, seen
        truth, held = self._truth(*draws[TARGET]), self._truth(*draws[HELD])
        contents = self._contents(draws[FIRST_SHADOW], attacker.records, self.bases.split.attacker)
        shadows = Shadows(attacker, on_shadows, contents, on_held, held.contents)
        graded = {}
        for attack in attacks:
            with seeded(self.settings.seed, self.encoded.device), torch.no_grad():
                fitted = attack.fit(shadows)
                own = grade(attack, fitted, on_target, truth, attacker, self.encoder, self._strangers)
                rehearsed = grade(attack, fitted, on_held, held, attacker, None, self._strangers).figures
            figures = own.figures.model_copy(update={"choice": fitted.choice, "shadow_gain": rehearsed.gain})
            gain = rehearsed.larger_gain
            graded[attack.name] = Graded(figures, own.examples, gain.value if gain else -math.inf)
        return graded

    @cached_property
    def _strangers(self) -> torch.Tensor:
        """The records that a reconstruction must not be nearer to. The attacker's own come last."""
        split = self.bases.split
        rows = np.concatenate([split.aside, split.held.pool, split.target.pool, split.target.base, split.attacker])
        return self.encoded[rows[:STRANGERS]]

    def points(self, plans: Mapping[Plan, Sequence[Stack]], need: int | None) -> list[UpdatePoint]:
        """Other processes take some of the plans if it is known what `need` of memory each has."""

        def play(plan: Plan) -> tuple[list[UpdatePoint], dict[str, bytes]]:
            return list(self._points(plan, plans[plan])), self.private

        work = {plan: 1.0 + 2 * len(stacks) for plan, stacks in plans.items()}
        is_own_code = self.function or self.bases.learner.train_fn  # it may have effects that belong in this process
        if need and self.runner.can_be_copied and not is_own_code:
            results = spread(play, work, need, self.progress.advance)
        else:
            results = list(map(play, plans))
        self.private = {name: content for _, files in results for name, content in files.items()}
        return [point for points, _ in results for point in points]

    def _points(self, plan: Plan, stacks: Sequence[Stack]) -> Iterator[UpdatePoint]:
        corpus, size = self.bases.corpus, plan.update.size
        self.progress.stage(f"Simulating {stacks[0]}, size {size}")
        played = self._play(plan)
        broken = played.why_broken(corpus.task, corpus.labels[self.bases.split.aside])
        checks = [] if broken else simulation_checks(played.target, played.shadows)
        on_true_answers = cache(lambda: self._attack_answers(played, Stack(), 1))
        on_weights = {} if broken else self._attack_weights(played)
        for ours, theirs in twins(size).items():
            if ours in on_weights and theirs in on_true_answers():  # the weights' holder can compute those
                on_weights[ours] = _stronger(on_weights[ours], _by_answers(on_true_answers()[theirs]))
        for stack in stacks:
            self.progress.stage(f"Attacking {stack}, size {size}")
            tries: dict[str, list[Graded]] = {}
            for repeats in [] if broken else repeat_counts(stack):
                exact = shows_true_answers(stack, repeats)
                for name, graded in (
                    on_true_answers() if exact else self._attack_answers(played, stack, int(repeats))
                ).items():
                    figures = graded.figures.model_copy(
                        update={"queries": None if repeats == math.inf else int(repeats)}
                    )
                    tries.setdefault(name, []).append(replace(graded, figures=figures))
            ranked = {name: sorted(graded, key=_shadow_gain)[::-1] for name, graded in tries.items()}
            ranked |= {name: [graded] for name, graded in on_weights.items()}
            for name, (best, *_) in ranked.items():
                if best.examples and self.settings.out and not (name in on_weights and stack.outputs):
                    self.private |= example_file(name, str(stack), best.examples, self.encoder)
            before, after, later = (self._accuracy(scores, stack, played) for scores in played.aside)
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
                unread=self._unread(played),
                recipe={
                    "base": plan.base.model_dump(mode="json"),
                    "update": None if self.function else plan.update.model_dump(mode="json"),
                },
            )
            self.progress.advance(2)

    def _unread(self, played: _Played) -> str | None:
        if statistics := played.replies[TARGET].get("unread", np.zeros(0)).tolist():
            return f"no attack reads the change of {listed(statistics, 3)}. Freeze that layer, or use GroupNorm"
        if self.bases.corpus.x.is_floating_point():
            return None
        if not _has_tokens(played):
            return "inversion cannot search for token ids, and the update trains no embedding of them all"
        has_run = any(isinstance(attack, Tokens) for attack in self.attacks[played.target.draw.rows.shape[1]])
        return None if has_run else "inversion cannot search for token ids, and --attack left tokens out"

    def _accuracy(self, scores: np.ndarray, stack: Stack, played: _Played) -> Estimate | None:
        if not np.isfinite(scores).all():
            return None
        corpus, aside = self.bases.corpus, self.bases.split.aside
        decisions = served_decisions(
            scores, corpus.task, stack, self._rng(2), played.states(stack, corpus.task)[TARGET]
        )
        right = corpus.task.right(decisions, corpus.labels[aside])
        return proportion(right, np.ones_like(right), self.units[aside])


def _has_tokens(played: _Played) -> bool:
    """Whether the updates moved an embedding of the records' tokens."""
    return all(reply.get("weights tokens", np.zeros(0)).size for reply in played.replies[: FIRST_SHADOW + 1])


def _shadow_gain(graded: Graded) -> float:
    """The choice between attempts is made on shadow data too, so that the intervals need no correction."""
    return graded.on_shadow


def _stronger(first: Graded, second: Graded) -> Graded:
    """The one that does better overall, but with the other's figure for whatever that one recovers better."""
    best, other = sorted((first, second), key=_shadow_gain, reverse=True)
    pairs = zip(best.figures.columns, other.figures.columns, strict=True)
    kept: dict[str, Any] = {"columns": [max(pair, key=lambda column: _value(column.gain)) for pair in pairs]}
    if _value(other.figures.recovered_gain) > _value(best.figures.recovered_gain):
        kept |= {name: getattr(other.figures, name) for name in ("recovered", "recovered_baseline", "recovered_gain")}
    return replace(best, figures=best.figures.model_copy(update=kept))


def _value(estimate: Estimate | None) -> float:
    return estimate.value if estimate else -math.inf


def _by_answers(graded: Graded) -> Graded:
    choice = f"the true answers, {graded.figures.choice}"
    return replace(graded, figures=graded.figures.model_copy(update={"choice": choice}))


def _guarantee(recipe: NetworkRecipe, commonest: float) -> UpdateGuarantee | None:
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
