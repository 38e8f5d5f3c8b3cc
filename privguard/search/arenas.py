"""The arena and the runner of each kind of model that a search tries. Each is made when it is first needed."""

from contextlib import ExitStack

import numpy as np

from privguard.bundle.holdout import assign_roles
from privguard.bundle.statistics import learn_privately
from privguard.data import Dataset, Encoder
from privguard.data.declared import Declared
from privguard.defenses import Stack
from privguard.experiment.arena import Arena
from privguard.experiment.workload import start_runner
from privguard.models import Blueprint
from privguard.progress import Progress
from privguard.settings.release import ReleaseSettings
from privguard.training.recipe import PrivacyPlan
from privguard.training.run.runner import Runner


class Arenas(ExitStack):
    def __init__(self, dataset: Dataset, blueprint: Blueprint, settings: ReleaseSettings, progress: Progress) -> None:
        super().__init__()
        self.dataset = dataset
        self.blueprint = blueprint
        self._settings = settings
        self.first = Arena.prepare(dataset, blueprint, settings, progress.note)
        self._arenas: dict[tuple[str | None, float | None], Arena] = {(None, None): self.first}
        self._runners: dict[Arena, Runner] = {}

    def of(self, model: str | None, stack: Stack) -> Arena:
        """A private release learns its encoder with noise, which can cost more than the training does. So does this."""
        plain = self._arena(model, None)
        plan = stack.change_recipe(plain.plain).privacy
        return self._arena(model, plan) if plan else plain

    def runner(self, arena: Arena) -> Runner:
        if arena not in self._runners:
            runner = start_runner(arena.learner, arena.corpus, arena.settings, lambda _: None)
            self._runners[arena] = self.enter_context(runner)
        return self._runners[arena]

    def _arena(self, model: str | None, plan: PrivacyPlan | None) -> Arena:
        key = model, (plan.budget or plan.epsilon) if plan else None
        if key not in self._arenas:
            encoder = self._private_encoder(self._arena(model, None), plan) if plan else None
            if plan and not encoder:
                return self._arenas.setdefault(key, self._arena(model, None))
            blueprint = Blueprint.of(model, self._settings.hidden) if model else self.blueprint
            settings = self._settings.for_built_in(model) if model else self._settings
            self._arenas[key] = Arena.prepare(self.dataset, blueprint, settings, lambda *_: None, encoder)
        return self._arenas[key]

    def _private_encoder(self, arena: Arena, plan: PrivacyPlan) -> Encoder | None:
        """It refuses what `train` would. Its noise is seeded, since these models are never released."""
        settings, intake = self._settings, arena.intake
        declared = Declared.read(settings.schema_file)
        rng = np.random.default_rng([settings.seed, 6])
        held_out = assign_roles(intake.dataset, True, False, settings, declared, rng) == "non-member"
        encoder = learn_privately(intake, held_out, plan, declared, settings, Progress(shown=False), rng).encoder
        return encoder if encoder and encoder.columns else None
