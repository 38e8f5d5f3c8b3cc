"""Evidence on a model that can be queried: train references like it, and put the same questions to all."""

import math
from dataclasses import replace

import numpy as np

from privguard.bundle.private_folder import VALIDATION_SHARE
from privguard.data import Encoder, units
from privguard.errors import InputError, blame
from privguard.experiment import checks, preparing
from privguard.experiment.answer_key import brokenness
from privguard.experiment.claims import guarantee
from privguard.experiment.game import check_models, flip_coins, model_seeds
from privguard.experiment.grading import Evidence, check_sides, named_column
from privguard.experiment.opening import open_target
from privguard.experiment.suite import Service, Suite, fit_states, probes_for, query_plans
from privguard.experiment.target import Target
from privguard.models.estimators import stores_records
from privguard.progress import Progress
from privguard.report.schema import Guarantee
from privguard.settings.audit import AuditSettings
from privguard.training.fleet import rehearse
from privguard.training.job import Corpus, Job
from privguard.training.probes import PROBES
from privguard.training.recipe import Recipe

_MOST_NON_MEMBERS = 30  # for each member
_IN_SHARE = 0.4  # of --models: how many references should have trained on each record
_ENCODER_RECORDS = 20_000


def _deal(target: Target, owners: np.ndarray, settings: AuditSettings) -> tuple[np.ndarray, np.ndarray]:
    """The references' member [reference, record], and the mask of the records that they stop early on.

    A reference with more records than the target would overfit less, and understate its leak. So where members
    are the minority, references are as small as the target, and more numerous.
    """
    share = min(float(target.member.mean()), 0.5)
    count = 2 * math.ceil(settings.models / 2 * max(1, _IN_SHARE / share))
    stops = bool(target.recipe and target.recipe.patience)
    validation = (np.random.default_rng([settings.seed, 3]).random(owners.max() + 1) < VALIDATION_SHARE * stops)[owners]
    return flip_coins(owners, max(count, 2), settings.seed, share)[:count] & ~validation, validation


def _reference_recipe(target: Target, corpus: Corpus, size: int, settings: AuditSettings) -> Recipe:
    if target.recipe is None:
        recipe = preparing.plain_recipe(settings, target.model, corpus, int(target.member.sum()))
        return recipe.but(size=size, optimizer=settings.optimizer or "adam", weight_decay=settings.weight_decay or 0.0)
    # With fewer records, the same batch size, steps and noise make the likest model. It claims no guarantee.
    plan = target.recipe.privacy
    plan = plan and plan.model_copy(update={"sample_rate": min(1.0, plan.sample_rate * target.recipe.size / size)})
    return target.recipe.but(size=size, privacy=plan)


def _claim(target: Target, settings: AuditSettings) -> Guarantee | None:
    """A bundle's statement, which covers its encoder too, with the ceilings of its training."""
    claim, stated = guarantee(target.recipe.privacy if target.recipe else None, settings.fprs), target.privacy
    if claim and stated and stated.epsilon is not None and stated.delta is not None:
        larger = {"epsilon": max(claim.epsilon, stated.epsilon), "delta": max(claim.delta, stated.delta)}
        return claim.model_copy(update=larger | {"unit": stated.unit})
    return claim


def _beyond_queries(target: Target) -> str | None:
    """What the model's files give away that no query shows."""
    if stores_records(target.trained.model):
        return f"{target.name} keeps training records inside the model"
    if target.stack.outputs and math.inf not in query_plans(target.stack).values():
        return f"whoever holds the bundle can bypass {target.stack.outputs[0].name}"
    return None


def from_model(settings: AuditSettings, progress: Progress) -> Evidence:
    check_models(settings.models, least=0)
    device, target = preparing.local_device(settings), open_target(settings)
    progress.note(*target.dataset.notes)
    check_sides(target.member)
    if (most := _MOST_NON_MEMBERS * int(target.member.sum())) < (~target.member).sum():
        progress.note(f"Using a random {most:,} of the non-members, {_MOST_NON_MEMBERS} for each member.")
        kept = np.random.default_rng([settings.seed, 4]).choice(np.flatnonzero(~target.member), most, replace=False)
        target = target.take(np.union1d(np.flatnonzero(target.member), kept))
    dataset, member, stack, owners = target.dataset, target.member, target.stack, units(target.dataset)
    by = [named_column(dataset.features, column, "--by") for column in settings.by]
    coins, validation = _deal(target, owners, settings)
    corpus = Corpus(target.inputs, dataset.labels, len(dataset.classes), np.flatnonzero(validation), device)
    recipe = _reference_recipe(target, corpus, round(min(member.mean(), 0.5) * (~validation).sum()), settings)
    preparing.check_answers(len(coins) + 1, dataset, recipe.augment)
    suite = Suite.choose(settings.attack, stack, coins, np.arange(len(coins)) // 2)
    probes = sorted(probes_for(stack, suite, recipe.augment))
    with blame(f"{target.name} cannot score these records"):
        raw = {probe: PROBES[probe](target.trained.asker(corpus), corpus) for probe in probes}
    rehearse(target.model, corpus, recipe)

    *seeds, own_seed = model_seeds(len(coins) + 1, settings.seed)
    coins = coins[:0] if brokenness([raw["logits"]]) else coins
    jobs = [Job(np.flatnonzero(own), seed) for own, seed in zip(coins, seeds, strict=False)]
    with preparing.start_runner(target.model, corpus, settings, progress.note) as runner:
        new = runner.untrained(recipe, jobs, probes)
        progress.expect(new + 0.1 * len(jobs))
        progress.stage(
            f"Training {new} reference models on {runner.device}"
            + f", with {len(jobs) - new} in the cache" * (new < len(jobs))
        )
        answers = runner.answers(recipe, jobs, probes, progress.advance)
    if failed := sum(not np.isfinite(own["logits"]).all() for own in answers):
        raise InputError(f"{failed} reference models diverged. Give them the target's own recipe, or lower --lr.")

    blind = Encoder.fit(dataset.inputs, np.arange(0, len(dataset), len(dataset) // _ENCODER_RECORDS + 1))
    return Evidence(
        name=target.name,
        dataset=dataset,
        member=member,
        units=owners,
        target=Service(raw, stack, target.states, own_seed),
        references=[
            Service(own, stack, fit_states(stack, own, inside, ~inside), seed)
            for own, inside, seed in zip(answers, coins, seeds, strict=False)
        ],
        reference_member=coins,
        pair=np.arange(len(coins)) // 2,
        suite=suite,
        checks=[
            checks.shared_records(units(replace(dataset, groups=None)), member),
            checks.same_distribution(
                lambda rows: blind.transform(dataset.take(rows).inputs), dataset.labels, member, owners
            ),
        ],
        by=by,
        guarantee=_claim(target, settings),
        recipe={} if target.model.train_fn else preparing.recorded_recipe(target.recipe or recipe, target.model),
        beyond_queries=_beyond_queries(target),
    )
