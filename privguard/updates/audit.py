"""One audit of updates, from its settings to its report."""

import math
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch

from privguard.attacks.updates import UPDATE_ATTACKS
from privguard.attacks.updates.tokens import Tokens
from privguard.data import Encoder, load_dataset, units
from privguard.data.dataset import MULTILABEL
from privguard.data.encoding.preprocessor import Preprocessor
from privguard.defenses import parse_defenses
from privguard.errors import InputError
from privguard.evaluation.description import describe
from privguard.experiment.setup import choose_preprocessor
from privguard.experiment.workload import local_device, runner_for
from privguard.files import check_folder
from privguard.models import ModelSpec
from privguard.models.factories import find_function
from privguard.progress import Progress
from privguard.rendering.folder import REPORT_FILES, write_report
from privguard.rendering.results import UpdatesResult
from privguard.rendering.updates.plots import CAPTIONS
from privguard.rendering.updates.prose import summarise
from privguard.report.schema import FORMAT
from privguard.report.versions import versions
from privguard.settings.updates import UpdatesSettings
from privguard.tasks import task_of
from privguard.training.job import Corpus
from privguard.training.run.cores import one_core_each
from privguard.updates.bases import Bases, base_preprocessor, open_base
from privguard.updates.checks import point_checks, run_checks
from privguard.updates.experiment import UpdateExperiment
from privguard.updates.planning import choose_attacks, plan_points, suiting
from privguard.updates.split import MOST_MEMBERS, divide
from privguard.updates.workload import UpdateWorkload
from privguard.verdict.artifact import mark_unfinished

_MOST_ANSWERS = 4 * 10**8  # updates x probes x classes
_ANSWER_BYTES = 100  # that attacking them takes, with room to spare
_SMALL_MODEL = 200_000  # parameters


def run_updates(settings: UpdatesSettings, y: Any) -> UpdatesResult:
    attacks = choose_attacks(settings)
    stacks = parse_defenses(settings.defense)
    function = find_function(settings.update_fn, "update-fn")
    device = local_device(settings)
    if settings.out:
        check_folder(settings.out, [*REPORT_FILES, *(f"{name}.{kind}" for name in CAPTIONS for kind in ("png", "svg"))])
    with Progress(settings.progress) as progress:
        base_is_given = settings.base is not None
        model_spec = _model_spec(settings)
        reading: dict[str, Any] = settings.reading() | {"records": settings.records, "seed": settings.seed}
        dataset = load_dataset(settings.data, y, own_model=base_is_given, **reading)
        if dataset.text:
            raise InputError("updates reconstructs tables and images, and cannot take a column of text.")
        if dataset.task == MULTILABEL:
            raise InputError("updates attacks models with one label for each record. Give one --label.")
        task = task_of(dataset)
        _check_answers(settings, task.outputs)
        base = open_base(settings.base, dataset) if base_is_given else None
        if model_spec and not base_is_given:
            preprocessor = choose_preprocessor(model_spec, dataset, settings.augment, progress.note)
        else:
            preprocessor = base_preprocessor(base, dataset)
            progress.note(*preprocessor.notes())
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
        inputs = encoded if preprocessor.encoded else preprocessor.inputs(preprocessor.dataset)
        learner = model_spec.learner(inputs.shape[1:], task.outputs) if model_spec else None
        bases = Bases.prepare(settings, learner, base, Corpus(inputs, dataset.labels, task, split.aside, device), split)
        attacks = suiting(attacks, settings, bases)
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
        encode = partial(_as_encoded, preprocessor, encoder, inputs.shape[1:])
        small = bases.learner.parameters() < _SMALL_MODEL and not settings.preset
        # Tiny operations gain little from threads, and on a busy machine their waiting costs far more.
        with (
            runner_for(UpdateWorkload(bases, function, unit), settings, progress.note) as runner,
            one_core_each() if small else nullcontext(),
        ):
            experiment = UpdateExperiment(
                settings, bases, function, attacks, encoder, records.flatten(1), encode, unit, runner, progress
            )
            need = _ANSWER_BYTES * math.prod(_updates_and_queries(settings)) * task.outputs
            points = experiment.points(plans, need if small else None)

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
            if any(map(attack.fits, settings.sizes))
            and all(other.name != name for other in ran)
            and (bases.vocabulary or attack is not Tokens)
        },
        points=points,
        split=split.counts(),
    )
    if settings.out:
        write_report(report, settings.out, experiment.private)
    return report


def _as_encoded(
    preprocessor: Preprocessor, encoder: Encoder, shape: tuple[int, ...], guesses: np.ndarray
) -> np.ndarray:
    """From a model's own flattened inputs [..., value] to the encoding in which reconstructions are graded."""
    if preprocessor.encoded or preprocessor.layout is None:
        return guesses
    records = preprocessor.layout.undo(guesses.reshape(-1, *shape), preprocessor.dataset.features)
    return encoder.transform(records).reshape(*guesses.shape[:-1], -1)


def _model_spec(settings: UpdatesSettings) -> ModelSpec | None:
    """None if the shadow models are to be like the user's base model."""
    if settings.model is None:
        return None if settings.base is not None else ModelSpec.of("mlp", settings.hidden)
    return ModelSpec.of(settings.model, settings.hidden)


def _updates_and_queries(settings: UpdatesSettings) -> tuple[int, int]:
    updates = settings.target_updates + 7 * settings.shadow_updates // 6
    return updates, 2 * settings.probes + 2 * min(settings.sizes[-1], MOST_MEMBERS)


def _check_answers(settings: UpdatesSettings, classes: int) -> None:
    updates, probes = _updates_and_queries(settings)
    if updates * probes * classes > _MOST_ANSWERS:
        raise InputError(
            f"{updates:,} updates x {probes:,} queries x {classes:,} classes is past the limit of "
            f"{_MOST_ANSWERS:,} answers. Lower --probes or --shadow-updates."
        )
