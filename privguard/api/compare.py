"""`compare`: train with and without defenses, attack, and report the trade-off."""

from os import PathLike
from typing import Any

import numpy as np

from privguard.api.results import MembershipResult
from privguard.data import Dataset
from privguard.data.intake import input_columns
from privguard.defenses import parse_defenses
from privguard.experiment.description import describe
from privguard.experiment.game import check_models, deal
from privguard.experiment.recipes import default_sweep, plain_recipe
from privguard.experiment.secrets import SecretColumn
from privguard.experiment.setup import (
    choose_blueprint,
    choose_intake,
    learner_and_inputs,
    load_records,
    with_user_function,
)
from privguard.experiment.size_limits import check_answers
from privguard.experiment.subgroups import by_columns
from privguard.experiment.sweep import Sweep
from privguard.experiment.utility import Yardstick
from privguard.experiment.workload import local_device
from privguard.files import check_folder, claim
from privguard.progress import Progress
from privguard.rendering.folder import REPORT_FILES
from privguard.report.schema import FORMAT
from privguard.report.versions import versions
from privguard.settings.compare import CompareSettings
from privguard.settings.policy import Policy
from privguard.settings.run import command_line
from privguard.settings.train import TrainSettings
from privguard.tasks import task_of
from privguard.training.job import Corpus
from privguard.verdict.artifact import mark_unfinished
from privguard.verdict.tradeoff import best_tradeoff, best_within

_NOT_PASSED_ON = {"data", "seed", "out", "progress", "models", "attack"}


def compare(
    data: Any = None, y: Any = None, *, config: str | PathLike[str] | None = None, **options: Any
) -> MembershipResult:
    """Train models with and without each defense, attack them, and return the report.

    `data` is a dataset's name, a path, an array with `y`, a DataFrame with `label=`, or a torch Dataset.
    `options` are the command's, such as `model="forest"`, `defense=["dp-sgd:epsilon=1,8"]` and `models=8`;
    `model` may also be a factory or an estimator. A report folder is written only with `out=`.
    """
    settings = CompareSettings.gather(config, {"data": data, **options})
    with claim(settings.out):
        return _compare(settings, y)


def _compare(settings: CompareSettings, y: Any) -> MembershipResult:
    check_models(settings.models, least=4)
    stacks = parse_defenses(["none", *settings.defense])
    policy = settings.limits()
    device = local_device(settings)
    settings = settings.measuring_for(policy)
    if settings.out:
        check_folder(settings.out, REPORT_FILES)
    with Progress(settings.progress) as progress:
        blueprint = choose_blueprint(settings.model, settings, progress)
        dataset = load_records(settings, settings.data, y, blueprint, records=settings.records, seed=settings.seed)
        task = task_of(dataset, standardised=blueprint.is_ours and not settings.train_fn)
        yardstick = Yardstick.choose(task, dataset.labels, settings.metric, by_columns(dataset, settings.by))
        check_answers(settings.models, len(dataset), task.outputs, settings.augment)
        intake = choose_intake(blueprint, dataset, settings.augment, progress.note)
        game = deal(intake.dataset, task, settings.models, settings.seed)
        encoder = intake.fit_encoder(game.aside)
        learner, inputs = learner_and_inputs(blueprint, intake, game.dataset, encoder, task)
        learner = with_user_function(learner, settings)
        validation, aside = np.flatnonzero(game.validation), np.flatnonzero(game.aside)
        corpus = Corpus(inputs, game.dataset.labels, task, validation, device, aside, dataset.groups)
        plain = plain_recipe(settings, learner, corpus, game.size)
        if not settings.defense:
            stacks = parse_defenses(["none", *default_sweep(plain, learner, corpus, progress.note)])
        columns = input_columns(inputs, intake.layout, encoder)
        secrets = [SecretColumn.prepare(column, dataset, columns, game) for column in settings.secret]
        sweep = Sweep(game, learner, corpus, plain, stacks, settings, yardstick, secrets)
        if settings.out:
            mark_unfinished(settings.out)
        points, ran_on = sweep.run(progress)

    report = MembershipResult(
        format=FORMAT,
        kind="compare",
        data=describe(dataset, set_aside=int(game.aside.sum()), canaries=int(game.canary.sum())),
        model=learner.name,
        backbone=learner.origin,
        summary="",
        seed=settings.seed,
        config=settings.recorded() | {"device": ran_on},
        versions=versions(),
        command=settings.command("compare", "data"),
        checks=[],
        skipped=sweep.skipped,
        points=points,
        fpr=settings.headline_fpr,
        references=settings.models - 2,
        **yardstick.recorded(dataset.labels),
    )
    report = _conclude(report, policy, settings, dataset)
    if settings.out:
        report.save(settings.out)
    return report


def _conclude(
    report: MembershipResult, policy: Policy | None, settings: CompareSettings, dataset: Dataset
) -> MembershipResult:
    """With the recommendation, and the command that trains it with the recipe that was measured."""
    defense, summary = best_within(report, policy) if policy else best_tradeoff(report, settings.queries_only)
    command = None
    if defense and report.command:
        shared = settings.model_fields_set & TrainSettings.model_fields.keys() - _NOT_PASSED_ON
        recorded = settings.recorded()
        options = {name: value for name, value in recorded.items() if name in shared}
        point = report.point(defense)
        # The defaults follow the number of records, and `train` has more of them. DP-SGD picks its own batches.
        pinned = ["epochs"] if point.guarantee else ["epochs", "batch_size"]
        options |= {name: point.recipe[name] for name in pinned if name in point.recipe and not settings.train_fn}
        if dataset.group and point.guarantee:
            options |= {"group": dataset.group, "one_row_per_person": True}
        command = command_line("train", [recorded["data"]], options | {"defense": defense})
    return report.model_copy(update={"recommended": defense, "summary": summary, "train_command": command})
