"""Any module is refused, or one record moves its clipped sum by at most the clip."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.models.resnet import BasicBlock, ResNet

from privguard.errors import InputError
from privguard.training.dp.gradients import RecordGradients
from privguard.training.dp.optimizer import records_at_once
from privguard.training.dp.sensitivity import check_private
from privguard.training.job import Corpus
from tests.training.helpers import assert_one_record_adds_its_clipped_gradient, classes, learner_of, one_step

TIME, WIDTH, CLASSES, VOCABULARY = 6, 4, 3, 11
CLIP = 0.01


class Block(nn.Module):
    """Maps [record, time, width] to the same by `rule`, and holds `parts` as `a` and `b`."""

    def __init__(self, rule, *parts):
        super().__init__()
        self.rule = rule
        for name, part in zip("ab", parts, strict=False):
            setattr(self, name, part)

    def forward(self, x):
        return self.rule(self, x)


def sort_rows(self, x):
    order = x.sum(dim=(1, 2)).argsort()
    return self.a(x[order])[order.argsort()]


def route_tokens(self, x):
    chosen = x[..., 0] > 0
    outputs = torch.zeros_like(x)
    outputs[chosen] = self.a(x[chosen])
    outputs[~chosen] = self.b(x[~chosen])
    return outputs


def keep_activations(self, x):
    self.kept = self.a(x)
    return self.kept


def with_statistics(module):
    for name, buffer in module.named_buffers():
        if "running" in name:
            buffer.uniform_(0.5, 2)
    return module


# Each is given a linear layer that other blocks may have too.
SOUND = {
    "per token": lambda linear: linear,
    "folded": lambda linear: Block(lambda self, x: self.a(x.reshape(-1, WIDTH)).view(x.shape), linear),
    "time first": lambda linear: Block(lambda self, x: self.a(x.transpose(0, 1)).transpose(0, 1), linear),
    "reversed": lambda linear: Block(lambda self, x: self.a(x.flip(0)).flip(0), linear),
    "sorted": lambda linear: Block(sort_rows, linear),
    "twice": lambda linear: nn.Sequential(linear, nn.Tanh(), linear),
    "tied": lambda linear: Block(lambda self, x: self.a(x) @ self.b, linear, linear.weight),
    "functional": lambda linear: Block(lambda self, x: x @ self.a.weight, linear),
    "bare": lambda _: Block(lambda self, x: x + (self.a + self.b), *(nn.Parameter(torch.randn(WIDTH)) for _ in "ab")),
    "positions": lambda _: Block(lambda self, x: x + self.a(torch.arange(TIME)), nn.Embedding(TIME, WIDTH)),
    "routed": lambda linear: Block(route_tokens, linear, nn.Linear(WIDTH, WIDTH)),
    "kept": lambda linear: Block(keep_activations, linear),
    "attention": lambda _: Block(
        lambda self, x: self.a(*[x.transpose(0, 1)] * 3)[0].transpose(0, 1), nn.MultiheadAttention(WIDTH, 2)
    ),
    "transformer": lambda _: nn.TransformerEncoderLayer(WIDTH, 2, 8, dropout=0, batch_first=True),
    "recurrent": lambda _: Block(lambda self, x: self.a(x)[0], nn.LSTM(WIDTH, WIDTH, batch_first=True)),
    "convolution": lambda _: nn.Sequential(nn.Conv1d(TIME, TIME, 3, padding=1), nn.LeakyReLU(inplace=True)),
    "layer norm": lambda _: nn.LayerNorm(WIDTH),
    "gated": lambda _: Block(lambda self, x: self.a(x)[0], nn.GRU(WIDTH, 2, 2, batch_first=True, bidirectional=True)),
    "unused": lambda linear: Block(lambda self, x: self.a(x), linear, nn.Linear(2, 2)),
    "frozen batch norm": lambda _: nn.BatchNorm1d(TIME).requires_grad_(False),
    "pretrained batch norm": lambda _: with_statistics(nn.BatchNorm1d(TIME)),
}


def add_last_batch(self, x):
    outputs = x + getattr(self, "last", 0)
    self.last = x.detach().mean(dim=0)
    return outputs


def centre_on_first_batch(self, x):
    if not hasattr(self, "centre"):
        self.centre = x.detach().mean(dim=0)
    return x - self.centre


def initialise_from_first_batch(self, x):
    if not hasattr(self, "ready"):
        self.a.data = x.detach().mean(dim=(0, 1))
        self.ready = True
    return x - self.a


def remembering():
    block = Block(lambda self, x: x + 0 * self.seen.add_(x.detach().sum() if self.training else 0))
    block.register_buffer("seen", torch.zeros(()))
    return block


# Each with what its refusal says, when it is layer 1.
UNSOUND = {
    "batch norm": (lambda: nn.BatchNorm1d(TIME), "layer '1' .BatchNorm1d"),
    "batch norm with no statistics": (
        lambda: nn.BatchNorm1d(TIME, track_running_stats=False).requires_grad_(False),
        "layer '1' .BatchNorm1d.*GroupNorm",
    ),
    "centred": (lambda: Block(lambda _, x: x - x.mean(dim=0)), "layer '1' .Block.*rest of its batch"),
    "centred in training": (lambda: Block(lambda self, x: x - x.mean(dim=0) if self.training else x), "layer '1'"),
    "summed down the batch": (lambda: Block(lambda _, x: x.cumsum(dim=0)), "layer '1'"),
    "unfolded wrongly": (lambda: Block(lambda _, x: x.transpose(0, 1).reshape(x.shape)), "layer '1'"),
    "attends across records": (lambda: nn.TransformerEncoderLayer(WIDTH, 2, 8), "layer '1.self_attn'.*batch_first"),
    "last batch": (lambda: Block(add_last_batch), "layer '1'.*earlier batches"),
    "first batch": (lambda: Block(centre_on_first_batch), "layer '1'.*earlier batches"),
    "initialised": (lambda: Block(initialise_from_first_batch, nn.Parameter(torch.ones(WIDTH))), "its '1.a' records"),
    "remembers": (remembering, "its '1.seen' records"),
    "squeezed": (lambda: Block(lambda _, x: x.squeeze().permute(0, 2, 1).mT), "batches of one record"),
}


def network(blocks, tokens=False):
    first = nn.Embedding(VOCABULARY, WIDTH, padding_idx=0, scale_grad_by_freq=True) if tokens else nn.Identity()
    pool = Block(lambda _, x: x.tanh().mean(dim=1))
    return nn.Sequential(first, *blocks, pool, nn.Linear(WIDTH, CLASSES))


def sequences(rng, tokens=False):
    numbers = rng.normal(size=(12, TIME, WIDTH)).astype(np.float32)
    features = rng.integers(VOCABULARY, size=(12, TIME)) if tokens else numbers
    return Corpus(features, np.arange(12) % CLASSES, classes(CLASSES), np.arange(0), torch.device("cpu"))


def assert_clipped_per_record(factory, corpus):
    """The batch is as long as the time axis."""
    assert_one_record_adds_its_clipped_gradient(learner_of(factory, corpus.features.shape[1:], CLASSES), corpus, TIME)


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_layer_is_clipped_per_record(name):
    corpus = sequences(np.random.default_rng(0))
    assert_clipped_per_record(lambda: network([SOUND[name](nn.Linear(WIDTH, WIDTH))]), corpus)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_module_is_refused_or_clipped_per_record(seed):
    rng = np.random.default_rng(seed)
    names = rng.choice(list(SOUND), rng.integers(2, 5))
    fault = rng.choice(list(UNSOUND)) if rng.random() < 0.3 else None
    place = rng.integers(len(names) + 1)
    tokens = rng.random() < 0.5

    def factory():
        linear = nn.Linear(WIDTH, WIDTH)
        blocks = [SOUND[name](linear) for name in names]
        if fault:
            blocks.insert(place, UNSOUND[fault][0]())
        return network(blocks, tokens)

    with pytest.raises(InputError, match="DP-SGD") if fault else nullcontext():
        assert_clipped_per_record(factory, sequences(rng, tokens))


@pytest.mark.parametrize("name", UNSOUND)
@pytest.mark.parametrize("records", ["varied", "identical", "zero"])
def test_a_fault_is_refused_by_name_behind_a_zero_head_on_any_records(name, records):
    block, refusal = UNSOUND[name]

    def factory():
        module = network([block()])
        nn.init.zeros_(module[-1].weight)
        return module

    corpus = sequences(np.random.default_rng(0))
    if records != "varied":
        corpus.features[:] = corpus.features[0] if records == "identical" else 0
    with pytest.raises(InputError, match=refusal):
        learner_of(factory, (TIME, WIDTH), CLASSES).rehearse(corpus, one_step())


def test_a_gradient_that_depends_on_earlier_ones_is_refused_by_name():
    seen = []

    def remember(gradient):
        seen.append(gradient.abs().sum().item())
        return gradient * sum(seen)

    def hooked(self, x):
        outputs = self.a(x)
        if outputs.requires_grad:
            outputs.register_hook(remember)
        return outputs

    with pytest.raises(InputError, match=r"'1\.a\.weight': one record's gradient depends"):
        check_private(network([Block(hooked, nn.Linear(WIDTH, WIDTH))]), sequences(np.random.default_rng(0)).x)


@pytest.mark.parametrize("name", ["folded", "sorted", "routed"])
def test_dropout_and_lazy_layers_pass_and_the_module_is_left_as_it_was(name):
    block = SOUND[name](nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(0.5)))
    module = network([block, nn.LazyLinear(WIDTH), nn.TransformerEncoderLayer(WIDTH, 2, 8, batch_first=True)])
    nn.init.zeros_(module[-1].weight)
    check_private(module, sequences(np.random.default_rng(0)).x)
    assert not module[-1].weight.any()


@pytest.mark.parametrize("norm", ["group", "frozen batch"])
def test_torchvisions_resnet_is_clipped_per_record(norm):
    def factory():
        layer = (lambda channels: nn.GroupNorm(4, channels)) if norm == "group" else nn.BatchNorm2d
        module = with_statistics(ResNet(BasicBlock, [1, 1, 1, 1], CLASSES, norm_layer=layer))
        for frozen in (module.layer3, module.layer4, *([] if norm == "group" else [module.conv1, module.bn1])):
            frozen.requires_grad_(False)
        return module

    images = np.random.default_rng(0).random((12, 3, 16, 16), np.float32)
    corpus = Corpus(images, np.arange(12) % CLASSES, classes(CLASSES), np.arange(0), torch.device("cpu"))
    assert_clipped_per_record(factory, corpus)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_recurrent_layers_take_records_side_by_side_and_stay_in_the_module(kind, monkeypatch):
    monkeypatch.delattr(RecordGradients, "_in_turn")
    module = network([Block(lambda self, x: self.a(x)[0], kind(WIDTH, WIDTH, batch_first=True))])
    x = sequences(np.random.default_rng(0)).x
    gradients = RecordGradients(module)(x, x, lambda outputs, _: outputs.sum())
    for rows, expected in zip(gradients, torch.autograd.grad(module(x[3:4]).sum(), module.parameters()), strict=True):
        torch.testing.assert_close(rows[3], expected)
    assert "forward" not in vars(module[1].a)


def test_frozen_weights_cost_no_memory_for_each_record():
    module = nn.Sequential(nn.Linear(8, 2**17), nn.Linear(2**17, 8), nn.Linear(8, 2))
    assert records_at_once(module, torch.zeros(1, 8)) < 10
    module[:2].requires_grad_(False)
    assert records_at_once(module, torch.zeros(1, 8)) == 256
