"""The experiment and the runner of each kind of model that a search tries. Each is made when it is first needed."""

from contextlib import ExitStack

import numpy as np

from privguard.bundle.statistics import split_privately
from privguard.data import Dataset, Encoder
from privguard.data.encoding.declared import Declared
from privguard.defenses import Stack
from privguard.experiment.experiment import Experiment
from privguard.experiment.workload import start_runner
from privguard.models import ModelSpec
from privguard.progress import Progress
from privguard.settings.release import ReleaseSettings
from privguard.training.recipe import PrivacyPlan
from privguard.training.run.runner import Runner


class Experiments(ExitStack):
    def __init__(self, dataset: Dataset, model_spec: ModelSpec, settings: ReleaseSettings, progress: Progress) -> None:
        super().__init__()
        self.dataset = dataset
        self.model_spec = model_spec
        self._settings = settings
        self.first = Experiment.prepare(dataset, model_spec, settings, progress.note)
        self._experiments: dict[tuple[str | None, float | None], Experiment] = {(None, None): self.first}
        self._runners: dict[Experiment, Runner] = {}

    def of(self, model: str | None, stack: Stack) -> Experiment:
        """A private release learns its encoder with noise, which can cost more than the training does. So does this."""
        plain = self._experiment(model, None)
        stack.check(plain.learner, plain.corpus.task)
        plan = stack.change_recipe(plain.plain).privacy
        return self._experiment(model, plan) if plan else plain

    def runner(self, experiment: Experiment) -> Runner:
        if experiment not in self._runners:
            runner = start_runner(experiment.learner, experiment.corpus, experiment.settings, lambda _: None)
            self._runners[experiment] = self.enter_context(runner)
        return self._runners[experiment]

    def _experiment(self, model: str | None, plan: PrivacyPlan | None) -> Experiment:
        key = model, (plan.budget or plan.epsilon) if plan else None
        if key not in self._experiments:
            encoder = self._private_encoder(self._experiment(model, None), plan) if plan else None
            if plan and not encoder:
                return self._experiments.setdefault(key, self._experiment(model, None))
            model_spec = ModelSpec.of(model, self._settings.hidden) if model else self.model_spec
            settings = self._settings.for_built_in(model) if model else self._settings
            self._experiments[key] = Experiment.prepare(self.dataset, model_spec, settings, lambda *_: None, encoder)
        return self._experiments[key]

    def _private_encoder(self, experiment: Experiment, plan: PrivacyPlan) -> Encoder | None:
        """It refuses what `train` would. Its noise is seeded, since these models are never released."""
        settings, preprocessor = self._settings, experiment.preprocessor
        declared = Declared.read(settings.schema_file)
        rng = np.random.default_rng([settings.seed, 6])
        known, _ = split_privately(preprocessor, preprocessor.dataset, plan, declared, settings, Progress(False), rng)
        return known.encoder if known.encoder and known.encoder.columns else None
