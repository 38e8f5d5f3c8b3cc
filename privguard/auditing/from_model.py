"""Evidence on a model that can be queried: train references like it, and put the same questions to all."""

from dataclasses import replace

import numpy as np

from privguard.auditing.evidence import Evidence
from privguard.auditing.record_checks import all_rows_given
from privguard.auditing.stored import held_records
from privguard.auditing.target import Target
from privguard.bundle.private_folder import VALIDATION_SHARE
from privguard.bundle.statistics import ENCODER_DELTA
from privguard.defenses import Stack
from privguard.errors import InputError, blame
from privguard.evaluation.broken import why_broken
from privguard.evaluation.claims import GradientEvidence, gradient_evidence, guarantee
from privguard.evaluation.observations import Observations, queries_for
from privguard.evaluation.secrets import SecretColumn
from privguard.evaluation.suite import Suite
from privguard.evaluation.utility import Scoring
from privguard.experiment.gathering import asked_of_all, gather
from privguard.experiment.recipes import recorded
from privguard.experiment.size_limits import check_answers, check_room_to_play
from privguard.experiment.workload import ask, start_runner
from privguard.game.game import Game
from privguard.game.given import given_game, reference_coins, reference_share
from privguard.inspection.queries import Splits, Sums, SumsReply
from privguard.models import Learner
from privguard.progress import Progress
from privguard.queries import Plain, Replies
from privguard.report.schema import Guarantee
from privguard.settings.audit import AuditSettings
from privguard.stats.f_dp import gaussian_tpr
from privguard.training.job import Corpus, Job
from privguard.training.recipe import Recipe


def from_model(
    target: Target, settings: AuditSettings, scoring: Scoring, progress: Progress, solve: bool = True
) -> Evidence:
    """The target's non-members must be a random hold-out. Without `solve`, its stored sums are left alone."""
    learner, bundle, records = target.model.learner, target.bundle, target.records
    game = _deal(target, settings)
    corpus = replace(target.corpus(settings), validation=np.flatnonzero(game.validation))
    recipe = _reference_recipe(target, game, settings, scoring)
    check_answers(len(game.member), len(records), game.task.outputs, recipe.is_augmented)
    stack = bundle.stack if bundle else Stack()
    suite = Suite.choose(settings.attack, stack, game, learner)
    check_room_to_play(game, learner, corpus.features, [recipe], [stack], solve and Sums() in suite.queries)
    secrets = [SecretColumn.prepare(column, records, target.model.columns, game) for column in settings.secret]
    suite = replace(suite, secrets=secrets)
    queries = queries_for(stack, suite, recipe.is_augmented)
    with blame(f"{target.name} cannot score these records"):
        replies = ask(target.model.predictor, asked_of_all(queries), corpus, int(target.member.sum()))
    learner.rehearse(corpus, recipe)
    if Splits() in queries and learner.has_trees() and not target.model.predictor.is_searchable:
        replies |= _splits_of_refit(target, corpus, recipe, game.seeds[0])
    if why_broken(game.task, [replies[Plain()]], corpus.labels):
        game = game.first(1)
    elif Sums() in queries and not solve:
        replies[Sums()] = SumsReply(unread="no attack can read it").arrays()
    elif Sums() in queries:
        progress.stage("Solving the model's sums")
        with blame(f"Reading {target.name}'s file failed"):
            replies |= ask(target.model.predictor, [Sums()], corpus, int(target.member.sum()))

    observations = Observations(
        replies=[replies, *_train_references(game, learner, corpus, recipe, replies, settings, progress)],
        inputs=corpus.features,
        recipe={} if learner.train_fn else recorded(bundle.manifest.recipe if bundle else recipe, learner),
        guarantee=_claim(target, settings),
        gradients=_gradient_evidence(target, corpus, settings.seed),
        given_states=bundle.states if bundle else {},
    )
    return Evidence(
        name=target.name,
        game=game,
        observations=observations,
        stack=stack,
        suite=suite,
        scoring=scoring,
        checks=all_rows_given(float(replies[Plain()]["rows"]), int(target.member.sum()), game, observations),
        by=target.by(settings),
        person=records.features[records.group] if records.group and records.group in records.features else None,
        origin=learner.origin,
        shares_weights=bool(learner.inherited),
        searched=target.model.predictor.is_searchable,
        beyond_queries=target.model.beside or held_records(target, game.units),
    )


def _splits_of_refit(target: Target, corpus: Corpus, recipe: Recipe, seed: int) -> Replies:
    """A file that cannot be read still shows its thresholds. The same recipe on the same members names as many."""
    members = np.flatnonzero(target.member)
    refit = target.model.learner.fit(corpus, recipe.but(size=len(members)), Job(members, seed), lambda _: None)
    return ask(refit, [Splits()], corpus, len(members))


def _deal(target: Target, settings: AuditSettings) -> Game:
    dataset, member = target.model.dataset, target.member
    twins = target.twins
    units = target.units
    stops_early = target.bundle is not None and target.bundle.manifest.recipe.reads_validation
    draws = np.random.default_rng([settings.seed, 3]).random(units.max() + 1)[units]
    validation = draws < (VALIDATION_SHARE if stops_early else 0)
    coins = reference_coins(member, units, settings.models, settings.seed) & ~validation
    game = given_game(dataset, member, twins, coins, np.arange(len(coins)) // 2, settings.seed, validation)
    return replace(game, task=target.model.predictor.task)


def _reference_recipe(target: Target, game: Game, settings: AuditSettings, scoring: Scoring) -> Recipe:
    size = round(reference_share(target.member) * (~game.validation).sum())
    recipe = target.bundle.manifest.recipe if target.bundle else target.recipe(settings, scoring)
    return recipe.for_references(size)


def _train_references(
    game: Game,
    learner: Learner,
    corpus: Corpus,
    recipe: Recipe,
    given: Replies,
    settings: AuditSettings,
    progress: Progress,
) -> list[Replies]:
    jobs = game.jobs()
    queries = list(given)
    with start_runner(learner, corpus, settings, progress.note) as runner:
        new = runner.untrained(recipe, jobs, asked_of_all(queries))
        cached = f", with {len(jobs) - new} in the cache" if new < len(jobs) else ""
        progress.expect(new + 0.1 * len(jobs))
        progress.stage(f"Training {new} reference models on {runner.device}{cached}")
        references = gather(runner, recipe, jobs, queries, progress.advance, given)
    if failed := sum(not np.isfinite(replies[Plain()]["scores"]).all() for replies in references):
        raise InputError(f"{failed} reference models diverged. Give them the target's own recipe, or lower --lr.")
    return references


def _claim(target: Target, settings: AuditSettings) -> Guarantee | None:
    """A bundle's statement. It covers the encoder too, whose Gaussian mechanism has a ceiling of its own."""
    if target.bundle is None or target.bundle.manifest.stated_epsilon is None:
        return None
    claim = guarantee(target.bundle.manifest.recipe.privacy, settings.fprs)
    stated = target.bundle.manifest.privacy
    if claim is None or stated.epsilon is None or stated.delta is None:
        return None
    from privguard.training.dp.accountant import gaussian_mu  # Opacus is slow to import

    epsilon, delta = max(claim.epsilon, stated.epsilon), max(claim.delta, stated.delta)
    mu = gaussian_mu(epsilon, min(delta, ENCODER_DELTA))
    ceiling = {fpr: max(tpr, min(gaussian_tpr(float(fpr), mu) + delta, 1)) for fpr, tpr in claim.ceiling.items()}
    return claim.model_copy(update={"epsilon": epsilon, "delta": delta, "unit": stated.unit, "ceiling": ceiling})


def _gradient_evidence(target: Target, corpus: Corpus, seed: int) -> GradientEvidence | None:
    if target.bundle is None or target.bundle.manifest.stated_epsilon is None:
        return None
    return gradient_evidence(target.model.learner, corpus, target.bundle.manifest.recipe, seed, released=True)
