import numpy as np
import pytest
from opacus.optimizers import DPOptimizer

from privguard.evaluation.claims import GradientEvidence
from privguard.training.dp import canaries
from tests.training.helpers import SHAPE, defended, learner_of

RECIPE = defended("dp-sgd:noise_multiplier=2:batch_size=15:epochs=4:clip=3")


@pytest.fixture(autouse=True)
def _fewer(monkeypatch):
    monkeypatch.setattr(canaries, "_CANARIES", 400)


@pytest.mark.parametrize(("model", "released"), [("mlp", False), ("cnn", False), ("mlp", True)])
def test_each_trainer_moves_a_canary_by_the_clip_under_the_planned_noise(model, released, corpus):
    guesses = learner_of(model, SHAPE, 3).gradient_canaries(corpus, RECIPE, 0, released)
    inside, outside = guesses.scores[guesses.member], guesses.scores[~guesses.member]
    plan = RECIPE.privacy
    expected = plan.sample_rate * np.sqrt(plan.steps) / plan.noise_multiplier
    assert (inside.mean() - outside.mean()) / outside.std() == pytest.approx(expected, abs=0.15)
    assert not GradientEvidence.of(plan, guesses).refutes


def test_missing_noise_in_the_trainer_of_released_models_is_refuted(corpus, monkeypatch):
    add_noise = DPOptimizer.add_noise

    def too_little(self):
        self.noise_multiplier = RECIPE.privacy.noise_multiplier / 15
        add_noise(self)

    monkeypatch.setattr(DPOptimizer, "add_noise", too_little)
    guesses = learner_of("mlp", SHAPE, 3).gradient_canaries(corpus, RECIPE, 0, released=True)
    assert GradientEvidence.of(RECIPE.privacy, guesses).refutes
