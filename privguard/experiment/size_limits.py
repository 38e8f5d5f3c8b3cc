"""Refusing an experiment that is too large, before it starts."""

import math
from collections.abc import Collection

from scipy.sparse import issparse

from privguard.data import Features
from privguard.defenses import Stack
from privguard.errors import InputError
from privguard.game.game import Game
from privguard.inspection.solving_size import solving_bytes
from privguard.memory import MEMORY_REMEDY, check_memory, encoding_need, peak_need
from privguard.models import Learner
from privguard.models.learners.networks import NetworkLearner
from privguard.queries import Augmented
from privguard.tasks import Boostable, Task
from privguard.tasks.multilabel import Multilabel
from privguard.training.recipe import EstimatorRecipe, Recipe

MOST_ANSWERS = 2 * 10**9  # models x records x outputs


def _queries(augment: bool) -> int:
    return 1 + Augmented.VIEWS if augment else 1


def check_answers(models: int, records: int, outputs: int, augment: bool = False) -> None:
    queries = _queries(augment)
    if models * records * outputs * queries > MOST_ANSWERS:
        views = f" x {queries} augmented queries" if augment else ""
        raise InputError(
            f"{models} models x {records:,} records x {outputs:,} classes{views} is past the limit of "
            f"{MOST_ANSWERS:,} answers. Lower --models, or use fewer records."
        )


def check_room_to_encode(records: int, shape: tuple[int, ...]) -> None:
    values = math.prod(shape)
    what = f"Encoding {records:,} records of {values:,} values"
    check_memory(encoding_need(records, values), what, "Use fewer records, or smaller ones.")


def _values(inputs: Features) -> int:
    """In each record. A sparse matrix stores two for each cell."""
    return 2 * inputs.nnz // inputs.shape[0] if issparse(inputs) else math.prod(inputs.shape[1:])


def joint_need(learner: Learner, inputs: Features, task: Task, recipe: Recipe) -> int:
    """The bytes that the joint attack takes on one estimator. A network's are part of `peak_need`."""
    if not isinstance(recipe, EstimatorRecipe):
        return 0
    rounds = recipe.rounds.stored if recipe.rounds else None
    scores = task.free_scores if isinstance(task, Boostable) else task.outputs
    labels = task.outputs if isinstance(task, Multilabel) else 1
    return solving_bytes(learner.sample, inputs.shape[0], _values(inputs), scores, rounds, labels)


def check_room_to_play(
    game: Game,
    learner: Learner,
    inputs: Features,
    recipes: Collection[Recipe],
    stacks: Collection[Stack],
    solves: bool,
) -> int:
    """The bytes that it takes.

    `solves` says that the joint attack runs. One model's must fit, since they take turns where room is short.
    """
    models, records = game.member.shape
    need = peak_need(
        models=models,
        records=records,
        outputs=game.task.outputs,
        queries=max(_queries(recipe.is_augmented) for recipe in recipes),
        values=_values(inputs),
        parameters=learner.parameters() if isinstance(learner, NetworkLearner) else 0,
        output_defenses=any(stack.outputs for stack in stacks),
        dp=any(recipe.privacy for recipe in recipes),
        in_turn=len(game.targets) > 1,
    )
    what = f"Training and attacking {models} models on {records:,} records of {game.task.outputs:,} classes"
    check_memory(need, what, "Lower --models, or use fewer records.")
    if solves:
        need += max(joint_need(learner, inputs, game.task, recipe) for recipe in recipes)
        check_memory(need, f"{what}, with the joint attack,", MEMORY_REMEDY)
    return need
