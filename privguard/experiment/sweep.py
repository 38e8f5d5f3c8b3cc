"""Training the models of a sweep, and evaluating each defense on its own."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from privguard.defenses import Stack
from privguard.errors import ModelError
from privguard.evaluation.claims import gradient_evidence, guarantee
from privguard.evaluation.evaluate import evaluate
from privguard.evaluation.observations import Observations, queries_for
from privguard.evaluation.suite import Suite
from privguard.experiment.experiment import Experiment
from privguard.experiment.gathering import asked_of_all, gather
from privguard.experiment.recipes import recorded
from privguard.experiment.size_limits import check_room_to_play
from privguard.inspection.queries import Sums
from privguard.progress import Progress
from privguard.queries import Query, Replies
from privguard.report.schema import Point
from privguard.training.recipe import Recipe
from privguard.training.run.runner import Runner
from privguard.training.run.spread import spread

_ATTACK_WORK = 0.3  # of attacking a recipe's models, as a share of training them


class _Played(NamedTuple):
    """The defenses that share one recipe."""

    points: list[Point]
    skipped: dict[str, str]
    failure: ModelError | None


class Sweep:
    """Making one refuses whatever cannot work. `run` then does the training."""

    def __init__(self, experiment: Experiment, stacks: Sequence[Stack], attacks: Sequence[str]) -> None:
        self._experiment = experiment
        game, learner = experiment.game, experiment.learner
        suites = (Suite.choose(attacks, stack, game, learner) for stack in stacks)
        self._suites = {
            str(stack): replace(suite, secrets=experiment.secrets) for stack, suite in zip(stacks, suites, strict=True)
        }
        self.skipped = {name: why for suite in self._suites.values() for name, why in suite.skipped.items()}
        recipes = list(map(experiment.defended, stacks))
        solves = any(Sums() in suite.queries for suite in self._suites.values())
        self._need = check_room_to_play(game, learner, experiment.corpus.features, recipes, stacks, solves)
        self._stacks: dict[Recipe, list[Stack]] = {}
        for stack, recipe in zip(stacks, recipes, strict=True):
            self._stacks.setdefault(experiment.settled(recipe), []).append(stack)

    def _queries(self, recipe: Recipe) -> list[Query]:
        each = (queries_for(stack, self._suites[str(stack)], recipe.is_augmented) for stack in self._stacks[recipe])
        return list(dict.fromkeys(query for queries in each for query in queries))

    def _observations(self, recipe: Recipe, replies: list[Replies]) -> Observations:
        learner, corpus, settings = self._experiment.learner, self._experiment.corpus, self._experiment.settings
        gradients = gradient_evidence(learner, corpus, recipe, settings.seed, released=False)
        claim = guarantee(recipe.privacy, settings.fprs)
        return Observations(replies, corpus.features, recorded(recipe, learner), claim, gradients, corpus.device)

    def announce(self, runner: Runner, progress: Progress) -> None:
        game, jobs = self._experiment.game, self._experiment.game.jobs()
        new = sum(runner.untrained(recipe, jobs, asked_of_all(self._queries(recipe))) for recipe in self._stacks)
        total = len(self._stacks) * len(jobs)
        progress.note(
            f"The sweep needs {total} {self._experiment.learner.name} models: {new} to train on {runner.device}, "
            f"{total - new} in the cache. Each gets about {game.size:,} records, with {game.canary.sum():,} canaries "
            "in the pool."
        )
        progress.expect(new + _ATTACK_WORK * len(jobs) * len(self._suites))

    def run(self, runner: Runner, progress: Progress) -> list[Point]:
        """The points in the order of their defenses."""
        play = partial(self._play, runner, progress)
        if runner.can_be_copied and all(map(runner.stacks, self._stacks)):
            work = {recipe: self._work(runner, recipe) for recipe in self._stacks}
            results = spread(play, work, self._need, progress.advance, lambda result: bool(result.failure))
        else:
            results = list(map(play, self._stacks))
        failures = [result.failure for result in results if result.failure]
        if len(failures) == len(results):
            raise failures[0] from None
        for result in results:
            self.skipped = result.skipped | self.skipped
            if result.failure:  # the cause may quote the data, so it goes to the terminal and not into the report
                progress.note(f"{result.points[0].defense} failed, and the sweep goes on. {result.failure}")
        points = {point.defense: point for result in results for point in result.points}
        return [points[defense] for defense in self._suites]

    def _work(self, runner: Runner, recipe: Recipe) -> float:
        jobs = self._experiment.game.jobs()
        new = runner.untrained(recipe, jobs, asked_of_all(self._queries(recipe)))
        return new + _ATTACK_WORK * len(jobs) * len(self._stacks[recipe])

    def _play(self, runner: Runner, progress: Progress, recipe: Recipe) -> _Played:
        game, settings, scoring = self._experiment.game, self._experiment.settings, self._experiment.scoring
        stacks, failure = self._stacks[recipe], None
        progress.stage(f"Training {stacks[0]}")
        try:
            replies = gather(runner, recipe, game.jobs(), self._queries(recipe), progress.advance)
        except ModelError as error:
            replies, failure = [], error
        observations = self._observations(recipe, replies)
        points, skipped = [], dict[str, str]()
        for stack in stacks:
            progress.stage(f"Attacking {stack}")
            suite = self._suites[str(stack)]
            evaluation = evaluate(game, observations, stack, suite, settings.fprs, settings.headline_fpr, scoring)
            points.append(evaluation.point)
            where = f", with {stack}" if len(self._suites) > 1 else ""
            skipped = {name: why + where for name, why in evaluation.skipped.items()} | skipped
            progress.advance(_ATTACK_WORK * len(game.member))
        return _Played(points, skipped, failure)
