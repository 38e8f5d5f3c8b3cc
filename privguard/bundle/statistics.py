"""What a bundle says of the data besides its weights, and how a private one learns it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from privguard.bundle.holdout import draw_coins, drops_copies, private_holdout, public_view, roles_of
from privguard.data import Dataset, Date, Encoder, Numeric
from privguard.data.dataset import CLASSIFICATION, MULTILABEL
from privguard.data.encoding.declared import Declared
from privguard.data.encoding.encoder import as_eight_bit, as_table, noisy_center
from privguard.data.encoding.preprocessor import Preprocessor
from privguard.data.labels import MAYBE_MISSING
from privguard.data.limits import check_size
from privguard.data.names import listed
from privguard.data.readers.images import ImageForm, Sizing, read_images
from privguard.errors import InputError
from privguard.progress import Progress
from privguard.settings.train import TrainSettings
from privguard.stats.f_dp import gaussian_epsilon
from privguard.tasks import Task, make_task
from privguard.tasks.class_order import relabel
from privguard.training.recipe import ENCODER_DELTA, PrivacyPlan

if TYPE_CHECKING:
    from privguard.training.dp.encoder import Budget

_FEWEST_LONE_LABELS = 10
_ENCODER_EPSILON = 1.0
_CLASS_SHARE = 0.5  # of the budget, beside a center


@dataclass(frozen=True, eq=False)
class Statistics:
    """What the bundle says of the data besides the weights."""

    dataset: Dataset  # with the bundle's classes, and typed as its encoder reads it
    encoder: Encoder | None
    size: int
    epsilon: float = 0.0
    delta: float = 0.0
    label: Numeric | Date | None = None  # in regression, its center and scale
    holdout: float = 0.0  # under a guarantee, the share of the records that `size` leaves out
    shared_mu: float = 0.0  # what was spent on the records that the model trains on

    def task(self, standardised: bool) -> Task:
        scale = (self.label.center, self.label.scale) if self.label else None
        return make_task(self.dataset.task, self.dataset.classes, scale, standardised)

    def without_records(self) -> "Statistics":
        """With two made-up records in their place. All that is kept of the real ones is public, or was paid for."""
        real = self.dataset
        if real.is_table:
            names = [column.name for column in self.encoder.columns] if self.encoder else []
            texts = [str(real.text), *([real.prompt] if real.prompt else [])]
            features = pd.DataFrame("", index=range(2), columns=names or texts)
        else:
            features = np.ones((2, *real.features.shape[1:]), real.features.dtype if real.is_images else float)
        labels = np.zeros((2, *real.labels.shape[1:]), real.labels.dtype)
        made_up = Dataset("the data", features, labels, real.classes, real.label, real.task)
        return replace(self, dataset=replace(made_up, given=real.given, text=real.text, prompt=real.prompt))


@dataclass(frozen=True)
class ImageFiles:
    paths: Sequence[Path]  # [record]
    sizing: Sizing


def as_read(dataset: Dataset, encoder: Encoder) -> Dataset:
    """With the encoder's reading of a text file in place of the types that were guessed from whole columns."""
    if dataset.cells is None:
        return dataset
    columns = dict(as_table(dataset.features).items())
    for column in encoder.columns:
        cells = dataset.cells[column.name]
        columns[column.name] = column.read(cells) if isinstance(column, Numeric) else cells
    return replace(dataset, features=pd.DataFrame(columns))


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
    if dataset.task == MULTILABEL:
        _check_several_labels(dataset, declared, settings)
    if settings.task or not dataset.is_continuous:
        return
    lone = (np.unique(dataset.labels, return_counts=True)[1] == 1).sum()
    if declared.classes or settings.public_classes or lone < _FEWEST_LONE_LABELS:
        raise InputError("Under dp-sgd these labels may not decide the task. Give --task regression or classification.")


def _check_several_labels(dataset: Dataset, declared: Declared, settings: TrainSettings) -> None:
    """But for a few records, a `y` of several columns may be one-hot."""
    if declared.classes:
        raise InputError("Several labels are named by their columns. Leave classes out of the schema file.")
    is_declared = settings.task == MULTILABEL or isinstance(settings.label, list)
    if not is_declared and (dataset.labels.sum(axis=1) != 1).sum() < _FEWEST_LONE_LABELS:
        raise InputError("Under dp-sgd these labels may not decide the task. Give --task multilabel.")


def _read_files(
    dataset: Dataset, files: ImageFiles, held_out: np.ndarray, declared: Declared, budget: "Budget", progress: Progress
) -> Dataset:
    from privguard.training.dp.images import private_form  # Opacus is slow to import

    if declared.images:
        form = ImageForm(declared.images.size, declared.images.colour, getattr(files.sizing, "keeps_shape", False))
    else:
        form = private_form(list(compress(files.paths, held_out)), files.sizing, budget)
    if form.shape == dataset.features.shape[1:]:
        return dataset
    if not declared.images:
        progress.note(
            f"Under dp-sgd noisy counts choose how images are read: {form.size[0]} x {form.size[1]}, in "
            f"{'colour' if form.colour else 'grey'}. A --schema-file can declare it, as "
            "images = { size = [width, height], colour = true }."
        )
    check_size(dataset.name, len(dataset), *form.shape)
    return replace(dataset, features=read_images(files.paths, form))


def _read_pixels(dataset: Dataset, held_out: np.ndarray, scales: bool, budget: "Budget") -> Dataset:
    """Integers wider than 8 bits are otherwise held in a type that the largest of them decides."""
    from privguard.training.dp.images import are_eight_bit  # Opacus is slow to import

    if dataset.given is None or dataset.given.dtype.kind not in "iu" or dataset.given.dtype == np.uint8:
        return dataset
    if scales and are_eight_bit(dataset.features[held_out], budget):
        return replace(dataset, features=as_eight_bit(dataset.features))
    return replace(dataset, features=dataset.features.astype(np.float32))


def _encoder_epsilon(plan: PrivacyPlan, delta: float) -> float:
    """Just under what the plan leaves for it, or else under each limit. At its smaller `delta`, so is its ceiling."""
    if plan.encoder_mu:
        return 0.999 * gaussian_epsilon(plan.encoder_mu, delta / 2)
    limits = [plan.budget] if plan.budget else []
    if plan.ceiling:
        limits.append(gaussian_epsilon(plan.ceiling.mu, plan.delta))
    return 0.99 * min(limits, default=_ENCODER_EPSILON)


def _share_read(plan: PrivacyPlan, settings: TrainSettings) -> float:
    """All the records if the plan pays for that, and else those that are held out."""
    return 1 if plan.encoder_mu else settings.holdout


def learn_privately(
    preprocessor: Preprocessor,
    read: np.ndarray,
    plan: PrivacyPlan,
    declared: Declared,
    settings: TrainSettings,
    progress: Progress,
    rng: np.random.Generator,
    files: ImageFiles | None = None,
) -> Statistics:
    """From the records that `read` masks. `files` are those of a folder of images."""
    from privguard.training.dp.encoder import Budget, private_classes, private_statistics  # Opacus is slow to import

    dataset = replace(
        preprocessor.dataset, public_classes=preprocessor.dataset.public_classes or settings.public_classes
    )
    _check_declared_classes(declared)
    _check_task(dataset, declared, settings)
    delta = min(plan.delta, ENCODER_DELTA)
    epsilon = _encoder_epsilon(plan, delta)
    share = _share_read(plan, settings)
    budget = Budget(epsilon, delta, rng)
    if files:
        dataset = _read_files(dataset, files, read, declared, budget, progress)
    dataset = _read_pixels(dataset, read, bool(preprocessor.encoded or preprocessor.front or settings.augment), budget)
    # Copies may differ in their ids. The model must not see those, or it would show which copy came first.
    public = public_view(dataset, with_ids=not drops_copies(settings))
    sample = public.take(np.flatnonzero(read))
    sample = sample if settings.samples_persons else replace(sample, groups=None)
    if preprocessor.encoded:
        text = None if settings.text is None else dataset.text
        found = private_statistics(sample, declared, budget, share, settings.decimal, text)
    else:
        found = private_classes(sample, declared, budget, _CLASS_SHARE if preprocessor.centred else 1)
    if found.encoder and public.is_table and (unread := found.encoder.unread(public.features)):
        raise InputError(unread[0])
    if preprocessor.front and not dataset.is_language:
        _check_text(dataset, settings)
    labels, lacking = relabel(dataset, found.classes) if dataset.task == CLASSIFICATION else (dataset.labels, [])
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
    holdout = private_holdout(plan, found.records / share, settings)
    size = max(round(found.records / share * (1 - holdout)), 50)
    dataset = replace(dataset, labels=labels, classes=found.classes)
    known = Statistics(dataset, found.encoder, size, epsilon, delta, found.label, holdout, plan.encoder_mu)
    if preprocessor.centred:
        features = preprocessor.inputs(dataset.take(np.flatnonzero(read)))
        center = noisy_center(features, max(found.records, 10), budget.spend(1, 1).sigma, rng)
        return replace(known, encoder=center)
    if not preprocessor.front:
        dataset = replace(dataset, left_out=public.left_out, text=found.encoder.text if found.encoder else None)
    return replace(known, dataset=as_read(dataset, found.encoder) if found.encoder else dataset)


def split_privately(
    preprocessor: Preprocessor,
    compared: Dataset,
    plan: PrivacyPlan,
    declared: Declared,
    settings: TrainSettings,
    progress: Progress,
    rng: np.random.Generator,
    files: ImageFiles | None = None,
) -> tuple[Statistics, np.ndarray]:
    """What the accounted mechanisms show of the records, and each record's role. Twins are found in `compared`.

    For a bundle, `rng` must be seeded by the system.
    """
    draws = draw_coins(compared, True, settings, declared, rng)
    read = roles_of(draws, _share_read(plan, settings)) == "non-member"
    known = learn_privately(preprocessor, read, plan, declared, settings, progress, rng, files)
    return known, roles_of(draws, known.holdout)
