"""Training the fleets of a sweep, and evaluating each defense on its fleet."""

from collections.abc import Sequence
from dataclasses import replace

from privguard.defenses import Stack
from privguard.errors import ModelError
from privguard.experiment.arena import Arena
from privguard.experiment.claims import gradient_evidence, guarantee
from privguard.experiment.evaluate import evaluate
from privguard.experiment.fleet import Fleet, queries_for
from privguard.experiment.gathering import asked_of_all, gather
from privguard.experiment.size_limits import check_room_to_play
from privguard.experiment.suite import Suite
from privguard.progress import Progress
from privguard.queries import Query, Replies, Sums
from privguard.report.schema import Point
from privguard.training.recipe import Recipe
from privguard.training.run.runner import Runner

_ATTACK_WORK = 0.3  # of attacking a fleet, as a share of training it


class Sweep:
    """Making one refuses whatever cannot work. `run` then does the training."""

    def __init__(self, arena: Arena, stacks: Sequence[Stack], attacks: Sequence[str]) -> None:
        self._arena = arena
        game, learner = arena.game, arena.learner
        suites = (Suite.choose(attacks, stack, game, learner.is_linear(), learner.has_trees()) for stack in stacks)
        self._suites = {
            str(stack): replace(suite, secrets=arena.secrets) for stack, suite in zip(stacks, suites, strict=True)
        }
        self.skipped = {name: why for suite in self._suites.values() for name, why in suite.skipped.items()}
        recipes = list(map(arena.defended, stacks))
        solves = any(Sums() in suite.queries for suite in self._suites.values())
        check_room_to_play(game, learner, arena.corpus.features, recipes, stacks, solves)
        self._stacks: dict[Recipe, list[Stack]] = {}
        for stack, recipe in zip(stacks, recipes, strict=True):
            self._stacks.setdefault(arena.settled(recipe), []).append(stack)

    def _queries(self, recipe: Recipe) -> list[Query]:
        each = (queries_for(stack, self._suites[str(stack)], recipe.augment) for stack in self._stacks[recipe])
        return list(dict.fromkeys(query for queries in each for query in queries))

    def _fleet(self, recipe: Recipe, replies: list[Replies]) -> Fleet:
        learner, corpus, settings = self._arena.learner, self._arena.corpus, self._arena.settings
        plan = recipe.privacy
        guesses = learner.gradient_canaries(corpus, recipe, settings.seed, released=False) if plan else None
        claim = guarantee(plan, settings.fprs)
        return Fleet(replies, corpus.features, learner.recorded(recipe), claim, gradient_evidence(plan, guesses))

    def announce(self, runner: Runner, progress: Progress) -> None:
        game, jobs = self._arena.game, self._arena.game.jobs()
        new = sum(runner.untrained(recipe, jobs, asked_of_all(self._queries(recipe))) for recipe in self._stacks)
        total = len(self._stacks) * len(jobs)
        progress.note(
            f"The sweep needs {total} {self._arena.learner.name} models: {new} to train on {runner.device}, "
            f"{total - new} in the cache. Each gets about {game.size:,} records, with {game.canary.sum():,} canaries "
            "in the pool."
        )
        progress.expect(new + _ATTACK_WORK * len(jobs) * len(self._suites))

    def run(self, runner: Runner, progress: Progress) -> list[Point]:
        """The points in the order of their defenses."""
        arena = self._arena
        game, settings, jobs = arena.game, arena.settings, arena.game.jobs()
        points = {}
        failures = []
        for recipe, stacks in self._stacks.items():
            progress.stage(f"Training {stacks[0]}")
            try:
                replies = gather(runner, recipe, jobs, self._queries(recipe), progress.advance)
            except ModelError as error:
                failures.append(error)
                if len(failures) == len(self._stacks):
                    raise failures[0] from None
                # The cause may quote the data, so it goes to the terminal and not into the report.
                progress.note(f"{stacks[0]} failed, and the sweep goes on. {error}")
                replies = []
            fleet = self._fleet(recipe, replies)
            for stack in stacks:
                progress.stage(f"Attacking {stack}")
                suite = self._suites[str(stack)]
                evaluation = evaluate(game, fleet, stack, suite, settings.fprs, settings.headline_fpr, arena.yardstick)
                points[str(stack)] = evaluation.point
                where = f", with {stack}" if len(self._suites) > 1 else ""
                self.skipped = {name: why + where for name, why in evaluation.skipped.items()} | self.skipped
                progress.advance(_ATTACK_WORK * len(jobs))
        return [points[defense] for defense in self._suites]
