"""Training one model, and making its bundle and its export."""

from dataclasses import replace
from typing import Any

import numpy as np

from privguard.bundle.bundle import Bundle
from privguard.bundle.manifest import FORMAT, LabelScale, Manifest, PrivacyStatement
from privguard.data import units
from privguard.defenses import Stack
from privguard.errors import InputError
from privguard.evaluation.broken import why_broken
from privguard.evaluation.cost import Cost
from privguard.evaluation.serving import Service, States, defender_queries, fit_states
from privguard.evaluation.utility import Scoring
from privguard.experiment.recipes import pilot_within, sets_epochs
from privguard.experiment.workload import ask
from privguard.models import Predictor
from privguard.models.language.tuning import LanguageSpec
from privguard.models.pretrained.features import Extraction
from privguard.models.pretrained.tuning import PretrainedSpec
from privguard.progress import Progress
from privguard.queries import Noise, Plain, Replies
from privguard.releasing.design import Design
from privguard.releasing.export import exported
from privguard.releasing.preparation import Preparation
from privguard.report.metrics import Metric
from privguard.report.versions import versions
from privguard.settings.train import TrainSettings
from privguard.stats.estimate import non_members_needed
from privguard.tasks import Regression
from privguard.training.job import Corpus, Job
from privguard.training.recipe import Recipe
from privguard.verdict.artifact import export_of

_MOST_GAINED = 0.1  # of the gain over guessing


def fit_bundle(prepared: Preparation, progress: Progress) -> Bundle:
    settings, stack, model_spec, dataset = prepared.settings, prepared.stack, prepared.model_spec, prepared.dataset
    design, corpus, recipe, scoring = prepared.design, prepared.corpus, prepared.recipe, prepared.scoring
    learner = design.learner
    member, held_out = prepared.roles == "member", prepared.roles == "non-member"
    if not settings.refit and (needed := non_members_needed(0.01)) > held_out.sum():
        progress.note(f"An audit at 1% FPR takes {needed} held-out records. Raise --holdout, or gate with --fpr 10%.")
    progress.expect(1)
    progress.stage(
        f"Training {learner.name} on {member.sum():,} records, with {held_out.sum():,} held out for the audit"
    )
    job = Job(np.flatnonzero(member), prepared.seed)
    owners = units(dataset)
    if not recipe.privacy:
        pilot = pilot_within(scoring, corpus, job, owners, sets_epochs(settings, corpus))
        recipe = learner.settled(corpus, recipe, pilot)
    predictor = learner.fit(corpus, recipe, job, progress.advance)
    if dataset.is_language:  # scoring a text costs a third of an epoch, so it is done only for the utility
        rows = np.flatnonzero(held_out if held_out.any() else member)
        corpus = replace(corpus, features=corpus.features[rows], labels=corpus.labels[rows])
        dataset, scoring = dataset.take(rows), scoring.take(rows)
        member, held_out, owners = member[rows], held_out[rows], owners[rows]
    answers = ask(predictor, [Plain()], corpus, int(member.sum()))
    if broken := why_broken(corpus.task, [answers[Plain()]], corpus.labels):
        raise InputError(f"No bundle was written: {broken}. Try a lower --lr, more --epochs or a milder defense.")
    # Under a guarantee an output defense is shown no record, whatever it says of itself.
    shown = (design.corpus, np.zeros(0, int)) if recipe.privacy else (corpus, job.members)
    states = _fit_defenses(predictor, stack, *shown)
    if held_out.any():
        service = Service(answers, corpus.task, stack, states, seed=0)
        _note_utility(
            scoring.measure([service], corpus.labels, member[None], held_out[None], owners), scoring, progress
        )

    if prepared.original_answers is not None and prepared.exporter:
        _check_column_order(prepared, recipe, prepared.original_answers, answers[Plain()]["scores"])

    manifest = _manifest(design, recipe, predictor, stack, prepared.statement, settings)
    manifest = manifest.model_copy(update={"previous": prepared.earlier})
    tuning = (
        replace(model_spec.tuning, extraction=Extraction(corpus.device))
        if isinstance(model_spec, PretrainedSpec)
        else None
    )
    language = model_spec if isinstance(model_spec, LanguageSpec) else None
    bundle = Bundle(manifest, learner, predictor, states, tuning=tuning, language=language)
    if exporter := prepared.exporter:
        files = exported(exporter, bundle, dataset.take(np.flatnonzero(held_out if held_out.any() else member)))
        bundle = replace(bundle, manifest=manifest.model_copy(update={"export": export_of(files)}), export=files)
    return bundle


def _check_column_order(prepared: Preparation, recipe: Recipe, theirs: np.ndarray, scores: np.ndarray) -> None:
    """An original that is far worse on these records than a safer model is most likely given the wrong columns."""
    task, labels, owners = prepared.corpus.task, prepared.corpus.labels, units(prepared.dataset)
    rows = prepared.roles == "non-member"
    if not rows.any():
        pilot = pilot_within(prepared.scoring, prepared.corpus, Job(np.arange(len(labels)), 0), owners)
        rows[pilot.held_out] = True
        trial = prepared.design.learner.fit(prepared.corpus, recipe, pilot.job, lambda _: None)
        scores = trial.scores(prepared.corpus.features)
    ranking = replace(prepared.scoring, metric=task.ranking_metric, by=())
    ours = ranking.outcomes(labels, task.answers(scores), task.decide(scores), owners).take(rows)
    decisions = theirs.argmax(axis=1) if task.class_count else theirs[:, -1]
    cost = Cost.of(ranking, ours, ranking.outcomes(labels, theirs, decisions, owners).take(rows), owners[rows])
    if cost.loss and cost.loss.low > _MOST_GAINED * (cost.before - ranking.guessing(labels)):
        metric = Metric(ranking.metric)
        raise InputError(
            f"The original takes its columns by their order. On these records its {metric.words} is only "
            f"{metric.value(cost.after)}, and the new model's is {metric.value(cost.before)}, so production may be "
            "giving it others. Put the columns in its order, and prepare them as they were for it. If it really is "
            "that much worse, give its recipe as --model file.py:factory, with --format."
        )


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
    language = {"text": known.dataset.text, "prompt": known.dataset.prompt} if known.dataset.is_language else {}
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
        text=design.preprocessor.text or (known.encoder.text if known.encoder else language.get("text")),
        prompt=language.get("prompt"),
        recipe=recipe,
        train_fn=learner.train_fn is not None,
        defense=str(stack),
        privacy=statement,
        versions=versions(),
    )


def _note_utility(measured: dict[str, Any], scoring: Scoring, progress: Progress) -> None:
    metric = Metric(scoring.metric)
    progress.note(f"{metric.title} on the held-out records: {metric.estimate(measured['utility'].get(metric.name))}")
    if public := measured["utility"].get("public_neg_log_loss"):
        progress.note(f"  for the public model: {metric.estimate(public)}")
    for group in measured["by_group"]:
        progress.note(f"  where {group.column} is {group.name}: {metric.estimate(group.utility.get(metric.name))}")
