"""`train`: one model for release, with a chosen defense."""

import hashlib
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from privguard.bundle.bundle import DEFENSE, ESTIMATOR, FORMAT, MANIFEST, WEIGHTS, Bundle, Manifest
from privguard.bundle.holdout import assign_roles
from privguard.bundle.private_folder import SPLIT_FILES, split_files
from privguard.bundle.statement import privacy_statement
from privguard.bundle.statistics import Statistics, learn_privately, plain_encoder
from privguard.data import load_dataset, units
from privguard.data.declared import Declared
from privguard.data.encoder import as_table
from privguard.defenses import Stack, parse_defenses
from privguard.errors import InputError
from privguard.experiment import preparing
from privguard.experiment.answer_key import brokenness
from privguard.experiment.suite import Service, Suite, fit_states, probes_for
from privguard.files import BUNDLE, BUNDLE_MANIFEST, check_folder, write_files
from privguard.models import resolve_model
from privguard.progress import Progress
from privguard.report.text import percents
from privguard.report.versions import versions
from privguard.settings.train import TrainSettings
from privguard.stats.estimate import non_members_needed
from privguard.stats.proportions import proportion
from privguard.training.fleet import train_one
from privguard.training.job import Corpus, Job, choose_device
from privguard.training.probes import PROBES
from privguard.training.recipe import Recipe

# Shows what a defense does before any record is read.
_ANY_RECIPE = Recipe(size=100, epochs=1, batch_size=64, lr=1e-3)


def train(data: Any = None, y: Any = None, *, config: str | PathLike[str] | None = None, **options: Any) -> Bundle:
    """Train one model under `defense=` and return its bundle. With `out=`, write it and the records for its audit.

    `data` and `options` are as for `compare`. Under DP-SGD all randomness comes from the system, and `seed` is unused.
    """
    settings = TrainSettings.gather(config, {"data": data, **options})
    stack, device, declared = (
        _one_stack(settings),
        choose_device(settings.device),
        Declared.read(settings.schema_file),
    )
    outline = stack.change_recipe(_ANY_RECIPE)
    dp = outline.privacy
    validates = _check_stack(stack, outline)
    if settings.out:
        check_folder(
            settings.out,
            [*SPLIT_FILES, *(f"{BUNDLE}/{name}" for name in (MANIFEST, WEIGHTS, ESTIMATOR, DEFENSE))],
            BUNDLE_MANIFEST,
        )
    with Progress(settings.progress) as progress:
        dataset = load_dataset(settings.data, y, **settings.reading())
        progress.note(*dataset.notes)
        if dp:  # one record can make a column not empty, so that is left to the private statistics
            kept = [name for name in dataset.left_out if as_table(dataset.features)[name].isna().all()]
            dataset = replace(dataset, left_out=tuple(name for name in dataset.left_out if name not in kept))
        rng = np.random.default_rng(None if dp else [settings.seed, 3])
        roles = assign_roles(dataset, dp is not None, validates, settings, rng)
        member, held_out = roles == "member", roles == "non-member"
        if dp:
            known = learn_privately(dataset, held_out, dp, declared, settings, progress)
        elif settings.schema_file:
            raise InputError("--schema-file is for dp-sgd, where what is learned from the data has a price.")
        else:
            known = Statistics(dataset, plain_encoder(dataset, member), int(member.sum()))
        classes, labels = len(known.dataset.classes), known.dataset.labels
        model = resolve_model(settings.model, known.encoder.shape, classes, settings.hidden)
        inputs = preparing.model_inputs(model, dataset, known.encoder)
        corpus = Corpus(inputs, labels, classes, np.flatnonzero(roles == "validation"), device)
        recipe = preparing.defended_recipe(
            stack, preparing.plain_recipe(settings, model, corpus, known.size), model, corpus
        )
        _check_stack(stack, recipe)
        if (recipe.privacy is None) != (dp is None):
            raise InputError(f"Whether {stack} trains privately depends on the data, so it can give no guarantee.")

        if (needed := non_members_needed(0.01)) > held_out.sum():
            progress.note(
                f"An audit at 1% FPR takes {needed} held-out records. Raise --holdout, or gate with --fpr 10%."
            )
        progress.expect(1)
        progress.stage(
            f"Training {model.name} on {member.sum():,} records, with {held_out.sum():,} held out for the audit"
        )
        job = Job(np.flatnonzero(member), None if dp else int(rng.integers(2**63)))
        trained = train_one(model, corpus, recipe, job, progress.advance)
        no_attacks = Suite((), {}, ())
        raw = {probe: PROBES[probe](trained.asker(corpus), corpus) for probe in probes_for(stack, no_attacks, False)}
        if broken := brokenness([raw["logits"]]):
            raise InputError(f"No bundle was written: {broken}. Try a lower --lr, more --epochs or a milder defense.")
        states = fit_states(stack, raw, member, corpus.validation)
        served = Service(raw, stack, states, 0).observe(labels, no_attacks).logits
        accuracy = proportion(served.argmax(axis=1)[None] == labels, held_out[None], units(dataset))
        progress.note(f"Accuracy on the held-out records: {percents(accuracy)}")

    manifest = Manifest(
        format=FORMAT,
        model=model.name,
        hidden=settings.hidden,
        label=dataset.label,
        classes=list(known.dataset.classes),
        outputs=trained.columns.tolist(),
        encoder=None if inputs is dataset.features and model.takes_raw_columns else known.encoder,
        recipe=recipe,
        defense=str(stack),
        privacy=privacy_statement(recipe.privacy, known, stack, dataset.group is not None),
        versions=versions(),
    )
    bundle = Bundle(manifest, model, trained, states)
    if settings.out:
        files = bundle.files()
        private = split_files(dataset, roles, hashlib.sha256(files[MANIFEST]).hexdigest())
        write_files(
            settings.out,
            private | {f"{BUNDLE}/{name}": content for name, content in files.items()},
            manifest=BUNDLE_MANIFEST,
        )
    return bundle


def _one_stack(settings: TrainSettings) -> Stack:
    stacks = parse_defenses(settings.defense or ["none"])
    if len(stacks) > 1:
        raise InputError(
            f"train makes one model, and --defense lists {len(stacks)}. Give one value each, and stack with +."
        )
    if not 0.01 <= settings.holdout <= 0.5:
        raise InputError("--holdout must lie between 1% and 50%.")
    return stacks[0]


def _check_stack(stack: Stack, recipe: Recipe) -> bool:
    """Whether the defenses read records that the model did not train on. No guarantee covers those."""
    readers = [defense.name for defense in stack.outputs if defense.reads_records]
    if recipe.patience:
        readers.append("early-stopping")
    if recipe.privacy and readers:
        raise InputError(f"{readers[0]} reads records outside dp-sgd's guarantee, so a bundle cannot have both.")
    return bool(readers)
