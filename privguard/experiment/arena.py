"""One kind of model on a dealt game: all that a sweep or a search needs before it trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from privguard.data import Dataset, Encoder
from privguard.data.intake import Intake, input_columns
from privguard.defenses import Stack
from privguard.experiment.game import Game, deal
from privguard.experiment.recipes import defended_recipe, pilot_run, plain_recipe, sets_epochs
from privguard.experiment.secrets import SecretColumn
from privguard.experiment.setup import choose_intake, learner_and_inputs, with_user_function
from privguard.experiment.size_limits import check_answers
from privguard.experiment.subgroups import by_columns
from privguard.experiment.utility import Yardstick
from privguard.experiment.workload import local_device
from privguard.models import Blueprint, Learner
from privguard.settings.run import AttackSettings
from privguard.tasks import task_of
from privguard.training.job import Corpus
from privguard.training.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Arena:
    settings: AttackSettings
    intake: Intake
    game: Game
    learner: Learner
    corpus: Corpus
    plain: Recipe
    yardstick: Yardstick
    secrets: Sequence[SecretColumn]
    _settled: dict[Recipe, Recipe] = field(default_factory=dict)

    @classmethod
    def prepare(
        cls,
        dataset: Dataset,
        blueprint: Blueprint,
        settings: AttackSettings,
        note: Callable[..., None],
        encoder: Encoder | None = None,
    ) -> "Arena":
        """With no `encoder`, one is fitted on the records that are set aside, if the model needs it."""
        task = task_of(dataset, standardised=blueprint.is_ours and not settings.train_fn)
        yardstick = Yardstick.choose(task, dataset.labels, settings.metric, by_columns(dataset, settings.by))
        check_answers(settings.models, len(dataset), task.outputs, settings.augment)
        intake = choose_intake(blueprint, dataset, settings.augment, note)
        game = deal(intake.dataset, task, settings.models, settings.seed)
        read = replace(game.dataset, left_out=()) if encoder and encoder.columns else game.dataset
        encoder = encoder or intake.fit_encoder(game.aside)
        learner, inputs = learner_and_inputs(blueprint, intake, read, encoder, task)
        learner = with_user_function(learner, settings)
        validation, aside = np.flatnonzero(game.validation), np.flatnonzero(game.aside)
        corpus = Corpus(inputs, game.dataset.labels, task, validation, local_device(settings), aside, dataset.groups)
        plain = plain_recipe(settings, learner, corpus, game.size)
        columns = input_columns(inputs, intake.layout, encoder)
        secrets = [SecretColumn.prepare(column, dataset, columns, game) for column in settings.secret]
        return cls(settings, intake, game, learner, corpus, plain, yardstick, secrets)

    def with_models(self, count: int) -> "Arena":
        """The first few. They are the same models as in the whole game, so the cache serves both."""
        return replace(self, game=self.game.first(count))

    def defended(self, stack: Stack) -> Recipe:
        return defended_recipe(stack, self.plain, self.learner, self.corpus)

    def settled(self, recipe: Recipe) -> Recipe:
        """With the length of training fixed, by a pilot if the learner needs one."""
        if recipe not in self._settled:
            epochs = sets_epochs(self.settings, self.corpus)
            pilot = pilot_run(self.yardstick, self.corpus, self.game.jobs()[0], self.corpus.aside, epochs)
            self._settled[recipe] = self.learner.settled(self.corpus, recipe, pilot)
        return self._settled[recipe]
