"""Every attack on answers, on made-up deltas, with no model behind them."""

from itertools import permutations

import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans
from torch.nn import functional

from privguard.attacks.updates import UPDATE_ATTACKS
from privguard.attacks.updates.base import is_recovered
from privguard.attacks.updates.bm_gan import BmGan, cluster
from privguard.attacks.updates.evidence import FLOOR, Attacker, Contents, Delta, Records, Seen, Shadows
from privguard.training.modules import seeded
from privguard.updates.grading import Truth, grade
from privguard.updates.split import draw

CLASSES, FEATURES, PROBES = 4, 6, 8
ON_ANSWERS = [name for name, attack in UPDATE_ATTACKS.items() if not attack.reads_weights]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def world(seed, updates, size, leak, device):
    """On the "telling" probes a delta is a linear map of the update's labels and records, plus noise."""
    rng, fixed, pool = np.random.default_rng(seed), np.random.default_rng(0), np.arange(3000)
    y = rng.integers(CLASSES, size=len(pool))
    x = 2 * fixed.normal(size=(CLASSES, FEATURES))[y] + rng.normal(size=(len(pool), FEATURES))
    drawn = draw(pool, pool, updates, size, rng)
    contents = np.hstack([x, 3 * np.eye(CLASSES)[y]])[drawn.rows].mean(axis=1)
    signal = (contents @ fixed.normal(size=(contents.shape[1], PROBES * CLASSES))).reshape(-1, PROBES, CLASSES)

    def tensor(values):
        return torch.tensor(values, device=device, dtype=torch.float32 if values.dtype == float else None)

    def delta(planted):
        change = tensor(0.001 * (leak * planted + 0.3 * rng.normal(size=planted.shape)))
        return Delta(torch.full_like(change, -np.log(CLASSES)), change)

    pulled = np.eye(CLASSES)[y[drawn.suspects]] * drawn.member[..., None]
    seen = Seen({"mute": delta(0 * signal), "telling": delta(signal)}, delta(pulled), tensor(y[drawn.suspects]))
    records = Records(tensor(x), tensor(y), CLASSES)
    return seen, Truth(Contents(records, tensor(drawn.rows), drawn.member), drawn.rows, drawn.suspects)


def play(attack, leak, device="cpu", input="auto"):
    size = 1 if attack.fits(1) else 3
    (seen, own), (held_seen, held), (target, truth) = (
        world(seed, updates, size, leak, device) for seed, updates in [(1, 1000), (2, 200), (3, 300)]
    )
    attacker = Attacker(own.contents.records, 0, input)
    with seeded(0, torch.device(device)), torch.no_grad():
        fitted = attack.fit(Shadows(attacker, seen, own.contents, held_seen, held.contents))
        return grade(attack, fitted, target, truth, attacker, None).figures, fitted.choice


def quick(name):
    return UPDATE_ATTACKS[name](**({} if name == "membership" else {"steps": 120}))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ON_ANSWERS)
def test_finds_a_planted_leak(name, device):
    figures, choice = play(quick(name), 1, device)
    assert figures.gain.low > 0.15
    assert all(own.difference.low > 0 for own in figures.baselines.values())
    assert "mute" not in choice


@pytest.mark.parametrize("name", ON_ANSWERS)
def test_finds_nothing_in_noise(name):
    figures, _ = play(quick(name), 0)
    assert not figures.found
    assert figures.gain.high < 0.15


def test_the_papers_input_and_loss_work_too():
    figures, choice = play(BmGan(one_to_one=False, steps=400), 1, input="raw")
    assert choice == "raw, telling probes"
    assert figures.baselines["another update's delta"].gain.low > 0.05


def test_records_are_scored_by_the_best_one_to_one_matching():
    truth = world(1, 5, 4, 1, "cpu")[1].contents
    guesses = torch.randn(5, 4, FEATURES, generator=torch.Generator().manual_seed(0))
    best = [
        min(functional.mse_loss(guess[list(order)], real) for order in permutations(range(4)))
        for guess, real in zip(guesses, truth.x(), strict=True)
    ]
    np.testing.assert_allclose(BmGan().errors(guesses, truth), best, rtol=1e-5)


def test_batched_k_means_agrees_with_scikit_learn():
    samples = torch.randn(3, 60, 4, generator=torch.Generator().manual_seed(0))
    for own, picked in zip(samples.numpy(), cluster(samples, 5, rounds=50), strict=True):
        nearest = KMeans(5, init=own[:5], n_init=1, tol=0).fit(own).transform(own).argmin(axis=0)
        np.testing.assert_array_equal(picked, own[nearest])


def test_a_delta_keeps_tiny_changes_and_ignores_answers_of_zero():
    before = torch.tensor([[[0.5, 0.3, 0.2], [0.5, 0.5, 0.0]]], dtype=torch.float64)
    after = torch.tensor([[[0.5 + 1e-10, 0.3 - 1e-10, 0.2], [0.25, 0.25, 0.5]]], dtype=torch.float64)
    logs = [own.log().clamp(min=FLOOR) for own in (before, after)]
    delta = Delta(logs[0].float(), (logs[1] - logs[0]).float())
    np.testing.assert_allclose(delta.probabilities(), after - before, rtol=1e-3)
    assert delta.logits()[0, 1].abs().max() == 0


def test_a_record_is_recovered_if_its_guess_is_nearer_to_it_than_to_anyone_else():
    generator = torch.Generator().manual_seed(0)
    real, strangers = torch.randn(50, 4, 3, generator=generator), torch.randn(30, 3, generator=generator)
    strangers[:4] = real[0]  # its twins are not other records
    guesses = real + 0.4 * torch.randn(real.shape, generator=generator)
    guesses[0] = real[0] + 1e-3
    plain = [
        all(torch.dist(guess, own) < torch.dist(guess, other) for other in strangers if not torch.equal(own, other))
        for guess, own in zip(guesses.flatten(0, 1), real.flatten(0, 1), strict=True)
    ]
    assert is_recovered(guesses, real, strangers).flatten().tolist() == plain
    assert all(plain[:4]) and 20 < sum(plain) < 180
