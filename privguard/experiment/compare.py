"""One comparison of defenses, from its settings to its report."""

from typing import Any

from privguard.data import Dataset
from privguard.data.dataset import LANGUAGE_MODEL
from privguard.defenses import parse_defenses
from privguard.evaluation.description import describe
from privguard.experiment.experiment import Experiment
from privguard.experiment.recipes import default_sweep, pinned_options
from privguard.experiment.setup import (
    choose_model_spec,
    load_records,
    original_of,
    with_original,
)
from privguard.experiment.sweep import Sweep
from privguard.experiment.workload import local_device, start_runner
from privguard.files import check_folder
from privguard.game.game import check_models
from privguard.models import ModelSpec
from privguard.progress import Progress
from privguard.rendering.folder import REPORT_FILES
from privguard.rendering.results import MembershipResult
from privguard.report.schema import FORMAT, Point
from privguard.report.versions import versions
from privguard.settings.compare import CompareSettings
from privguard.settings.policy import Policy, check_extraction_limit
from privguard.settings.run import AttackSettings, command_line
from privguard.settings.train import TrainSettings
from privguard.verdict.artifact import mark_unfinished
from privguard.verdict.tradeoff import best_tradeoff, best_within

_NOT_PASSED_ON = {"data", "seed", "out", "progress", "models", "attack"}


def run_compare(settings: CompareSettings, y: Any) -> MembershipResult:
    check_models(settings.models, least=4)
    policy = settings.limits()
    local_device(settings)
    settings = settings.measuring_for(policy)
    stacks = parse_defenses(["none", *settings.defense], settings.headline_fpr)
    if settings.out:
        check_folder(settings.out, REPORT_FILES)

    with Progress(settings.progress) as progress:
        settings = with_original(settings, progress.note)
        check_extraction_limit(policy, settings.task == LANGUAGE_MODEL)
        if settings.task == LANGUAGE_MODEL:  # each target then has one pair of references
            settings = settings.with_usual_models(4)
        model_spec = choose_model_spec(settings.model, settings, progress)
        dataset = load_records(settings, settings.data, y, model_spec, records=settings.records, seed=settings.seed)
        if original := original_of(settings):
            dataset = original.in_its_terms(dataset)
        experiment = Experiment.prepare(dataset, model_spec, settings, progress.note)
        if not settings.defense:
            stacks = parse_defenses(
                ["none", *default_sweep(experiment.plain, experiment.learner, experiment.corpus, progress.note)]
            )
        sweeps = []
        for model in dict.fromkeys(stack.model for stack in stacks):
            own = experiment
            if model:
                own = Experiment.prepare(dataset, ModelSpec.of(model), settings.for_built_in(model), lambda *_: None)
            sweeps.append((own, Sweep(own, [stack for stack in stacks if stack.model == model], settings.attack)))
        if settings.out:
            mark_unfinished(settings.out)
        points: dict[str, Point] = {}
        devices = []
        for own, sweep in sweeps:
            with start_runner(own.learner, own.corpus, settings, progress.note) as runner:
                sweep.announce(runner, progress)
                points |= {point.defense: point for point in sweep.run(runner, progress)}
                devices.append(runner.device)

    report = sweep_report(experiment, dataset, [points[str(stack)] for stack in stacks], settings, "compare")
    skipped = {name: why for _, sweep in sweeps for name, why in sweep.skipped.items()}
    report = report.model_copy(update={"skipped": skipped, "config": report.config | {"device": devices[0]}})
    report = _conclude(report, policy, settings, dataset)
    if settings.out:
        report.save(settings.out)
    return report


def sweep_report(
    experiment: Experiment, dataset: Dataset, points: list[Point], settings: AttackSettings, command: str
) -> MembershipResult:
    """It has no summary yet."""
    game = experiment.game
    return MembershipResult(
        format=FORMAT,
        kind="compare",
        data=describe(dataset, set_aside=int(game.aside.sum()), canaries=int(game.canary.sum())),
        model=experiment.learner.name,
        backbone=experiment.learner.origin,
        summary="",
        seed=settings.seed,
        config=settings.recorded(),
        versions=versions(),
        command=settings.command(command, "data"),
        checks=[],
        skipped={},
        points=points,
        fpr=settings.headline_fpr,
        references=len(game.member) - 2,
        **experiment.scoring.recorded(dataset.labels),
    )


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
        options |= {} if settings.train_fn else pinned_options(point.recipe)
        if dataset.group and point.guarantee:
            options |= {"group": dataset.group, "one_row_per_person": None if dataset.is_language else True}
        command = command_line("train", [recorded["data"]], options | {"defense": defense})
    return report.model_copy(update={"recommended": defense, "summary": summary, "train_command": command})
