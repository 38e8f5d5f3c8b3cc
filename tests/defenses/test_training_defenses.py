"""Each defense that changes training must do to a trained model what it says."""

import numpy as np
import pytest
import torch
from scipy.special import entr

from privguard.defenses import DEFENSES, OutputDefense, parse_defenses, usual_ladders, usual_sweep
from privguard.errors import InputError
from privguard.experiment.recipes import defended_recipe
from privguard.models import ModelSpec
from privguard.tasks import Classification
from privguard.training.job import Corpus, Job
from privguard.training.recipe import EstimatorRecipe, NetworkRecipe, PrivacyPlan

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 20)).astype(np.float32)
Y = RNG.integers(4, size=400)  # which can only be learned by heart
CORPUS = Corpus(X, Y, Classification(tuple("abcd")), np.arange(200, 400), torch.device("cpu"))
MEMBERS = np.arange(200)
# The least by which each must raise the loss on the members, and the model that it is tried on.
AGAINST_MEMORISING = {
    "dp-sgd:noise_multiplier=4": ("mlp", 1),
    "weight-decay:strength=0.05": ("mlp", 0.5),
    "dropout:rate=0.9": ("mlp", 0.2),
    "early-stopping": ("mlp", 1),
    "relaxloss:alpha=0.8": ("mlp", 0.5),
    "hyperparameter:min_samples_leaf=30": ("forest", 0.5),
    "dp-trees:epsilon=0.5": ("random-boosting", 0.5),
}
TESTED_ELSEWHERE = {"goldfish", "redact", "coarsen", "strip", "update-noise", "quantize", "sparsify"}


def answers_on_members(model, spec):
    learner = ModelSpec.of(model).learner(X.shape[1:], 4)
    chosen = {"epochs": 40, "lr": 0.01} if model == "mlp" else {}
    recipe = defended_recipe(parse_defenses([spec])[0], learner.recipe(200, CORPUS, **chosen), learner, CORPUS)
    return learner.fit(CORPUS, recipe, Job(MEMBERS, seed=0), lambda _: None).answers(X[MEMBERS])


def loss(answers):
    return -np.log(answers[MEMBERS, Y[MEMBERS]] + 1e-9).mean()


@pytest.mark.parametrize("spec", AGAINST_MEMORISING)
def test_it_keeps_a_model_from_memorising_random_labels(spec):
    model, rise = AGAINST_MEMORISING[spec]
    assert loss(answers_on_members(model, spec)) > loss(answers_on_members(model, "none")) + rise


def test_label_smoothing_trains_toward_its_soft_label():
    answers = answers_on_members("mlp", "label-smoothing:amount=0.4")
    assert answers[MEMBERS, Y[MEMBERS]].mean() == pytest.approx(0.6 + 0.4 / 4, abs=0.02)


def test_hamp_trains_toward_its_entropy():
    answers = answers_on_members("mlp", "hamp:gamma=0.8")
    assert entr(answers).sum(axis=1).mean() == pytest.approx(0.8 * np.log(4), abs=0.03)


def test_every_defense_that_changes_training_is_tried():
    tried = {spec.partition(":")[0] for spec in AGAINST_MEMORISING} | {"label-smoothing"} | TESTED_ELSEWHERE
    assert tried == {name for name, defense in DEFENSES.items() if not issubclass(defense, OutputDefense)}


@pytest.mark.parametrize("model", ["mlp", "forest", "boosting", "random-boosting"])
def test_every_default_of_a_sweep_or_a_search_suits_its_model(model):
    learner = ModelSpec.of(model).learner(X.shape[1:], 4)
    specs = [*usual_sweep(learner), *(spec for ladder in usual_ladders(learner) for spec in ladder)]
    assert len(specs) > 1
    for stack in parse_defenses(specs):
        stack.check(learner, CORPUS.task)


def test_a_family_that_cannot_train_privately_refuses_a_plan():
    plan = PrivacyPlan(sample_rate=1, steps=1, noise_multiplier=1, clip=1, delta=1e-5, epsilon=4, accountant="rdp")
    NetworkRecipe(size=100, privacy=plan).check()
    with pytest.raises(InputError, match="cannot be trained with a guarantee"):
        EstimatorRecipe(size=100, privacy=plan).check()
