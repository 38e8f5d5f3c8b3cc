"""From the user's options and a defense to a recipe that is known to work."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from privguard.data.dataset import LANGUAGE_MODEL
from privguard.defenses import Stack, parse_defenses, usual_sweep
from privguard.errors import InputError
from privguard.evaluation.utility import Scoring
from privguard.models import Learner
from privguard.models.base import Pilot, R
from privguard.models.model_spec import is_pretrained
from privguard.settings.run import RecipeSettings
from privguard.training.job import Corpus, Job
from privguard.training.recipe import RECIPE_OPTIONS, Recipe

_WATCHED_SHARE = 0.2
_AROUND_A_FUNCTION = {"hyperparameters", "dropout", "coarsen", "strip", "strip_factor"}  # before or after training


def plain_recipe(settings: RecipeSettings, learner: Learner[R], corpus: Corpus, size: int) -> R:
    chosen = {name: getattr(settings, name, None) for name in RECIPE_OPTIONS}
    if getattr(settings, "samples_persons", False):
        chosen["persons"] = (
            size if corpus.groups is None else round(size * len(set(corpus.groups)) / len(corpus.groups))
        )
    return learner.recipe(size, corpus, augment=settings.augment, **chosen)


def defended_recipe(stack: Stack, plain: Recipe, learner: Learner, corpus: Corpus) -> Recipe:
    stack.check(learner, corpus.task)
    recipe = stack.change_recipe(plain)
    if learner.train_fn and {name for name, value in recipe if value != getattr(plain, name)} - _AROUND_A_FUNCTION:
        raise InputError(f"{stack} changes the training, which is left to --train-fn. Give one or the other.")
    learner.rehearse(corpus, recipe)
    return recipe


def recorded(recipe: Recipe, learner: Learner) -> dict[str, Any]:
    """The part of the recipe that the learner follows, for the report."""
    return recipe.model_dump(mode="json", include={"size", *_AROUND_A_FUNCTION} if learner.train_fn else None)


def pinned_options(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """What keeps a measured recipe as it was on more records, which the defaults follow. DP-SGD picks its batches."""
    names = ["epochs"] if recipe.get("privacy") else ["epochs", "batch_size"]
    return {name: recipe[name] for name in names if name in recipe}


def sets_epochs(settings: RecipeSettings, corpus: Corpus) -> bool:
    """Whether a pilot may choose them: for privguard's own network on a table or on features, if the user did not."""
    model = getattr(settings, "model", None)
    is_head = (
        is_pretrained(model) and settings.task != LANGUAGE_MODEL and getattr(settings, "tune", None) in (None, "head")
    )
    is_mlp = isinstance(model, str) and model.lower() == "mlp"
    return (is_head or is_mlp) and corpus.features.ndim == 2 and settings.epochs is None


def pilot_run(scoring: Scoring, corpus: Corpus, job: Job, held_out: np.ndarray, epochs: bool = False) -> Pilot:
    """`held_out` are indices of records that are not among the job's."""
    task, labels = corpus.task, corpus.labels[held_out]

    def gain(scores: np.ndarray) -> float:
        outcomes = scoring.outcomes(labels, task.answers(scores), task.decide(scores), held_out)
        return scoring.headline(outcomes) - scoring.guessing(labels) if np.isfinite(scores).all() else -np.inf

    return Pilot(job, held_out, gain, sets_epochs=epochs)


def pilot_within(scoring: Scoring, corpus: Corpus, job: Job, units: np.ndarray, epochs: bool = False) -> Pilot:
    """On most of the job's own records, and judged on the rest."""
    watched = (job.rng("pilot").random(units.max() + 1) < _WATCHED_SHARE)[units[job.members]]
    return pilot_run(scoring, corpus, replace(job, members=job.members[~watched]), job.members[watched], epochs)


def default_sweep(plain: Recipe, learner: Learner, corpus: Corpus, note: Callable[[str], None]) -> list[str]:
    """The defenses worth trying on this kind of model. One that the user's model cannot take is named aloud."""
    learner.rehearse(corpus, plain)  # a fault of the model itself is an error
    sweep = []
    for spec in usual_sweep(learner):
        try:
            defended_recipe(parse_defenses([spec])[0], plain, learner, corpus)
        except InputError as error:
            note(f"Leaving {spec} out of the sweep. {error}")
        else:
            sweep.append(spec)
    return sweep
