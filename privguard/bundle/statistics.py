"""What a bundle says of the data besides its weights: the encoder, the classes and the size."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from privguard.bundle.holdout import drops_copies, public_view
from privguard.data import Categorical, Dataset, Encoder, Numeric, match_names
from privguard.data.copies import Twins
from privguard.data.declared import Declared
from privguard.data.encoder import as_table, categories, noisy_center
from privguard.data.intake import Intake
from privguard.data.labels import MAYBE_MISSING
from privguard.data.names import listed
from privguard.errors import InputError
from privguard.progress import Progress
from privguard.settings.train import TrainSettings
from privguard.tasks import Regression, Task, task_of
from privguard.tasks.class_order import relabel
from privguard.training.recipe import PrivacyPlan

_FEWEST_TO_NAME = 5  # a category with fewer persons is not written into a bundle
_FEWEST_LONE_LABELS = 10
ENCODER_DELTA = 1e-7
_ENCODER_EPSILON = 1.0
_PLAIN_CENTER_NOISE = 5.0  # with it, the center alone finds under 1.7% of the members at 1% FPR
_CLASS_SHARE = 0.5  # of the budget, beside a center


@dataclass(frozen=True, eq=False)
class Statistics:
    """What the bundle says of the data besides the weights."""

    dataset: Dataset  # with the bundle's classes, and typed as its encoder reads it
    encoder: Encoder | None
    size: int
    epsilon: float = 0.0
    delta: float = 0.0
    label: Numeric | None = None  # in regression, its center and scale if they were learned privately

    def task(self, member: np.ndarray, standardised: bool) -> Task:
        if self.label:
            return Regression(self.label.center, self.label.scale, standardised)
        return task_of(self.dataset.take(np.flatnonzero(member)), standardised)


def _as_read(dataset: Dataset, encoder: Encoder) -> Dataset:
    """With the encoder's reading of a text file in place of the types that were guessed from whole columns."""
    if dataset.cells is None:
        return dataset
    columns = dict(as_table(dataset.features).items())
    for column in encoder.columns:
        cells = dataset.cells[column.name]
        columns[column.name] = column.read(cells) if isinstance(column, Numeric) else cells
    return replace(dataset, features=pd.DataFrame(columns))


def _common_categories(column: Categorical, cells: pd.Series, persons: np.ndarray, twins: Twins) -> Categorical:
    codes, names = categories(cells)
    slots = np.array([-1 if place is None else place for place in match_names(names, column.values)])[codes]
    common = []
    for slot, value in enumerate(column.values):
        rows = np.flatnonzero(slots == slot)
        sets = np.unique(twins.ids[rows])
        if len(sets) < _FEWEST_TO_NAME:  # copies of a record are one person, whatever their ids
            copied = sets[twins.are_copies(sets)]
            rows = np.union1d(rows[~np.isin(twins.ids[rows], copied)], twins.first[copied])
        if len(np.unique(persons[rows])) >= _FEWEST_TO_NAME:
            common.append(value)
    return Categorical(name=column.name, values=tuple(common))


def learn_plainly(dataset: Dataset, member: np.ndarray, settings: TrainSettings) -> Statistics:
    """From the members, without the categories that only a few persons have."""
    written = dataset.as_written()
    encoder = Encoder.fit(written.inputs, member, settings.decimal, dataset.text)
    columns = list(encoder.columns)
    if any(isinstance(column, Categorical) for column in columns):
        members = written.take(np.flatnonzero(member))
        persons = np.arange(len(members)) if members.groups is None else members.groups
        twins = Twins(members)
        for at, (_, cells) in enumerate(as_table(members.inputs).items()):
            if isinstance(column := columns[at], Categorical):
                columns[at] = _common_categories(column, cells, persons, twins)
    encoder = encoder.model_copy(update={"columns": columns})
    return Statistics(_as_read(dataset, encoder), encoder, int(member.sum()))


def learn_center(intake: Intake, member: np.ndarray) -> Statistics:
    """With no guarantee too, the members' exact mean would leak where no attack looks. So it gets a little noise.

    The noise follows from the members, and so repeats with them, but not from a seed that can be guessed.
    """
    features = intake.inputs(intake.dataset.take(np.flatnonzero(member)))
    rng = np.random.default_rng(list(hashlib.sha256(features.tobytes()).digest()))
    encoder = noisy_center(features, len(features), _PLAIN_CENTER_NOISE, rng)
    return Statistics(intake.dataset, encoder, len(features))


def _check_text(dataset: Dataset, settings: TrainSettings) -> None:
    """What its cells look like must not decide which column a pretrained model reads."""
    if settings.text is None and dataset.is_table and len(public_view(dataset, with_ids=False).visible.columns) > 1:
        raise InputError(f"Under dp-sgd the data may not choose the column of text. Give --text '{dataset.text}'.")


def _check_declared_classes(declared: Declared) -> None:
    """Among numbers these words mean "no label", and one record with a word for its label would end that."""
    names = [str(name).lower() for name in declared.classes]
    if any(name.isdigit() for name in names) and (unclear := MAYBE_MISSING.intersection(names)):
        raise InputError(f"Among numbered classes, '{min(unclear)}' may mean that a label is missing. Rename it.")


def _check_task(dataset: Dataset, declared: Declared, settings: TrainSettings) -> None:
    """One record must not decide the task. With so many lone labels, no neighbour is accepted for classification."""
    if settings.task or not dataset.is_continuous:
        return
    if declared.classes or (np.unique(dataset.labels, return_counts=True)[1] == 1).sum() < _FEWEST_LONE_LABELS:
        raise InputError("Under dp-sgd these labels may not decide the task. Give --task regression or classification.")


def learn_privately(
    intake: Intake,
    held_out: np.ndarray,
    plan: PrivacyPlan,
    declared: Declared,
    settings: TrainSettings,
    progress: Progress,
    rng: np.random.Generator,
) -> Statistics:
    """For a bundle, `rng` must be seeded by the system."""
    from privguard.training.dp.encoder import Budget, private_classes, private_statistics  # Opacus is slow to import

    dataset = replace(intake.dataset, public_classes=intake.dataset.public_classes or settings.public_classes)
    _check_declared_classes(declared)
    _check_task(dataset, declared, settings)
    epsilon = 0.99 * (plan.budget or _ENCODER_EPSILON)
    delta = min(plan.delta, ENCODER_DELTA)
    # Copies may differ in their ids. The model must not see those, or it would show which copy came first.
    public = public_view(dataset, with_ids=not drops_copies(settings))
    budget = Budget(epsilon, delta, rng)
    sample = public.take(np.flatnonzero(held_out))
    if intake.encoded:
        text = None if settings.text is None else dataset.text
        found = private_statistics(sample, declared, budget, settings.holdout, settings.decimal, text)
    else:
        found = private_classes(sample, declared, budget, _CLASS_SHARE if intake.centred else 1)
    if intake.front:
        _check_text(dataset, settings)
    labels, lacking = (dataset.labels, []) if dataset.is_continuous else relabel(dataset, found.classes)
    if lacking:
        raise InputError(
            f"The classes {listed(lacking)} are not declared, and are too rare to name under this budget. If the "
            'names are no secret, give --public-classes, or list them in a --schema-file as classes = ["a", "b"].'
        )
    if blind := [name for name in found.blind if name not in dataset.left_out]:
        progress.note(
            f"Too few records to learn the scale or categories of {listed(blind)} privately. "
            "In a table, such columns are left out unless a --schema-file declares them."
        )
    learned = found.encoder.columns if found.encoder else []
    if kept := [column.name for column in learned if column.name in dataset.left_out]:
        progress.note(f"Under dp-sgd noisy counts choose the columns, and they keep {listed(kept)}. --drop overrides.")
    size = max(round(found.records * (1 - settings.holdout) / settings.holdout), 50)
    dataset = replace(dataset, labels=labels, classes=found.classes)
    if intake.centred:
        features = intake.inputs(dataset.take(np.flatnonzero(held_out)))
        center = noisy_center(features, max(found.records, 10), budget.spend(1, 1).sigma, rng)
        return Statistics(dataset, center, size, epsilon, delta, found.label)
    if not intake.front:
        dataset = replace(dataset, left_out=public.left_out, text=found.encoder.text if found.encoder else None)
    return Statistics(
        _as_read(dataset, found.encoder) if found.encoder else dataset, found.encoder, size, epsilon, delta, found.label
    )
