"""The shape of a defense, and stacks of them."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, cast

import numpy as np

from privguard.errors import InputError
from privguard.models import LEARNERS, Learner
from privguard.models.base import R
from privguard.settings.run import Tune
from privguard.spec import Part
from privguard.tasks import Served, Task
from privguard.training.recipe import PrivacyPlan, Recipe

UPDATES = "updates"

_MISFIT = "{defense} is for another family of models than {model}."
_MISFITS = {
    UPDATES: "{defense} acts on one update of a model. Use it with privguard updates.",
    "networks": "{defense} needs a torch model trained by gradient steps, and {model} is not one. "
    "Use dp-trees or --model mlp, or regularize it with hyperparameter:NAME=VALUE.",
    "language-models": "{defense} is for a language model, and {model} is not one.",
    "estimators": "{defense} is for scikit-learn estimators, and {model} is not one. "
    "For a torch model, use weight-decay, dropout, label-smoothing or early-stopping.",
}
State = Mapping[str, np.ndarray]
"""What an output defense learned from the model that it guards."""


@dataclass(frozen=True, eq=False)
class DefenderAnswers:
    """What a defender knows of their own model: its probabilities [record, class] on three sets of inputs."""

    members: np.ndarray
    non_members: np.ndarray
    random: np.ndarray  # empty unless a defense has `reads_noise`


class Defense(Part):
    """Changes the recipe, or the answers, or both."""

    suits: ClassVar[str] = "networks"  # a family of models, "all", or UPDATES
    task: ClassVar[str | None] = None  # the name of the one task that it suits, if not all
    model: ClassVar[str | None] = None  # a built-in model that it trains in place of the user's
    calls_for: ClassVar[tuple[str, ...]] = ()  # adaptive attacks, which then run by default

    def change_recipe(self, recipe: Any) -> Recipe:
        """It is given the recipe of the family that it `suits`."""
        return cast(Recipe, recipe)

    def at_fpr(self, fpr: float) -> Self:
        """As it is meant in a run with that headline FPR."""
        return self

    @classmethod
    def sweep(cls, learner: Learner) -> list[str]:
        """The specs that `compare` tries by default on a model that it suits."""
        return []

    @classmethod
    def ladders(cls, learner: Learner) -> list[list[str]]:
        """What `release` searches, if it has no guarantee: lists of specs, each from the mildest to the strongest."""
        return []


class OutputDefense(Defense):
    """Changes the answers of models that are already trained."""

    suits: ClassVar[str] = "all"
    reads_noise: ClassVar[bool] = False  # whether `fit` needs the model's answers on random inputs
    reads_records: ClassVar[bool] = False  # whether its state depends on records, outside any guarantee

    def fit(self, own: DefenderAnswers) -> State:
        return {}

    @abstractmethod
    def answer(self, probabilities: np.ndarray, rng: np.random.Generator, state: State) -> np.ndarray:
        """What the service returns for true probabilities [..., class], or for a regressor's answers [..., 1]."""

    def undo(self, answers: np.ndarray) -> np.ndarray:
        """What an attacker who knows this defense can rebuild of the true probabilities."""
        return answers

    def repeats(self) -> float:
        """How often an attacker can usefully repeat a query: 1 if answers never vary, inf with no limit."""
        return 1


class Masking(OutputDefense):
    """Hides the model's confidence and keeps its label."""

    task = "classification"
    calls_for = ("label-only",)


def tuned_part(learner: Learner) -> Tune | None:
    """What it trains of a pretrained model, if it starts from one."""
    return learner.origin.tune if learner.origin else None


def _priced(plan: PrivacyPlan) -> PrivacyPlan:
    """A plugin may have edited the plan, so its epsilon is worked out again from what will be carried out."""
    from privguard.training.dp.accountant import reprice  # Opacus is slow to import

    return reprice(plan)


@dataclass(frozen=True)
class Stack:
    """The defenses of one point, applied in order. With none it is the undefended model."""

    defenses: tuple[Defense, ...] = ()

    def __str__(self) -> str:
        return "+".join(map(str, self.defenses)) or "none"

    def __iter__(self) -> Iterator[Defense]:
        return iter(self.defenses)

    @property
    def outputs(self) -> list[OutputDefense]:
        return [defense for defense in self if isinstance(defense, OutputDefense)]

    @property
    def model(self) -> str | None:
        return next((defense.model for defense in self if defense.model), None)

    @property
    def is_fitted_to_a_model(self) -> bool:
        return any(defense.reads_noise or defense.reads_records for defense in self.outputs)

    def check(self, learner: Learner, task: Task, updating: bool = False) -> None:
        for defense in self:
            if defense.task not in (None, task.name):
                raise InputError(f"{defense.name} is for {defense.task}, and this is {task.name}.")
            if isinstance(defense, OutputDefense) and not isinstance(task, Served):
                raise InputError(f"{defense.name} changes the answers, which no defense can for {task.name}.")
            if not (defense.suits in ("all", UPDATES if updating else "all") or learner.is_of(defense.suits)):
                raise InputError(_MISFITS.get(defense.suits, _MISFIT).format(defense=defense.name, model=learner.name))

    def outline(self) -> Recipe:
        """What it does to a made-up recipe, before any record is read. `check` refuses defenses of two families."""
        learner = max(LEARNERS, key=lambda learner: sum(learner.is_of(defense.suits) for defense in self))
        own = Stack(tuple(defense for defense in self if defense.suits == "all" or learner.is_of(defense.suits)))
        return own.change_recipe(learner.recipe_type(size=100))

    def change_recipe(self, recipe: R) -> R:
        for defense in self:
            recipe = cast(R, defense.change_recipe(recipe))
        recipe.check()
        return recipe.but(privacy=_priced(recipe.privacy)) if recipe.privacy else recipe

    def fit(self, own: DefenderAnswers) -> dict[str, State]:
        """Each output defense's state, by its name."""
        return {defense.name: defense.fit(own) for defense in self.outputs}

    def answer(
        self, probabilities: np.ndarray, rng: np.random.Generator, states: Mapping[str, State] | None = None
    ) -> np.ndarray:
        for defense in self.outputs:
            if states is None and (defense.reads_noise or defense.reads_records):
                raise InputError(f"{defense.name} is fitted to one trained model, and cannot be used here.")
            probabilities = defense.answer(probabilities, rng, (states or {}).get(defense.name, {}))
        return probabilities

    def undo(self, answers: np.ndarray) -> np.ndarray:
        for defense in reversed(self.outputs):
            answers = defense.undo(answers)
        return answers

    def repeats(self) -> float:
        return max((defense.repeats() for defense in self.outputs), default=1)
