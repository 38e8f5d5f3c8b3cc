"""Which attacks run at which size, and what each defense does to the base model and to the update."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from privguard.attacks.updates import UPDATE_ATTACKS, UpdateAttack
from privguard.attacks.updates.tokens import Tokens
from privguard.defenses import Stack, parse_defenses
from privguard.errors import InputError, blame
from privguard.settings.updates import PAPER_BM_GAN, UPDATE_RECIPE, UpdatesSettings
from privguard.spec import parse
from privguard.training.dp.sensitivity import check_private
from privguard.training.job import Corpus, Job
from privguard.training.modules import dropout_layers
from privguard.training.recipe import NetworkRecipe
from privguard.training.user_function import UserFunction
from privguard.updates.bases import Bases
from privguard.updates.dense import dense_layers
from privguard.updates.simulation import Updater

_SWEEP = ["dp-sgd:epsilon=1,8", "output-noise:scale=0.01", "weight-decay:strength=0.01"]
_LEARNING_RATES = {"sgd": 0.01, "adam": 0.001}
# The fields of a recipe that the simulation honours. Regularizers also shape the base models that we train.
_REGULARIZERS = {"weight_decay", "dropout", "label_smoothing", "label_entropy", "entropy_bonus", "target_loss"}
_UPDATE_ONLY = {"privacy", "optimizer", "lr", "batch_size", "epochs", "compression"}


def choose_attacks(settings: UpdatesSettings) -> dict[int, list[UpdateAttack]]:
    """By update size. An attack that was named must fit a size, and each size needs an attack."""
    specs = settings.attack or list(UPDATE_ATTACKS)
    specs = [PAPER_BM_GAN if settings.preset and spec == "bm-gan" else spec for spec in specs]
    attacks = list(dict.fromkeys(attack for spec in specs for attack in parse(spec, "attack", UPDATE_ATTACKS)))
    for attack in attacks if settings.attack else ():
        if sum(other.name == attack.name for other in attacks) > 1:
            raise InputError(f"The {attack.name} attack is given with several settings. Give it one.")
        if not any(attack.fits(size) for size in settings.sizes):
            wanted, example = ("one record", 1) if attack.sizes == "single" else ("several records", 10)
            raise InputError(f"The {attack.name} attack is for updates of {wanted}. Use --update-size {example}.")
    chosen = {size: [attack for attack in attacks if attack.fits(size)] for size in settings.sizes}
    for size in (size for size, fitting in chosen.items() if not fitting):
        names = ", ".join(name for name, attack in UPDATE_ATTACKS.items() if attack.fits(size))
        raise InputError(f"No chosen attack fits updates of size {size}. Change --update-size, or add one of {names}.")
    return chosen


def suiting(
    attacks: dict[int, list[UpdateAttack]], settings: UpdatesSettings, bases: Bases
) -> dict[int, list[UpdateAttack]]:
    """Those that suit the model."""
    if bases.vocabulary:
        return attacks
    if settings.attack and any(Tokens() in fitting for fitting in attacks.values()):
        raise InputError(
            f"The tokens attack is for a model that trains an embedding, and {bases.learner.name} has none."
        )
    return {size: [attack for attack in fitting if attack != Tokens()] for size, fitting in attacks.items()}


@dataclass(frozen=True)
class Plan:
    """How a point's models are trained and updated. `filters` steer the search for probes."""

    base: NetworkRecipe
    update: NetworkRecipe
    filters: Stack


def _plain_update(settings: UpdatesSettings, size: int, corpus: Corpus) -> NetworkRecipe:
    return NetworkRecipe(
        size=size,
        inputs=math.prod(corpus.features.shape[1:]),
        epochs=settings.update_epochs,
        batch_size=settings.update_batch_size,
        lr=settings.update_lr or _LEARNING_RATES[settings.update_optimizer],
        optimizer=settings.update_optimizer,
        momentum=settings.update_momentum,
    )


def _plan(stack: Stack, size: int, settings: UpdatesSettings, bases: Bases, function: UserFunction | None) -> Plan:
    corpus = bases.corpus
    stack.check(bases.learner, corpus.task, updating=True)
    if bases.given is not None and (readers := [one.name for one in stack.outputs if one.reads_records]):
        raise InputError(f"{readers[0]} is fitted on the base model's training records, which --base does not give.")
    plain = _plain_update(settings, size, corpus)
    update = stack.change_recipe(plain)
    changed = {name: value for name, value in update if value != getattr(plain, name)}
    if unknown := changed.keys() - _REGULARIZERS - _UPDATE_ONLY:
        raise InputError(f"{stack} cannot be applied to an update: it sets {', '.join(sorted(unknown))}. Leave it out.")
    if changed and function:
        raise InputError(
            f"{stack} changes how an update is trained, which your update function decides. Put the defense "
            "into the function; only defenses on the answers can be swept."
        )
    if update.privacy and not any(getattr(defense, "lr", None) for defense in stack):
        update = update.but(lr=min(update.lr, _LEARNING_RATES["sgd"] if plain.optimizer == "adam" else plain.lr))
    if update.dropout and not all(dropout_layers(module) for module in bases.samples()):
        raise InputError(f"The dropout defense sets the rate of nn.Dropout layers, and {bases.learner.name} has none.")
    shared = {name: changed[name] for name in changed.keys() & _REGULARIZERS if bases.follows_recipe}
    # Noise that repeats average away does not hinder the search, so such a defense shares the plain plan.
    filters = Stack(tuple(stack.outputs) if stack.repeats() == 1 else ())
    plan = Plan(bases.recipe.but(**shared), update, filters)
    _rehearse(Updater(corpus, update, function), bases)
    return plan


def _rehearse(updater: Updater, bases: Bases) -> None:
    """One update of each kind of model, so that what cannot work is refused before any real training."""
    corpus = updater.corpus
    job = Job(np.arange(updater.recipe.size), seed=0)
    for module in bases.samples():
        if not updater.function and dense_layers(module, corpus.x.shape[1:]):
            continue
        if updater.recipe.privacy:
            check_private(module, corpus.x)
        fault = f"{bases.learner.name} cannot take an update of size {len(job.members)}"
        with blame(fault), warnings.catch_warnings(action="ignore"):
            outputs = updater.scores(updater.update(module, job), corpus.x[:2]).shape[1]
        if outputs != corpus.task.outputs:
            raise InputError(f"The updated model scores {outputs} classes, but the data has {corpus.task.outputs}.")


def plan_points(
    settings: UpdatesSettings,
    stacks: Sequence[Stack],
    bases: Bases,
    function: UserFunction | None,
    note: Callable[[str], None],
) -> dict[Plan, list[Stack]]:
    """With no `stacks` it is a small sweep, less any defense that this model cannot take, which is named."""
    for name in UPDATE_RECIPE if function else ():
        if name in settings.model_fields_set:
            raise InputError(f"--{name.replace('_', '-')} has no effect beside an update function. Leave one out.")
    plans: dict[Plan, list[Stack]] = {}
    for stack in parse_defenses(["none", *(map(str, stacks) if stacks else _SWEEP)]):
        try:
            sized = [_plan(stack, size, settings, bases, function) for size in settings.sizes]
        except InputError as error:
            if stacks or not stack.defenses:
                raise
            note(f"Leaving {stack} out of the sweep. {error}")
            continue
        for plan in sized:
            plans.setdefault(plan, []).append(stack)
    return plans
