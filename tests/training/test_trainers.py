"""The fast paths against the general trainer, and the general trainer against a plain loop."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from privguard.defenses import parse_defenses
from privguard.models import resolve_model
from privguard.training.augment import flip_and_shift, mirrored_and_shifted
from privguard.training.batches import epochs
from privguard.training.fast.layerwise import is_chain
from privguard.training.fast.stacked import dense_layers
from privguard.training.fleet import build_network, is_stacked, train_one, train_together
from privguard.training.job import Job
from privguard.training.losses import confidence_for_entropy, loss_gradient, soft_labels
from privguard.training.optimizers import make_optimizer
from privguard.training.recipe import Recipe
from privguard.training.run.orders import one_thread

PLAIN = Recipe(size=60, epochs=4, batch_size=16, lr=0.01)
JOBS = [Job(np.arange(0, 70), 1), Job(np.arange(70, 121), 2), Job(np.arange(1, 120, 2), 3)]
DP = "dp-sgd:noise_multiplier=1:batch_size=16:lr=0.05:clip=2"


def defended(spec):
    return parse_defenses([spec])[0].change_recipe(PLAIN)


def weights(trained):
    return torch.cat([p.detach().reshape(-1) for p in getattr(trained, "model", trained).parameters()]).cpu()


def quiet(_):
    pass


def deep(num_classes):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(72, 9), nn.ReLU(), nn.Linear(9, 7), nn.ReLU(), nn.Dropout(0), nn.Linear(7, num_classes)
    )


@pytest.mark.parametrize("source", ["logistic", "mlp", deep, "cnn"])
@pytest.mark.parametrize(
    "spec",
    [
        "none",
        "weight-decay+label-smoothing",
        "dropout",
        "early-stopping:patience=1",
        "relaxloss:alpha=1",
        "hamp:alpha=0.1",
        DP,
        f"{DP}+weight-decay+dropout",
        "dp-sgd:noise_multiplier=1:batch_size=1:epochs=1",
    ],
)
def test_fast_paths_agree_with_the_general_trainer(source, spec, corpus):
    if "dropout" in spec and corpus.device.type == "cuda":
        pytest.skip("CUDA's fused dropout draws its masks in another order")
    model, recipe = resolve_model(source, (2, 6, 6), 3, 8), defended(spec)
    assert is_stacked(model, recipe) or is_chain(model.sample)
    for job, fast in zip(JOBS, train_together(model, corpus, recipe, JOBS, quiet), strict=True):
        general, start = (
            weights(train_one(model, corpus, recipe, job, quiet)),
            weights(build_network(model, recipe, job, corpus.device)),
        )
        assert (general - start).norm() > 0.02
        torch.testing.assert_close(weights(fast), general, atol=2e-4 if corpus.device.type == "cpu" else 5e-3, rtol=0)


@pytest.mark.parametrize("spec", ["none", DP, "dropout"])
@pytest.mark.parametrize(("hidden", "batch_size"), [(13, 16), (128, 64), (128, 300)])
def test_a_model_is_the_same_to_the_bit_whatever_it_is_stacked_with(spec, hidden, batch_size, corpus):
    if corpus.device.type == "cuda":
        pytest.skip("cuBLAS picks its kernels by the size of the stack")
    model = resolve_model("mlp", (2, 6, 6), 3, hidden)
    plain = PLAIN.but(size=600, batch_size=batch_size, epochs=2)
    recipe = parse_defenses([spec.replace("=16", f"={batch_size}")])[0].change_recipe(plain)
    jobs = [Job(np.arange(count) % 130, count) for count in (500, 610, 700)]
    with one_thread():
        for job, stacked in zip(jobs, train_together(model, corpus, recipe, jobs, quiet), strict=True):
            assert torch.equal(weights(train_together(model, corpus, recipe, [job], quiet)[0]), weights(stacked))


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_the_general_trainer_agrees_with_a_plain_loop(optimizer, corpus):
    model, recipe = (
        resolve_model("mlp", (2, 6, 6), 3),
        PLAIN.but(optimizer=optimizer, weight_decay=0.01, label_smoothing=0.2),
    )
    module = build_network(model, recipe, JOBS[0], corpus.device)
    stepper = make_optimizer(module.parameters(), recipe)
    for rows in (rows for epoch in epochs(recipe, JOBS[0]) for rows in epoch):
        stepper.zero_grad()
        functional.cross_entropy(module(corpus.x[rows]), corpus.y[rows], label_smoothing=0.2).backward()
        stepper.step()
    torch.testing.assert_close(
        weights(train_one(model, corpus, recipe, JOBS[0], quiet)), weights(module), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    "layers",
    [
        [nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2)],
        [nn.Linear(4, 4), nn.Linear(4, 2)],
        [nn.Linear(4, 2, bias=False)],
        [nn.Linear(4, 2), nn.ReLU()],
        [nn.Linear(4, 1)],
        [nn.Linear(4, 4).requires_grad_(False), nn.ReLU(), nn.Linear(4, 2)],
        [shared := nn.Linear(4, 4), nn.ReLU(), shared],
    ],
)
def test_only_plain_perceptrons_are_stacked(layers):
    assert dense_layers(nn.Sequential(*layers)) is None


def test_early_stopping_keeps_the_epoch_with_the_lowest_validation_loss(corpus):
    model, recipe = resolve_model("mlp", (2, 6, 6), 3), PLAIN.but(lr=0.01)
    corpus = replace(corpus, labels=np.roll(corpus.labels, 1))  # nothing to learn, so it soon overfits

    def loss(recipe):
        module = train_one(model, corpus, recipe, JOBS[0], quiet).model
        return functional.cross_entropy(module(corpus.x[130:]), corpus.y[130:]).item()

    losses = [loss(recipe.but(epochs=count)) for count in range(1, 9)]
    assert np.argmin(losses) < 7
    assert loss(recipe.but(epochs=8, patience=8)) == pytest.approx(min(losses), rel=1e-4)


def test_hamp_has_the_papers_soft_label_and_its_loss_has_the_right_gradient():
    assert confidence_for_entropy(0.95, 10) == pytest.approx(0.2698, abs=1e-4)
    recipe, logits = (defended("hamp:alpha=0.3"), torch.linspace(-2, 3, 50).reshape(5, 10).sin().requires_grad_())
    targets = soft_labels(recipe, 10, logits.device)[:5]
    assert targets.max().item() == pytest.approx(0.2698, abs=1e-4)
    entropy = torch.distributions.Categorical(logits=logits).entropy().sum()
    (functional.cross_entropy(logits, targets, reduction="sum") - 0.3 * entropy).backward()
    torch.testing.assert_close(loss_gradient(logits.detach(), targets, 1, recipe, 1), logits.grad)


def test_relaxloss_descends_above_alpha_and_ascends_or_flattens_below():
    logits, targets = torch.tensor([[2.0, 1.0, -1.0]]), torch.eye(3)[:1]
    p = logits.softmax(dim=1)
    gradient = {
        (alpha, epoch): loss_gradient(logits, targets, 1, PLAIN.but(target_loss=alpha), epoch)
        for alpha in (0.1, 1)
        for epoch in (1, 2)
    }
    torch.testing.assert_close(gradient[0.1, 2], p - targets)
    torch.testing.assert_close(gradient[1, 2], targets - p)
    torch.testing.assert_close(gradient[1, 1], p - torch.tensor([[p[0, 0], (1 - p[0, 0]) / 2, (1 - p[0, 0]) / 2]]))


def test_training_and_the_attacker_use_the_same_eighteen_views(device):
    image = np.arange(1, 65, dtype=np.float32).reshape(1, 1, 8, 8)
    views = {view.tobytes() for view in (image, *mirrored_and_shifted(image))}
    drawn = flip_and_shift(
        torch.tensor(image, device=device).repeat(400, 1, 1, 1), torch.Generator(device).manual_seed(0)
    )
    assert len(views) == 18
    assert {view.tobytes() for view in drawn.cpu().numpy()} == views
