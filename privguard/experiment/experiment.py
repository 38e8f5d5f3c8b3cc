"""One kind of model on a dealt game: all that a sweep or a search needs before it trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from privguard.data import Dataset, Encoder
from privguard.data.encoding.preprocessor import Preprocessor, input_columns
from privguard.defenses import Stack
from privguard.evaluation.secrets import SecretColumn
from privguard.evaluation.subgroups import by_columns
from privguard.evaluation.utility import Scoring
from privguard.experiment.recipes import defended_recipe, pilot_run, plain_recipe, sets_epochs
from privguard.experiment.setup import choose_preprocessor, learner_and_inputs, with_user_function
from privguard.experiment.size_limits import check_answers
from privguard.experiment.workload import local_device
from privguard.game.game import Game, deal
from privguard.models import Learner, ModelSpec
from privguard.settings.run import AttackSettings
from privguard.tasks import task_of
from privguard.training.job import Corpus
from privguard.training.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Experiment:
    settings: AttackSettings
    preprocessor: Preprocessor
    game: Game
    learner: Learner
    corpus: Corpus
    plain: Recipe
    scoring: Scoring
    secrets: Sequence[SecretColumn]
    _settled: dict[Recipe, Recipe] = field(default_factory=dict)

    @classmethod
    def prepare(
        cls,
        dataset: Dataset,
        model_spec: ModelSpec,
        settings: AttackSettings,
        note: Callable[..., None],
        encoder: Encoder | None = None,
    ) -> "Experiment":
        """With no `encoder`, one is fitted on the records that are set aside, if the model needs it."""
        task = task_of(dataset, standardised=model_spec.is_ours and not settings.train_fn)
        scoring = Scoring.choose(task, dataset.labels, settings.metric, by_columns(dataset, settings.by))
        check_answers(settings.models, len(dataset), task.outputs, settings.augment)
        preprocessor = choose_preprocessor(model_spec, dataset, settings.augment, note)
        game = deal(preprocessor.dataset, task, settings.models, settings.seed)
        read = replace(game.dataset, left_out=()) if encoder and encoder.columns else game.dataset
        encoder = encoder or preprocessor.fit_encoder(game.aside)
        learner, inputs = learner_and_inputs(model_spec, preprocessor, read, encoder, task)
        learner = with_user_function(learner, settings)
        validation, aside = np.flatnonzero(game.validation), np.flatnonzero(game.aside)
        corpus = Corpus(inputs, game.dataset.labels, task, validation, local_device(settings), aside, dataset.groups)
        plain = plain_recipe(settings, learner, corpus, game.size)
        columns = input_columns(inputs, preprocessor.layout, encoder)
        secrets = [SecretColumn.prepare(column, dataset, columns, game) for column in settings.secret]
        return cls(settings, preprocessor, game, learner, corpus, plain, scoring, secrets)

    def with_models(self, count: int) -> "Experiment":
        """The first few. They are the same models as in the whole game, so the cache serves both."""
        return replace(self, game=self.game.first(count))

    def defended(self, stack: Stack) -> Recipe:
        return defended_recipe(stack, self.plain, self.learner, self.corpus)

    def settled(self, recipe: Recipe) -> Recipe:
        """With the length of training fixed, by a pilot if the learner needs one."""
        if recipe not in self._settled:
            epochs = sets_epochs(self.settings, self.corpus)
            pilot = pilot_run(self.scoring, self.corpus, self.game.jobs()[0], self.corpus.aside, epochs)
            self._settled[recipe] = self.learner.settled(self.corpus, recipe, pilot)
        return self._settled[recipe]
