"""Evidence on a model that can be queried: train references like it, and put the same questions to all."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property

import numpy as np

from privguard.auditing.canaries import with_canaries
from privguard.auditing.evidence import Evidence
from privguard.auditing.plan import Plan
from privguard.auditing.record_checks import all_rows_given
from privguard.auditing.stored import Held, held_records
from privguard.auditing.target import Target
from privguard.bundle.statement import bundle_ceilings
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
from privguard.game.given import given_game, reference_coins, reference_share, with_further_targets
from privguard.inspection.queries import Splits, Sums, SumsReply
from privguard.models import Predictor
from privguard.models.language.learner import LanguageLearner
from privguard.progress import Progress
from privguard.queries import Arrays, Plain, Query, Replies, Timing
from privguard.report.schema import Guarantee
from privguard.settings.audit import AuditSettings
from privguard.training.job import Corpus, Job
from privguard.training.recipe import Recipe
from privguard.training.run.runner import Runner


class HoldOutRoute(ExitStack):
    """The target's non-members must be a random hold-out. Without `solve`, its stored sums are left alone."""

    def __init__(
        self, target: Target, settings: AuditSettings, scoring: Scoring, progress: Progress, solve: bool = True
    ) -> None:
        super().__init__()
        self._target = target
        self._settings = settings
        self._scoring = scoring
        self._progress = progress
        self._solve = solve
        self._stack = target.bundle.stack if target.bundle else Stack()
        self._validation = target.validation(settings.seed)
        self._corpus = replace(target.corpus(settings), validation=np.flatnonzero(self._validation))
        self.replies: Replies = {}  # the target's so far
        self._references: dict[tuple[int, frozenset[Query]], list[Replies]] = {}
        self._further: list[Replies] = []

    def __call__(self, plan: Plan) -> Evidence:
        target, settings = self._target, self._settings
        if not target.canaries and (plan.canaries or (plan.references and target.records.is_language)):
            return replace(self._planted(plan), held=self._held)
        learner, bundle, records = target.model.learner, target.bundle, target.records
        game = _deal(target, plan, self._validation, settings.seed)
        suite = self._suite(game, plan)
        queries = queries_for(self._stack, suite, self._recipe.is_augmented)
        replies = self._ask_target(queries, game.seeds[0])
        if why_broken(game.task, [replies[Plain()]], self._corpus.labels):
            game = game.first(1)
        references = self._ask_references(game, plan, replies)
        observations = Observations(
            replies=[replies, *references, *self._ask_further_targets(game, replies)],
            inputs=self._corpus.features,
            recipe={} if learner.train_fn else recorded(bundle.manifest.recipe if bundle else self._recipe, learner),
            guarantee=self._guarantee,
            gradients=self._gradients,
            device=self._corpus.device,
            given_states=bundle.states if bundle else {},
        )
        seconds = [float(one[Timing()]["seconds"]) for one in references if Timing() in one]
        return Evidence(
            name=target.name,
            game=game,
            observations=observations,
            stack=self._stack,
            suite=suite,
            scoring=self._scoring,
            checks=all_rows_given(float(replies[Plain()]["rows"]), int(target.member.sum()), game, observations),
            by=target.by(settings),
            person=records.features[records.group] if records.group and records.group in records.features else None,
            origin=learner.origin,
            shares_weights=bool(learner.inherited),
            searched=target.model.predictor.is_searchable,
            decode=learner.reading.tokenizer.decode if isinstance(learner, LanguageLearner) else None,
            held=Held() if target.canaries else self._held,
            seconds=min(seconds) / self._runner.workers if seconds else 0,
        )

    @cached_property
    def _planted(self) -> "HoldOutRoute":
        """The same, with canaries."""
        planted, rows = with_canaries(self._target, self._settings.seed)
        route = HoldOutRoute(planted, self._settings, self._scoring.take(rows), self._progress, self._solve)
        route._recipe = self._recipe
        return self.enter_context(route)

    @cached_property
    def _predictor(self) -> Predictor:
        """The target, on the device of its references, so that both round their answers alike."""
        return self._target.model.predictor.on(self._corpus.device)

    @cached_property
    def _recipe(self) -> Recipe:
        """The references'."""
        share = reference_share(self._target.member)
        return self._target.reference_recipe(self._settings, self._scoring, share, self._validation)

    @cached_property
    def _runner(self) -> Runner:
        learner = self._target.model.learner
        learner.rehearse(self._corpus, self._recipe)
        return self.enter_context(start_runner(learner, self._corpus, self._settings, self._progress.note))

    @cached_property
    def _held(self) -> Held:
        beside = self._target.model.beside
        return Held(beside) if beside else held_records(self._target)

    @cached_property
    def _guarantee(self) -> Guarantee | None:
        return claim_of(self._target, self._settings)

    @cached_property
    def _gradients(self) -> GradientEvidence | None:
        bundle, learner = self._target.bundle, self._target.model.learner
        if bundle is None or bundle.manifest.stated_epsilon is None:
            return None
        return gradient_evidence(learner, self._corpus, bundle.manifest.recipe, self._settings.seed, released=True)

    def _suite(self, game: Game, plan: Plan) -> Suite:
        """It refuses what cannot work, before any training."""
        target, settings, recipe = self._target, self._settings, self._recipe
        learner = target.model.learner
        check_answers(len(game.member), len(target.records), game.task.outputs, recipe.is_augmented)
        suite = Suite.choose(settings.attack, self._stack, game, learner)
        if plan.is_partial:
            suite = suite.cut_to(plan.only, plan.reason)
        else:
            secrets = [SecretColumn.prepare(one, target.records, target.model.columns, game) for one in settings.secret]
            suite = replace(suite, secrets=secrets)
        solves = self._solve and Sums() in suite.queries
        check_room_to_play(game, learner, self._corpus.features, [recipe], [self._stack], solves)
        return suite

    def _ask_target(self, queries: Sequence[Query], seed: int) -> Replies:
        target, corpus, known = self._target, self._corpus, self.replies
        predictor, members = self._predictor, int(target.member.sum())
        new = [query for query in asked_of_all(queries) if query not in known]
        with blame(f"{target.name} cannot score these records"):
            known |= ask(predictor, new, corpus, members)
        if Splits() in new and target.model.learner.has_trees() and not predictor.is_searchable:
            known |= _splits_of_refit(target, corpus, self._recipe, seed)
        is_broken = why_broken(corpus.task, [known[Plain()]], corpus.labels)
        if Sums() in queries and Sums() not in known and not is_broken:
            known[Sums()] = self._target_sums()
        return {query: known[query] for query in queries if query in known}

    def _target_sums(self) -> Arrays:
        target = self._target
        if not self._solve:
            return SumsReply(unread="no attack can read it").arrays()
        self._progress.stage("Solving the model's sums")
        with blame(f"Reading {target.name}'s file failed"):
            return ask(self._predictor, [Sums()], self._corpus, int(target.member.sum()))[Sums()]

    def _ask_references(self, game: Game, plan: Plan, given: Replies) -> list[Replies]:
        """In a partial plan, only the target's sums are solved."""
        jobs = game.jobs()
        if not jobs:
            return []
        queries = [*asked_of_all(list(given)), Timing()] if plan.is_partial else list(given)
        key = len(jobs), frozenset(queries)
        if key not in self._references:
            self._announce(jobs, queries, "reference models")
            self._references[key] = _finite(
                gather(self._runner, self._recipe, jobs, queries, self._progress.advance, given)
            )
        return self._references[key]

    def _ask_further_targets(self, game: Game, given: Replies) -> list[Replies]:
        """They are attacked as the target is, so their sums are solved if its were."""
        jobs = game.jobs(game.further_targets[len(self._further) :])
        if jobs:
            queries = asked_of_all(list(given)) if Sums().reply(given).refined is None else list(given)
            self._announce(jobs, queries, "further targets")
            self._further += _finite(self._runner.replies(self._recipe, jobs, queries, self._progress.advance))
        return self._further[: len(game.further_targets)]

    def _announce(self, jobs: Sequence[Job], queries: Sequence[Query], what: str) -> None:
        new = self._runner.untrained(self._recipe, jobs, asked_of_all(queries))
        cached = f", with {len(jobs) - new} in the cache" if new < len(jobs) else ""
        self._progress.expect(new + 0.1 * len(jobs))
        self._progress.stage(f"Training {new} {what} on {self._runner.device}{cached}")


def _finite(trained: list[Replies]) -> list[Replies]:
    if failed := sum(not np.isfinite(replies[Plain()]["scores"]).all() for replies in trained):
        raise InputError(f"{failed} reference models diverged. Give them the target's own recipe, or lower --lr.")
    return trained


def _splits_of_refit(target: Target, corpus: Corpus, recipe: Recipe, seed: int) -> Replies:
    """A file that cannot be read still shows its thresholds. The same recipe on the same members names as many."""
    members = np.flatnonzero(target.member)
    refit = target.model.learner.fit(corpus, recipe.but(size=len(members)), Job(members, seed), lambda _: None)
    return ask(refit, [Splits()], corpus, len(members))


def _deal(target: Target, plan: Plan, validation: np.ndarray, seed: int) -> Game:
    coins = reference_coins(target.member, target.units, plan.references, seed) & ~validation
    coins[:, target.originals] = False  # with its true label, each would cancel its canary
    pairs = np.arange(len(coins)) // 2
    game = given_game(
        target.model.dataset, target.member, target.twins, coins, pairs, seed, validation, target.identical
    )
    game = replace(game, task=target.model.predictor.task, canaries=target.canaries)
    return with_further_targets(replace(game, typical=game.typical & ~game.canary), plan.further_targets, seed)


def claim_of(target: Target, settings: AuditSettings) -> Guarantee | None:
    """A bundle's statement. It covers the encoder too, whose Gaussian mechanism has a ceiling of its own."""
    if target.bundle is None or target.bundle.manifest.stated_epsilon is None:
        return None
    plan, stated = target.bundle.manifest.recipe.privacy, target.bundle.manifest.privacy
    claim = guarantee(plan, settings.fprs)
    if plan is None or claim is None or stated.epsilon is None or stated.delta is None:
        return None
    epsilon, delta = max(claim.epsilon, stated.epsilon), max(claim.delta, stated.delta)
    of_encoder = epsilon if stated.encoder_epsilon is None else stated.encoder_epsilon
    ceiling = dict(zip(claim.ceiling, bundle_ceilings(plan, of_encoder, delta, settings.fprs), strict=True))
    return claim.model_copy(update={"epsilon": epsilon, "delta": delta, "unit": stated.unit, "ceiling": ceiling})
