"""Recipes and jobs that the tests of the trainers share."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.nn import functional

from privguard.defenses import parse_defenses
from privguard.models import ModelSpec
from privguard.tasks import Classification
from privguard.training.fast.layerwise import is_chain
from privguard.training.job import Job
from privguard.training.modules import dropout_layers
from privguard.training.recipe import NetworkRecipe, PrivacyPlan

SHAPE = (2, 6, 6)
PLAIN = NetworkRecipe(size=60, epochs=4, batch_size=16, lr=0.01)
JOBS = [Job(np.arange(0, 70), 1), Job(np.arange(70, 121), 2), Job(np.arange(1, 120, 2), 3)]
DP = "dp-sgd:noise_multiplier=1:batch_size=16:lr=0.05:clip=2"
SPECS = [
    "none",
    "weight-decay+label-smoothing",
    "dropout",
    "early-stopping:patience=1",
    "relaxloss:alpha=1",
    "hamp:alpha=0.1",
    DP,
    f"{DP}+weight-decay+dropout",
    "dp-sgd:noise_multiplier=1:batch_size=1:epochs=1",
]


def classes(count):
    return Classification(tuple(map(str, range(count))))


def learner_of(source, shape, outputs, hidden=128):
    return ModelSpec.of(source, hidden).learner(shape, outputs)


def one_step(noise=1.0, clip=0.01, rate=1.0, steps=1, **changes):
    """Plain SGD in which the weights move by exactly the noisy sum."""
    plan = PrivacyPlan(
        sample_rate=rate, steps=steps, noise_multiplier=noise, clip=clip, delta=1e-5, epsilon=1, accountant="prv"
    )
    return NetworkRecipe(size=1, epochs=1, batch_size=1, lr=rate, optimizer="sgd", momentum=0, privacy=plan, **changes)


def defended(spec):
    return parse_defenses([spec])[0].change_recipe(PLAIN)


def weights(trained):
    return torch.cat([p.detach().reshape(-1) for p in getattr(trained, "model", trained).parameters()]).cpu()


def quiet(_):
    pass


def trained(source, corpus, recipe, members, fast=False, seed=0):
    model, job = learner_of(source, SHAPE, corpus.task.outputs, 8), Job(np.array(members, dtype=int), seed)
    if fast:
        return model.fit_together(corpus, recipe, [job], lambda _: None)[0].model
    return model.fit(corpus, recipe, job, lambda _: None).model


def by_uniform_draws(x, p=0.5, training=True, inplace=False):
    """Dropout, from the draws that a stack makes."""
    return x * (torch.rand_like(x) >= p) / (1 - p) if training and p else x


def assert_fast_path_agrees(source, spec, corpus):
    model, recipe = learner_of(source, (2, 6, 6), 3, 8), defended(spec)
    drops = recipe.dropout or any(layer.p for layer in dropout_layers(model.sample))
    is_stacked = model.is_stacked(corpus, recipe)
    if corpus.device.type == "cuda" and drops:
        pytest.skip("On a GPU the masks are drawn in another order")
    jobs = JOBS[:1] if corpus.device.type == "cuda" and recipe.privacy else JOBS  # there, a stack shares its generator
    assert is_stacked or is_chain(model.sample)
    for job, fast in zip(jobs, model.fit_together(corpus, recipe, jobs, quiet), strict=True):
        with patch.object(functional, "dropout", by_uniform_draws) if is_stacked else nullcontext():
            general = weights(model.fit(corpus, recipe, job, quiet))
        start = weights(model.build(recipe, job, corpus.device))
        assert (general - start).norm() > 0.02
        torch.testing.assert_close(weights(fast), general, atol=2e-4 if corpus.device.type == "cpu" else 5e-3, rtol=0)


def assert_one_record_adds_its_clipped_gradient(model, corpus, batch, clip=0.01):
    """The last record of the batch adds its own gradient, by plain autograd, clipped. No buffer learns anything."""
    recipe = one_step(clip=clip)
    model.rehearse(corpus, recipe)
    jobs = [Job(np.arange(count), 0) for count in (batch - 1, batch)]
    fitted = [model.fit_together(corpus, recipe, [job], quiet)[0].model for job in jobs]
    without, extended = map(weights, fitted)
    assert (without - extended).norm() <= clip * 1.001

    module = model.build(recipe, jobs[0], corpus.device).eval()
    assert all(map(torch.equal, module.buffers(), fitted[1].buffers()))
    functional.cross_entropy(module(corpus.x[batch - 1 : batch]), corpus.y[batch - 1 : batch]).backward()
    gradient = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in module.parameters()])
    torch.testing.assert_close(without - extended, clip * gradient / gradient.norm(), atol=clip / 1000, rtol=0)
