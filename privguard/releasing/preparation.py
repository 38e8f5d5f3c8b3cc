"""All that comes before one model's training: its records, their roles, its recipe, and every refusal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from privguard.bundle.holdout import as_thumbnails, assign_roles, without_guessed_persons
from privguard.bundle.manifest import EarlierRelease, PrivacyStatement
from privguard.bundle.plain_statistics import learn_plainly
from privguard.bundle.series import releases_through
from privguard.bundle.statement import privacy_statement, with_earlier_releases
from privguard.bundle.statistics import ImageFiles, Statistics, split_privately
from privguard.data import Dataset, match_names
from privguard.data.dataset import CLASSIFICATION, LANGUAGE_MODEL, REGRESSION
from privguard.data.encoding.declared import Declared
from privguard.data.encoding.preprocessor import Preprocessor
from privguard.data.names import listed
from privguard.data.readers.images import image_files
from privguard.defenses import Stack, parse_defenses
from privguard.errors import InputError
from privguard.evaluation.subgroups import by_columns
from privguard.evaluation.utility import Scoring
from privguard.experiment.recipes import defended_recipe
from privguard.experiment.setup import (
    choose_model_spec,
    choose_preprocessor,
    load_records,
)
from privguard.models import ModelSpec
from privguard.models.original import Original
from privguard.progress import Progress
from privguard.releasing.design import Design, private_design
from privguard.releasing.export import Exporter, exporter_named
from privguard.releasing.export.language import LanguageExporter
from privguard.settings.policy import check_extraction_limit
from privguard.settings.train import TrainSettings
from privguard.training.job import Corpus
from privguard.training.recipe import PrivacyPlan, Recipe


@dataclass(frozen=True, eq=False)
class Preparation:
    settings: TrainSettings
    stack: Stack
    model_spec: ModelSpec
    dataset: Dataset  # as the model reads it
    roles: np.ndarray
    design: Design
    corpus: Corpus
    recipe: Recipe
    scoring: Scoring
    statement: PrivacyStatement
    earlier: list[EarlierRelease]
    exporter: Exporter | None
    seed: int | None  # None under a guarantee
    original_answers: np.ndarray | None  # [record, output], if the original may be reading other columns than is meant


def prepare(
    settings: TrainSettings,
    y: Any,
    progress: Progress,
    searched: Dataset | None = None,
    original: Original | None = None,
) -> Preparation:
    """`searched` are records that a search used.

    The export keeps the interface of the `original`, even where a defense brings a model of its own.
    """
    stack = _one_stack(settings)
    exporter = _exporter(settings, original)
    settings = with_its_model(settings)
    check_extraction_limit(settings.limits(), settings.task == LANGUAGE_MODEL)
    outline = stack.outline()
    plan = outline.privacy
    validates = _reads_outsiders(stack, outline)
    if settings.schema_file and not plan:
        raise InputError("--schema-file is for dp-sgd and dp-trees, where what is learned from the data has a price.")
    if settings.refit and (plan or stack.outputs or validates):
        raise InputError(f"The audit of {stack} takes held-out records, so --refit does not apply.")
    declared = Declared.read(settings.schema_file)
    earlier = [] if settings.previous is None else releases_through(settings.previous)

    model_spec = choose_model_spec(settings.model, settings, progress)
    dataset = searched or load_records(settings, settings.data, y, model_spec)
    if original and not searched:
        dataset = private_terms(original, dataset) if plan else original.in_its_terms(dataset)
    theirs = None
    if original and original.goes_by_position and dataset.task in (CLASSIFICATION, REGRESSION):
        theirs = original.answers(dataset)
        if dataset.is_table:
            progress.note(f"{original.name} takes its columns by their order, as: {listed(dataset.visible, 40)}")
    by = by_columns(dataset, settings.by)
    rng = np.random.default_rng(None if plan else [settings.seed, 3])
    if plan:
        dataset = without_guessed_persons(dataset, settings)
        known, roles = _read_privately(dataset, model_spec, plan, declared, settings, progress)
        if original and exporter:
            _check_order(original, dataset.classes, known.dataset.classes)
        known = _expressible(known, exporter)
        design = private_design(known.without_records(), model_spec, settings, progress.note)
        corpus = design.corpus_of(known.dataset)
    else:
        preprocessor = choose_preprocessor(model_spec, dataset, settings.augment, progress.note)
        roles = assign_roles(preprocessor.dataset, False, validates, settings, declared, rng)
        if settings.refit:
            roles[roles == "non-member"] = "member"
        known = _expressible(learn_plainly(preprocessor, roles == "member", settings, progress), exporter)
        design = Design.of(known, preprocessor, model_spec, settings)
        corpus = replace(design.corpus, validation=np.flatnonzero(roles == "validation"))
    learner = design.learner
    scoring = Scoring.choose(corpus.task, corpus.labels, settings.metric, by)
    recipe = defended_recipe(stack, design.plain, learner, corpus)  # the records can only make it refuse
    if (recipe.privacy is None) != (plan is None) or _reads_outsiders(stack, recipe) != validates:
        raise InputError(f"What {stack} does depends on the data, so it cannot be stated in a bundle.")
    if exporter:
        exporter.check(design, stack)
    statement = privacy_statement(recipe.privacy, design.known, stack, settings, declared, searched is not None)
    statement = with_earlier_releases(statement, recipe.privacy, earlier, settings.headline_fpr)
    seed = None if plan else int(rng.integers(2**63))
    parts = settings, stack, model_spec, known.dataset, roles, design, corpus, recipe, scoring, statement, earlier
    return Preparation(*parts, exporter, seed, None if theirs is None else theirs.to_numpy(np.float64))


def format_for(settings: TrainSettings, original: Original | None) -> str | None:
    usual = "huggingface" if settings.task == LANGUAGE_MODEL else original.format if original else None
    return settings.format.lower() if settings.format else usual


def _exporter(settings: TrainSettings, original: Original | None) -> Exporter | None:
    name = format_for(settings, original)
    if settings.task == LANGUAGE_MODEL:
        if name != LanguageExporter.name:
            raise InputError(f"--format {name} cannot hold a language model. Use huggingface.")
        return LanguageExporter()
    return exporter_named(name, original.trained if original and original.format == name else None) if name else None


def _expressible(known: Statistics, exporter: Exporter | None) -> Statistics:
    return replace(known, encoder=exporter.expressible(known.encoder)) if exporter and known.encoder else known


def private_terms(original: Original, dataset: Dataset) -> Dataset:
    """The original has seen the records, so it may only refuse them, and may not order a private model's classes."""
    _check_order(original, original.in_its_terms(dataset).classes, dataset.classes)
    return original.with_its_columns(dataset)


def _check_order(original: Original, theirs: Sequence[str], ours: Sequence[str]) -> None:
    if match_names(theirs, ours) != list(range(len(ours))):
        raise InputError(
            f"The outputs of {original.name} are {listed(theirs)}, and a private model's would be {listed(ours)}. "
            "Number the labels in the first order from 0, and list any classes of a --schema-file in that order."
        )


def _read_privately(
    dataset: Dataset,
    model_spec: ModelSpec,
    plan: PrivacyPlan,
    declared: Declared,
    settings: TrainSettings,
    progress: Progress,
) -> tuple[Statistics, np.ndarray]:
    """What the records show through the accounted mechanisms, and each record's role."""
    if model_spec.is_pretrained:
        preprocessor = choose_preprocessor(model_spec, dataset, settings.augment, progress.note)
    else:
        preprocessor = Preprocessor(dataset, encoded=model_spec.built_in or dataset.is_table)
        progress.note(*preprocessor.notes())
    files = _image_files(dataset, model_spec, settings)
    compared = as_thumbnails(dataset, files.paths) if files else preprocessor.dataset
    return split_privately(preprocessor, compared, plan, declared, settings, progress, np.random.default_rng(), files)


def _image_files(dataset: Dataset, model_spec: ModelSpec, settings: TrainSettings) -> ImageFiles | None:
    """Arrays come with the form that they were given in, and the built-in datasets with public classes."""
    if not dataset.is_images or dataset.given or dataset.public_classes:
        return None
    return ImageFiles(image_files(Path(settings.data).expanduser())[0], model_spec.framing or model_spec.built_in)


def _one_stack(settings: TrainSettings) -> Stack:
    stacks = parse_defenses(settings.defense or ["none"], settings.headline_fpr)
    if len(stacks) > 1:
        raise InputError(
            f"train makes one model, and --defense lists {len(stacks)}. Give one value each, and stack with +."
        )
    if not 0.01 <= settings.holdout <= 0.5:
        raise InputError("--holdout must lie between 1% and 50%.")
    return stacks[0]


def with_its_model(settings: TrainSettings) -> TrainSettings:
    """A defense may bring a model of its own."""
    model = _one_stack(settings).model
    return settings.for_built_in(model) if model else settings


def _reads_outsiders(stack: Stack, recipe: Recipe) -> bool:
    """Whether the defenses read records that the model did not train on. No guarantee covers those."""
    readers = [defense.name for defense in stack.outputs if defense.reads_records]
    if recipe.reads_validation:
        readers.append("early-stopping")
    if recipe.privacy and readers:
        raise InputError(f"{readers[0]} reads records outside dp-sgd's guarantee, so a bundle cannot have both.")
    return bool(readers)
