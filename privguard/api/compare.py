"""`compare`: train with and without defenses, attack, and report the trade-off."""

from os import PathLike
from typing import Any

import numpy as np

from privguard.api.results import MembershipResult
from privguard.data import Dataset, Encoder, load_dataset
from privguard.defenses import Stack, parse_defenses
from privguard.errors import ModelError
from privguard.experiment import preparing
from privguard.experiment.answer_key import Truth
from privguard.experiment.game import Game, check_models, deal, model_seeds
from privguard.experiment.suite import Suite, probes_for
from privguard.experiment.sweeping import Fleet, unmeasured_point
from privguard.files import check_folder
from privguard.models import Model, resolve_model
from privguard.progress import Progress
from privguard.rendering.folder import REPORT_FILES
from privguard.report.schema import FORMAT, Point
from privguard.report.versions import versions
from privguard.settings.compare import CompareSettings
from privguard.settings.policy import Policy
from privguard.settings.run import command_line
from privguard.settings.train import TrainSettings
from privguard.training.job import Corpus, Job
from privguard.training.recipe import Recipe
from privguard.verdict.artifact import mark_unfinished
from privguard.verdict.tradeoff import best_tradeoff, best_within

_ATTACK_WORK = 0.3  # of attacking a fleet, as a share of training it


def compare(
    data: Any = None, y: Any = None, *, config: str | PathLike[str] | None = None, **options: Any
) -> MembershipResult:
    """Train models with and without each defense, attack them, and return the report.

    `data` is a dataset's name, a path, an array with `y`, a DataFrame with `label=`, or a torch Dataset.
    `options` are the command's, such as `model="forest"`, `defense=["dp-sgd:epsilon=1,8"]` and `models=8`;
    `model` may also be a factory or an estimator. A report folder is written only with `out=`.
    """
    settings = CompareSettings.gather(config, {"data": data, **options})
    check_models(settings.models, least=4)
    stacks, policy, device = (
        parse_defenses(["none", *settings.defense]),
        settings.limits(),
        preparing.local_device(settings),
    )
    if policy and policy.fpr not in settings.fprs:
        settings = settings.model_copy(update={"fpr": [policy.fpr, *settings.fpr]})
    if settings.out:
        check_folder(settings.out, REPORT_FILES)
    with Progress(settings.progress) as progress:
        dataset = load_dataset(settings.data, y, records=settings.records, seed=settings.seed, **settings.reading())
        progress.note(*dataset.notes)
        preparing.check_answers(settings.models, dataset, settings.augment)
        game = deal(dataset, settings.models, settings.seed)
        encoder = Encoder.fit(dataset.inputs, game.aside)
        model = resolve_model(settings.model, encoder.shape, len(dataset.classes), settings.hidden)
        inputs = preparing.model_inputs(model, game.dataset, encoder)
        corpus = Corpus(inputs, game.dataset.labels, len(dataset.classes), np.flatnonzero(game.validation), device)
        plain = preparing.plain_recipe(settings, model, corpus, game.size)
        if not settings.defense:
            stacks = parse_defenses(["none", *preparing.default_sweep(model, corpus, plain, progress.note)])
        suites = {
            str(stack): Suite.choose(settings.attack, stack, game.member[2:, ~game.aside], game.pair[2:])
            for stack in stacks
        }
        fleets: dict[Recipe, list[Stack]] = {}
        for stack in stacks:
            fleets.setdefault(preparing.defended_recipe(stack, plain, model, corpus), []).append(stack)
        if settings.out:
            mark_unfinished(settings.out)
        points, ran_on = _sweep(fleets, suites, game, model, corpus, settings, progress)

    report = MembershipResult(
        format=FORMAT,
        kind="compare",
        data=preparing.describe(dataset, set_aside=int(game.aside.sum()), canaries=int(game.canary.sum())),
        model=model.name,
        summary="",
        seed=settings.seed,
        config=settings.recorded() | {"device": ran_on},
        versions=versions(),
        command=settings.command("compare", "data"),
        checks=[],
        skipped={name: why for suite in suites.values() for name, why in suite.skipped.items()},
        points=[points[str(stack)] for stack in stacks],
        fpr=settings.headline_fpr,
        references=settings.models - 2,
    )
    report = _conclude(report, policy, settings, dataset, plain if model.is_network else None)
    if settings.out:
        report.save(settings.out)
    return report


def _sweep(
    fleets: dict[Recipe, list[Stack]],
    suites: dict[str, Suite],
    game: Game,
    model: Model,
    corpus: Corpus,
    settings: CompareSettings,
    progress: Progress,
) -> tuple[dict[str, Point], str]:
    """Each point by its defense, and the kind of device that trained the models."""
    seeds, truth = model_seeds(settings.models, settings.seed), Truth(game.member, game.units, settings.fprs)
    jobs = [Job(np.flatnonzero(member), seed) for member, seed in zip(game.member, seeds, strict=True)]
    points, failures = dict[str, Point](), []
    with preparing.start_runner(model, corpus, settings, progress.note) as runner:
        probes = {
            recipe: sorted(
                {probe for stack in stacks for probe in probes_for(stack, suites[str(stack)], recipe.augment)}
            )
            for recipe, stacks in fleets.items()
        }
        new, total = (sum(runner.untrained(recipe, jobs, probes[recipe]) for recipe in fleets), len(fleets) * len(jobs))
        progress.note(
            f"The sweep needs {total} {model.name} models: {new} to train on {runner.device}, "
            f"{total - new} in "
            f"the cache. Each gets about {game.size:,} records, with {game.canary.sum():,} canaries in the pool."
        )
        progress.expect(new + _ATTACK_WORK * len(jobs) * len(suites))
        for recipe, stacks in fleets.items():
            recorded = preparing.recorded_recipe(recipe, model)
            progress.stage(f"Training {stacks[0]}")
            try:
                raw = runner.answers(recipe, jobs, probes[recipe], progress.advance)
            except ModelError as error:
                failures.append(error)
                if len(failures) == len(fleets):
                    raise failures[0] from None
                # The cause may quote the data, so it goes to the terminal and not into the report.
                progress.note(f"{stacks[0]} failed, and the sweep goes on. {error}")
                points |= {str(s): unmeasured_point(s, recipe, recorded, truth, "training failed") for s in stacks}
                continue
            fleet = Fleet(raw, seeds, recipe, recorded, game, truth, settings.headline_fpr)
            for stack in stacks:
                progress.stage(f"Attacking {stack}")
                points[str(stack)] = fleet.point(stack, suites[str(stack)])
                progress.advance(_ATTACK_WORK * len(jobs))
    return points, runner.device


def _conclude(
    report: MembershipResult, policy: Policy | None, settings: CompareSettings, dataset: Dataset, plain: Recipe | None
) -> MembershipResult:
    """With the recommendation, and the command that trains it with the recipe that was measured."""
    defense, summary = best_within(report, policy) if policy else best_tradeoff(report)
    command = None
    if defense and report.command:
        shared = settings.model_fields_set & TrainSettings.model_fields.keys() - {"data", "seed", "out", "progress"}
        recorded = settings.recorded()
        options = {name: value for name, value in recorded.items() if name in shared}
        point = report.point(defense)
        if plain:
            options |= {"epochs": point.recipe["epochs"]} | (
                {} if point.guarantee else {"batch_size": plain.batch_size}
            )
        if dataset.group and point.guarantee:
            options["one_row_per_person"] = True
        command = command_line("train", [recorded["data"]], options | {"defense": defense})
    return report.model_copy(update={"recommended": defense, "summary": summary, "train_command": command})
