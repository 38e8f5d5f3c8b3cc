"""`audit_updates`: what a model's online updates give away, and which defense stops it."""

from contextlib import nullcontext
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import torch

from privguard.api.results import UpdatesResult
from privguard.attacks.updates import UPDATE_ATTACKS
from privguard.data import Encoder, load_dataset, units
from privguard.data.intake import Intake
from privguard.defenses import parse_defenses
from privguard.errors import InputError
from privguard.experiment.description import describe
from privguard.experiment.setup import choose_intake
from privguard.experiment.workload import local_device, runner_for
from privguard.files import check_folder, claim
from privguard.models import Blueprint
from privguard.models.factories import find_function
from privguard.progress import Progress
from privguard.rendering.folder import REPORT_FILES, write_report
from privguard.rendering.updates.plots import CAPTIONS
from privguard.rendering.updates.prose import summarise
from privguard.report.schema import FORMAT
from privguard.report.versions import versions
from privguard.settings.updates import UpdatesSettings
from privguard.tasks import task_of
from privguard.training.job import Corpus
from privguard.training.run.orders import one_thread
from privguard.updates.bases import Bases, base_intake, open_base
from privguard.updates.checks import point_checks, run_checks
from privguard.updates.experiment import Experiment
from privguard.updates.planning import choose_attacks, plan_points
from privguard.updates.split import MOST_MEMBERS, divide
from privguard.updates.workload import UpdateWorkload
from privguard.verdict.artifact import mark_unfinished

_MOST_ANSWERS = 4 * 10**8  # updates x probes x classes
_SMALL_MODEL = 200_000  # parameters


def audit_updates(
    data: Any = None, y: Any = None, *, config: str | PathLike[str] | None = None, **options: Any
) -> UpdatesResult:
    """Update a model many times, attack each update from its answers before and after, and return the report.

    `data` is as for `compare`. `options` are the command's, such as `update_size=[1, 10]` and
    `defense="dp-sgd:epsilon=1,8"`. `base=` takes your own trained module, which must not have seen `data`.
    `update_fn=` takes your own update, a function of (model, x, y), and `train_fn=` your own training of the
    shadow models. Files are written only with `out=`.
    """
    settings = UpdatesSettings.gather(config, {"data": data, **options}).with_preset()
    with claim(settings.out):
        return _audit_updates(settings, y)


def _audit_updates(settings: UpdatesSettings, y: Any) -> UpdatesResult:
    attacks = choose_attacks(settings)
    stacks = parse_defenses(settings.defense)
    function = find_function(settings.update_fn, "update-fn")
    device = local_device(settings)
    if settings.out:
        check_folder(settings.out, [*REPORT_FILES, *(f"{name}.{kind}" for name in CAPTIONS for kind in ("png", "svg"))])
    with Progress(settings.progress) as progress:
        base_is_given = settings.base is not None
        blueprint = _blueprint(settings)
        reading: dict[str, Any] = settings.reading() | {"records": settings.records, "seed": settings.seed}
        dataset = load_dataset(settings.data, y, own_model=base_is_given, **reading)
        if dataset.text:
            raise InputError("updates reconstructs tables and images, and cannot take a column of text.")
        task = task_of(dataset)
        _check_answers(settings, task.outputs)
        base = open_base(settings.base, dataset) if base_is_given else None
        if blueprint and not base_is_given:
            intake = choose_intake(blueprint, dataset, settings.augment, progress.note)
        else:
            intake = base_intake(base, dataset)
            progress.note(*intake.notes())
        unit = units(dataset)
        split = divide(
            unit,
            settings.probes,
            settings.base_records,
            base_is_given,
            settings.shadow_models,
            settings.sizes[-1],
            settings.seed,
        )
        encoder = Encoder.fit(dataset.inputs, split.aside)
        encoded = np.require(encoder.transform(dataset.inputs), np.float32, ["C", "W"])
        inputs = encoded if intake.encoded else intake.inputs(intake.dataset)
        learner = blueprint.learner(inputs.shape[1:], task.outputs) if blueprint else None
        bases = Bases.prepare(settings, learner, base, Corpus(inputs, dataset.labels, task, split.aside, device), split)
        plans = plan_points(settings, stacks, bases, function, progress.note)
        order = list(dict.fromkeys(str(stack) for sharing in plans.values() for stack in sharing))
        count = len(order) * len(settings.sizes)
        progress.note(
            f"Attacking {settings.target_updates:,} updates of {bases.learner.name} on {device} at each of "
            f"{count} {'points' if count > 1 else 'point'}, after learning from {settings.shadow_updates:,} updates of "
            f"{settings.shadow_models - 1} shadow models."
        )
        if settings.out:
            mark_unfinished(settings.out)
        progress.expect(len(plans) + 2 * count)
        records = torch.from_numpy(encoded).to(device)
        encode = partial(_as_encoded, intake, encoder, inputs.shape[1:])
        small = bases.learner.parameters() < _SMALL_MODEL and not settings.preset
        # Tiny operations gain little from threads, and on a busy machine their waiting costs far more.
        with (
            runner_for(UpdateWorkload(bases, function, unit), settings, progress.note) as runner,
            one_thread() if small else nullcontext(),
        ):
            experiment = Experiment(
                settings, bases, function, attacks, encoder, records.flatten(1), encode, unit, runner, progress
            )
            points = [point for plan, sharing in plans.items() for point in experiment.points(plan, sharing)]

    points.sort(key=lambda point: (point.update_size, order.index(point.defense)))
    points = [
        point if point.broken else point.model_copy(update={"checks": [*point.checks, *point_checks(point, points)]})
        for point in points
    ]
    ran = [attack for fitting in attacks.values() for attack in fitting]
    report = UpdatesResult(
        format=FORMAT,
        kind="updates",
        data=describe(dataset, set_aside=len(split.aside)),
        model=bases.learner.name,
        summary=summarise(points),
        seed=settings.seed,
        config=settings.recorded() | {"device": runner.device},
        versions=versions(),
        command=settings.command("updates", "data"),
        checks=run_checks(settings, ran),
        skipped={
            name: "--attack left it out"
            for name, attack in UPDATE_ATTACKS.items()
            if any(map(attack.fits, settings.sizes)) and all(other.name != name for other in ran)
        },
        points=points,
        split=split.counts(),
    )
    if settings.out:
        write_report(report, settings.out, experiment.private)
    return report


def _as_encoded(intake: Intake, encoder: Encoder, shape: tuple[int, ...], guesses: np.ndarray) -> np.ndarray:
    """From a model's own flattened inputs [..., value] to the encoding in which reconstructions are graded."""
    if intake.encoded or intake.layout is None:
        return guesses
    records = intake.layout.undo(guesses.reshape(-1, *shape), intake.dataset.features)
    return encoder.transform(records).reshape(*guesses.shape[:-1], -1)


def _blueprint(settings: UpdatesSettings) -> Blueprint | None:
    """None if the shadow models are to be like the user's base model."""
    if settings.model is None:
        return None if settings.base is not None else Blueprint.of("mlp", settings.hidden)
    return Blueprint.of(settings.model, settings.hidden)


def _check_answers(settings: UpdatesSettings, classes: int) -> None:
    updates = settings.target_updates + 7 * settings.shadow_updates // 6
    probes = 2 * settings.probes + 2 * min(settings.sizes[-1], MOST_MEMBERS)
    if updates * probes * classes > _MOST_ANSWERS:
        raise InputError(
            f"{updates:,} updates x {probes:,} queries x {classes:,} classes is past the limit of "
            f"{_MOST_ANSWERS:,} answers. Lower --probes or --shadow-updates."
        )
