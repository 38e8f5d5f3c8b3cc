"""The shape of a membership attack."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import ClassVar, Literal

import numpy as np

from privguard.attacks.membership.answers import Answers, References
from privguard.inspection.queries import File, Sums
from privguard.models import Learner
from privguard.queries import Query, Replies
from privguard.spec import Part
from privguard.tasks import Task

Need = Literal["answers", "records", "file"]
"""What an attacker must hold: the model's answers, the records themselves, or the model's file."""

Scorer = Callable[[Answers], np.ndarray]
"""From a target's answers to one score per record; higher means member."""


class Attack(Part):
    """Learns from reference models, then scores targets. It is never told a target's membership."""

    needs: ClassVar[tuple[Need, ...]] = ("answers",)
    task: ClassVar[str | None] = None  # the name of the one task that it suits, if not all
    needs_out: ClassVar[bool] = True  # references that did not train on the record
    needs_in: ClassVar[bool] = True  # references that did
    min_pairs: ClassVar[int] = 1
    solves: ClassVar[bool] = False  # it reads `Answers.solved`, and its needs apply to the references that have it
    most_pairs: ClassVar[int | None] = None  # that play the target, if it is too costly for all
    adaptive: ClassVar[bool] = False  # runs by default only where a defense calls for it
    gains_from_file: ClassVar[bool] = False  # it needs no file, and is run again for an attacker who has one
    reads_linear_answers: ClassVar[bool] = False  # it needs only what a linear model's answers give away of its file
    decides: ClassVar[bool] = False  # a score above zero is the attack's own claim of membership

    @classmethod
    def suits(cls, task: Task) -> bool:
        return cls.task in (None, task.name)

    @classmethod
    def is_called_for(cls, learner: Learner) -> bool:
        """Whether such models cannot be cleared without it."""
        return False

    def why_idle(self, replies: Sequence[Replies], beside: Collection["Attack"], holds_file: bool) -> str | None:
        """Why models with these replies leave it nothing to do, `beside` the other attacks."""
        return None

    @abstractmethod
    def calibrate(self, references: References) -> Scorer: ...

    def signal(self, answers: Answers) -> np.ndarray | None:
        """The evidence [record] that it rests on most, from this model alone. It picks the most exposed records."""
        return answers.phi

    def queries(self) -> list[Query]:
        """What it asks of a model besides its answers on the records as they are."""
        if self.solves:
            return [Sums()]
        return [File()] if "file" in self.needs else []

    def obstacle(self, member: np.ndarray, pair: np.ndarray) -> str | None:
        """Why references with this `member` [model, scored record] and `pair` [model] will not do."""
        if self.min_pairs and not len(member):
            return "it needs reference models"
        if len(np.unique(pair)) < self.min_pairs:
            return f"it needs {self.min_pairs} pairs of reference models"
        if self.needs_out and member.all(axis=0).mean() > 0.25:
            return "over a quarter of the records are in every reference model's training set"
        if self.needs_in and member.any(axis=0).mean() < 0.75:
            return "over a quarter of the records are in no reference model's training set"
        return None
