"""A model behind its output defenses, and what an attacker who repeats queries sees of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np

from privguard.defenses import DefenderAnswers, Stack, State
from privguard.queries import Noise, Plain, Query, Replies
from privguard.tasks import ScoreKind, Served, Task

States = Mapping[str, State]


def repeat_counts(stack: Stack) -> list[float]:
    """How often an attacker asks each query: once, and as often as the service allows."""
    return sorted({1, stack.repeats()})


def shows_true_answers(stack: Stack, repeats: float) -> bool:
    """With no limit on queries, averaging recovers the true answer in the end."""
    return not stack.outputs or repeats == math.inf


def averaged(
    answers: np.ndarray, stack: Stack, repeats: int, rng: np.random.Generator, states: States | None = None
) -> np.ndarray:
    """The mean of `repeats` defended answers, with whatever can be inverted undone."""
    total = np.zeros(answers.shape)
    for _ in range(repeats):
        total += stack.answer(answers, rng, states)
    return stack.undo(total / repeats)


def served_decisions(
    scores: np.ndarray, task: Task, stack: Stack, rng: np.random.Generator, states: States | None = None
) -> np.ndarray:
    if not stack.outputs:
        return task.decide(scores)
    return task.require(Served).decide_from(stack.answer(task.answers(scores), rng, states))


def defender_queries(stack: Stack) -> list[Query]:
    """What the defender asks of their own model, to fit the output defenses."""
    return [Plain(), Noise()] if any(defense.reads_noise for defense in stack.outputs) else [Plain()]


def fit_states(stack: Stack, task: Task, replies: Replies, members: np.ndarray, non_members: np.ndarray) -> States:
    """Fit the output defenses to one model."""
    if not stack.outputs:
        return {}
    scores = replies[Plain()]["scores"]
    noise = replies[Noise()]["scores"] if Noise() in replies else scores[:0]
    return stack.fit(DefenderAnswers(*(task.answers(part) for part in (scores[members], scores[non_members], noise))))


@dataclass(frozen=True, eq=False)
class Service:
    """One model behind its output defenses."""

    replies: Replies
    task: Task
    stack: Stack
    states: States
    seed: int

    def rng(self, repeats: float) -> np.random.Generator:
        return np.random.default_rng([self.seed, int(min(repeats, 2**31))])

    def seen(self, scores: np.ndarray, repeats: float, rng: np.random.Generator) -> np.ndarray:
        """What an attacker makes of the model's true `scores`."""
        if shows_true_answers(self.stack, repeats):
            return scores
        answers = averaged(self.task.answers(scores), self.stack, int(repeats), rng, self.states)
        return self.task.require(Served).from_answers(answers)

    def served(self) -> tuple[np.ndarray, np.ndarray]:
        """What its users get: the answers [record, output], and the decisions [record]."""
        plain = self.replies[Plain()]
        if not self.stack.outputs:
            return self.task.answers(plain["scores"], cast(ScoreKind, str(plain["kind"]))), plain["decisions"]
        answers = self.stack.answer(self.task.answers(plain["scores"]), self.rng(1), self.states)
        return answers, self.task.require(Served).decide_from(answers)
