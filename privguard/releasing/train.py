"""Training one model, writing its bundle, and auditing that."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from privguard.auditing.audit import gather_and_report
from privguard.bundle.bundle import Bundle, bundle_files
from privguard.bundle.holdout import as_thumbnails, assign_roles, without_guessed_persons
from privguard.bundle.manifest import FORMAT, MANIFEST, LabelScale, Manifest, PrivacyStatement
from privguard.bundle.plain_statistics import learn_plainly
from privguard.bundle.private_folder import SPLIT_FILES, split_files
from privguard.bundle.statement import privacy_statement
from privguard.bundle.statistics import ImageFiles, Statistics, learn_privately
from privguard.data import Dataset, units
from privguard.data.encoding.declared import Declared
from privguard.data.encoding.preprocessor import Preprocessor
from privguard.data.readers.images import image_files
from privguard.defenses import Stack, parse_defenses
from privguard.errors import InputError
from privguard.evaluation.broken import why_broken
from privguard.evaluation.serving import Service, States, defender_queries, fit_states
from privguard.evaluation.subgroups import by_columns
from privguard.evaluation.utility import Scoring
from privguard.experiment.recipes import defended_recipe, pilot_within, sets_epochs
from privguard.experiment.setup import (
    choose_model_spec,
    choose_preprocessor,
    load_records,
)
from privguard.experiment.workload import ask
from privguard.files import BUNDLE, BUNDLE_MANIFEST, check_folder, claim, scratch_folder, write_files
from privguard.models import ModelSpec, Predictor
from privguard.models.pretrained.features import Extraction
from privguard.models.pretrained.tuning import PretrainedSpec
from privguard.progress import Progress
from privguard.queries import Noise, Plain, Replies
from privguard.releasing.design import Design, private_design
from privguard.rendering.results import MembershipResult
from privguard.report.metrics import Metric
from privguard.report.versions import versions
from privguard.settings.audit import AuditSettings
from privguard.settings.policy import Limits, Policy
from privguard.settings.train import TrainSettings
from privguard.stats.estimate import non_members_needed
from privguard.tasks import Regression
from privguard.training.job import Corpus, Job, choose_device
from privguard.training.recipe import PrivacyPlan, Recipe
from privguard.verdict.artifact import mark_unfinished
from privguard.verdict.baseline import check_is_earlier
from privguard.verdict.check import run_gate
from privguard.verdict.findings import Verdict

AUDIT = "audit"  # the folder beside the bundle
_FOR_THE_AUDIT = ["model", "train_fn", "by", "secret", "metric", "attack", "models", "fpr", "seed", "device"]
_FOR_THE_AUDIT += ["cache_dir", "cache_size", "no_cache", "scheduler", "time", "about"]


def run_train(settings: TrainSettings, y: Any) -> Bundle:
    policy = settings.limits()
    if settings.out:
        check_bundle_folder(settings.out, policy)
    if settings.secret and not policy:
        raise InputError("train audits only when it is given limits. Add --max-gain for the --secret.")
    settings = settings.measuring_for(policy)
    with claim(settings.out):
        with Progress(settings.progress) as progress:
            bundle, dataset, roles = train_bundle(settings, y, progress)
        with scratch_folder() as scratch:
            folder = settings.out or scratch
            if settings.out or policy:
                write_bundle(bundle.files(), dataset, roles, folder)
            if policy is None:
                return bundle
            audit_bundle(folder, settings, policy)
            return replace(bundle, verdict=gate_bundle(folder, settings))


def check_bundle_folder(folder: Path, policy: Policy | None) -> None:
    if policy:
        check_is_earlier(policy, folder / AUDIT / "report.json")
    check_folder(folder, [*SPLIT_FILES, *(f"{BUNDLE}/{name}" for name in bundle_files())], BUNDLE_MANIFEST)


def audit_bundle(folder: Path, settings: TrainSettings, policy: Policy, candidate: int = 0) -> MembershipResult:
    """It gathers evidence until the policy is decided. `candidate` counts from 1 those that a search has audited."""
    given = _with_its_model(settings).given(AuditSettings)
    options = {name: given[name] for name in _FOR_THE_AUDIT if name in given}
    options |= {"target": folder, "out": folder / AUDIT, "trust_pickle": True, "progress": settings.progress}
    options |= policy.model_dump(include=set(Limits.model_fields), exclude_defaults=True)
    with claim(folder / AUDIT):
        return gather_and_report(AuditSettings.gather(None, options), policy, candidate)


def gate_bundle(folder: Path, settings: TrainSettings) -> Verdict:
    return run_gate(folder / AUDIT, settings.policy, settings.given_limits(), artifact=folder, out=folder / AUDIT)


def train_bundle(
    settings: TrainSettings, y: Any, progress: Progress, searched: Dataset | None = None
) -> tuple[Bundle, Dataset, np.ndarray]:
    """The bundle, its records as its model reads them, and their roles. `searched` are records that a search used."""
    stack = _one_stack(settings)
    settings = _with_its_model(settings)
    device = choose_device(settings.device)
    outline = stack.outline()
    plan = outline.privacy
    validates = _reads_outsiders(stack, outline)
    if settings.schema_file and not plan:
        raise InputError("--schema-file is for dp-sgd and dp-trees, where what is learned from the data has a price.")
    declared = Declared.read(settings.schema_file)

    model_spec = choose_model_spec(settings.model, settings, progress)
    dataset = searched or load_records(settings, settings.data, y, model_spec)
    by = by_columns(dataset, settings.by)
    rng = np.random.default_rng(None if plan else [settings.seed, 3])
    if plan:
        dataset = without_guessed_persons(dataset, settings)
        known, roles = _read_privately(dataset, model_spec, plan, declared, settings, progress)
        design = private_design(known.without_records(), model_spec, settings, progress.note)
        corpus = design.corpus_of(known.dataset)
    else:
        preprocessor = choose_preprocessor(model_spec, dataset, settings.augment, progress.note)
        roles = assign_roles(preprocessor.dataset, False, validates, settings, declared, rng)
        known = learn_plainly(preprocessor, roles == "member", settings, progress)
        design = Design.of(known, preprocessor, model_spec, settings)
        corpus = replace(design.corpus, validation=np.flatnonzero(roles == "validation"))
    member, held_out = roles == "member", roles == "non-member"
    learner = design.learner
    scoring = Scoring.choose(corpus.task, corpus.labels, settings.metric, by)
    recipe = defended_recipe(stack, design.plain, learner, corpus)  # the records can only make it refuse
    if (recipe.privacy is None) != (plan is None) or _reads_outsiders(stack, recipe) != validates:
        raise InputError(f"What {stack} does depends on the data, so it cannot be stated in a bundle.")

    if (needed := non_members_needed(0.01)) > held_out.sum():
        progress.note(f"An audit at 1% FPR takes {needed} held-out records. Raise --holdout, or gate with --fpr 10%.")
    progress.expect(1)
    progress.stage(
        f"Training {learner.name} on {member.sum():,} records, with {held_out.sum():,} held out for the audit"
    )
    job = Job(np.flatnonzero(member), None if plan else int(rng.integers(2**63)))
    owners = units(known.dataset)
    if not plan:
        pilot = pilot_within(scoring, corpus, job, owners, sets_epochs(settings, corpus))
        recipe = learner.settled(corpus, recipe, pilot)
    predictor = learner.fit(corpus, recipe, job, progress.advance)
    answers = ask(predictor, [Plain()], corpus, int(member.sum()))
    if broken := why_broken(corpus.task, [answers[Plain()]], corpus.labels):
        raise InputError(f"No bundle was written: {broken}. Try a lower --lr, more --epochs or a milder defense.")
    # Under a guarantee an output defense is shown no record, whatever it says of itself.
    shown = (design.corpus, np.zeros(0, int)) if plan else (corpus, job.members)
    states = _fit_defenses(predictor, stack, *shown)
    service = Service(answers, corpus.task, stack, states, seed=0)
    measured = scoring.measure([service], corpus.labels, member[None], held_out[None], owners)
    _note_utility(measured, scoring, progress)

    statement = privacy_statement(recipe.privacy, design.known, stack, settings, declared, searched is not None)
    manifest = _manifest(design, recipe, predictor, stack, statement, settings)
    tuning = (
        replace(model_spec.tuning, extraction=Extraction(device)) if isinstance(model_spec, PretrainedSpec) else None
    )
    return Bundle(manifest, learner, predictor, states, tuning=tuning), known.dataset, roles


def _read_privately(
    dataset: Dataset,
    model_spec: ModelSpec,
    plan: PrivacyPlan,
    declared: Declared,
    settings: TrainSettings,
    progress: Progress,
) -> tuple[Statistics, np.ndarray]:
    """What the held-out records show through the accounted mechanisms, and each record's role."""
    if model_spec.is_pretrained:
        preprocessor = choose_preprocessor(model_spec, dataset, settings.augment, progress.note)
    else:
        preprocessor = Preprocessor(dataset, encoded=model_spec.built_in or dataset.is_table)
        progress.note(*preprocessor.notes())
    files = _image_files(dataset, model_spec, settings)
    compared = as_thumbnails(dataset, files.paths) if files else preprocessor.dataset
    rng = np.random.default_rng()
    roles = assign_roles(compared, True, False, settings, declared, rng)
    return learn_privately(preprocessor, roles == "non-member", plan, declared, settings, progress, rng, files), roles


def _image_files(dataset: Dataset, model_spec: ModelSpec, settings: TrainSettings) -> ImageFiles | None:
    """Arrays come with the form that they were given in, and the built-in datasets with public classes."""
    if not dataset.is_images or dataset.given or dataset.public_classes:
        return None
    return ImageFiles(image_files(Path(settings.data).expanduser())[0], model_spec.framing or model_spec.built_in)


def _fit_defenses(predictor: Predictor, stack: Stack, corpus: Corpus, members: np.ndarray) -> States:
    replies: Replies = {}
    for query in defender_queries(stack) if stack.outputs else ():
        replies |= ask(predictor, [query], corpus.made_up() if query == Noise() else corpus, len(members))
    return fit_states(stack, corpus.task, replies, members, corpus.validation)


def _manifest(
    design: Design,
    recipe: Recipe,
    predictor: Predictor,
    stack: Stack,
    statement: PrivacyStatement,
    settings: TrainSettings,
) -> Manifest:
    known, learner, task = design.known, design.learner, design.corpus.task
    has_label_columns = known.dataset.is_table and len(known.dataset.label_columns) > 1
    return Manifest(
        format=FORMAT,
        model=learner.name,
        backbone=learner.origin,
        hidden=settings.hidden,
        family=learner.family,
        task=task.name,
        label=list(known.dataset.classes) if has_label_columns else known.dataset.label,
        classes=list(known.dataset.classes),
        outputs=list(range(task.outputs)) if predictor.columns is None else predictor.columns.tolist(),
        label_scale=LabelScale(center=task.center, spread=task.spread) if isinstance(task, Regression) else None,
        encoder=known.encoder,
        layout=design.preprocessor.layout,
        text=design.preprocessor.text or (known.encoder.text if known.encoder else None),
        recipe=recipe,
        train_fn=learner.train_fn is not None,
        defense=str(stack),
        privacy=statement,
        versions=versions(),
    )


def _note_utility(measured: dict[str, Any], scoring: Scoring, progress: Progress) -> None:
    metric = Metric(scoring.metric)
    progress.note(f"{metric.title} on the held-out records: {metric.estimate(measured['utility'].get(metric.name))}")
    for group in measured["by_group"]:
        progress.note(f"  where {group.column} is {group.name}: {metric.estimate(group.utility.get(metric.name))}")


def _one_stack(settings: TrainSettings) -> Stack:
    stacks = parse_defenses(settings.defense or ["none"])
    if len(stacks) > 1:
        raise InputError(
            f"train makes one model, and --defense lists {len(stacks)}. Give one value each, and stack with +."
        )
    if not 0.01 <= settings.holdout <= 0.5:
        raise InputError("--holdout must lie between 1% and 50%.")
    return stacks[0]


def _with_its_model(settings: TrainSettings) -> TrainSettings:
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


def write_bundle(files: dict[str, bytes], dataset: Dataset, roles: np.ndarray, folder: Path) -> None:
    private = split_files(dataset, roles, hashlib.sha256(files[MANIFEST]).hexdigest())
    shipped = {f"{BUNDLE}/{name}": content for name, content in files.items()}
    mark_unfinished(folder / AUDIT)  # an earlier bundle's
    write_files(folder, private | shipped, manifest=BUNDLE_MANIFEST)
