"""Training the fleets of a sweep, and evaluating each defense on its fleet."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from privguard.defenses import Stack
from privguard.errors import ModelError
from privguard.experiment.claims import gradient_evidence, guarantee
from privguard.experiment.evaluate import evaluate
from privguard.experiment.fleet import Fleet, queries_for
from privguard.experiment.game import Game
from privguard.experiment.gathering import asked_of_all, gather
from privguard.experiment.recipes import defended_recipe, pilot_run, sets_epochs
from privguard.experiment.secrets import SecretColumn
from privguard.experiment.size_limits import check_room_to_play
from privguard.experiment.suite import Suite
from privguard.experiment.utility import Yardstick
from privguard.experiment.workload import start_runner
from privguard.models import Learner
from privguard.progress import Progress
from privguard.queries import Query, Replies
from privguard.report.schema import Point
from privguard.settings.run import AttackSettings
from privguard.training.job import Corpus
from privguard.training.recipe import Recipe

_ATTACK_WORK = 0.3  # of attacking a fleet, as a share of training it


class Sweep:
    """Making one refuses whatever cannot work. `run` then does the training."""

    def __init__(
        self,
        game: Game,
        learner: Learner,
        corpus: Corpus,
        plain: Recipe,
        stacks: Sequence[Stack],
        settings: AttackSettings,
        yardstick: Yardstick,
        secrets: Sequence[SecretColumn] = (),
    ) -> None:
        self._game = game
        self._learner = learner
        self._corpus = corpus
        self._settings = settings
        self._yardstick = yardstick
        suites = (Suite.choose(settings.attack, stack, game, learner.is_linear()) for stack in stacks)
        self._suites = {
            str(stack): replace(suite, secrets=secrets) for stack, suite in zip(stacks, suites, strict=True)
        }
        recipes = [defended_recipe(stack, plain, learner, corpus) for stack in stacks]
        check_room_to_play(game, learner, corpus.features, recipes, stacks)
        pilot = pilot_run(yardstick, corpus, game.jobs()[0], np.flatnonzero(game.aside), sets_epochs(settings, corpus))
        settled = {recipe: learner.settled(corpus, recipe, pilot) for recipe in dict.fromkeys(recipes)}
        self._stacks: dict[Recipe, list[Stack]] = {}
        for stack, recipe in zip(stacks, recipes, strict=True):
            self._stacks.setdefault(settled[recipe], []).append(stack)

    @property
    def skipped(self) -> dict[str, str]:
        return {name: why for suite in self._suites.values() for name, why in suite.skipped.items()}

    def _queries(self, recipe: Recipe) -> list[Query]:
        each = (queries_for(stack, self._suites[str(stack)], recipe.augment) for stack in self._stacks[recipe])
        return list(dict.fromkeys(query for queries in each for query in queries))

    def _fleet(self, recipe: Recipe, replies: list[Replies]) -> Fleet:
        learner, plan = self._learner, recipe.privacy
        guesses = learner.gradient_canaries(self._corpus, recipe, self._settings.seed, released=False) if plan else None
        claim = guarantee(plan, self._settings.fprs)
        return Fleet(replies, self._corpus.features, learner.recorded(recipe), claim, gradient_evidence(plan, guesses))

    def run(self, progress: Progress) -> tuple[list[Point], str]:
        """The points in the order of their defenses, and the kind of device that trained the models."""
        game, learner, settings = self._game, self._learner, self._settings
        jobs = game.jobs()
        points = {}
        failures = []
        with start_runner(learner, self._corpus, settings, progress.note) as runner:
            new = sum(runner.untrained(recipe, jobs, asked_of_all(self._queries(recipe))) for recipe in self._stacks)
            total = len(self._stacks) * len(jobs)
            progress.note(
                f"The sweep needs {total} {learner.name} models: {new} to train on {runner.device}, {total - new} in "
                f"the cache. Each gets about {game.size:,} records, with {game.canary.sum():,} canaries in the pool."
            )
            progress.expect(new + _ATTACK_WORK * len(jobs) * len(self._suites))
            for recipe, stacks in self._stacks.items():
                progress.stage(f"Training {stacks[0]}")
                try:
                    replies = gather(runner, recipe, jobs, self._queries(recipe), progress.advance, learner.is_linear())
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
                    point = evaluate(
                        game, fleet, stack, suite, settings.fprs, settings.headline_fpr, self._yardstick
                    ).point
                    points[str(stack)] = point
                    progress.advance(_ATTACK_WORK * len(jobs))
        return [points[defense] for defense in self._suites], runner.device
