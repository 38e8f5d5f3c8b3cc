import argparse

import pytest
import safetensors.torch
import torch
from opacus import PrivacyEngine
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import privguard
from privguard.errors import InputError
from privguard.models.learners.weights import load_weights, reinitialised


def test_references_forget_all_that_the_target_learned():
    module = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 2))
    module(torch.randn(9, 3))
    for trained in (module, module.requires_grad_(False)):
        fresh = reinitialised(trained)
        assert not fresh[1].running_mean.any()
        assert not any(torch.equal(fresh[at].weight, module[at].weight) for at in (0, 2))


def test_a_weight_that_cannot_be_drawn_again_or_is_frozen_is_refused_by_name():
    module = nn.Sequential(nn.Linear(3, 3).requires_grad_(False), nn.Linear(3, 2))
    with pytest.raises(InputError, match=r"'0\.weight' is frozen"):
        reinitialised(module)
    module.requires_grad_().extra = nn.Parameter(torch.ones(1))
    with pytest.raises(InputError, match="'extra'"):
        reinitialised(module)


def test_checkpoints_are_unwrapped_and_partial_ones_refused():
    source = nn.Linear(2, 2)
    wrapped = {"state_dict": {f"_module.{key}": value for key, value in source.state_dict().items()}, "epoch": 3}
    assert torch.equal(load_weights(nn.Linear(2, 2), wrapped, "net").weight, source.weight)
    with pytest.raises(InputError, match="bias"):
        load_weights(nn.Linear(2, 2), {"weight": source.weight}, "net")


def small():
    return nn.Sequential(nn.Linear(30, 30), nn.ReLU(), nn.Linear(30, 30), nn.ReLU(), nn.Linear(30, 2))


def audited(target, **options):
    x = torch.randn(200, 30, generator=torch.Generator().manual_seed(0))
    y = (x[:, 0] > 0).long()
    return privguard.audit(target, (x[:100], y[:100]), (x[100:], y[100:]), models=0, progress=False, **options)


@pytest.mark.filterwarnings("ignore")
def test_an_opacus_module_and_its_checkpoint_are_the_plain_module(tmp_path):
    torch.manual_seed(0)
    network, engine = small(), PrivacyEngine()
    x = torch.randn(64, 30)
    module, optimizer, loader = engine.make_private(
        module=network,
        optimizer=torch.optim.Adam(network.parameters(), 0.02),
        data_loader=DataLoader(TensorDataset(x, (x[:, 0] > 0).long()), 32),
        noise_multiplier=0.1,
        max_grad_norm=1,
    )
    for inputs, labels in [batch for _ in range(10) for batch in loader]:
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(inputs), labels).backward()
        optimizer.step()
    engine.save_checkpoint(path=tmp_path / "weights.pt", module=module)
    engine.save_checkpoint(path=tmp_path / "all.pt", module=module, optimizer=optimizer)
    live, alone, whole = audited(module), *(audited(tmp_path / name, model=small) for name in ("weights.pt", "all.pt"))
    assert live.point().typical == alone.point().typical == whole.point().typical
    assert live.point().typical.auc
    assert alone.beyond_queries is None
    assert "besides the weights" in whole.beyond_queries
    assert module.hooks_enabled


def test_a_lightning_checkpoint_names_the_module_as_it_likes(tmp_path):
    network = small()
    state = {f"net.{key}": value for key, value in network.state_dict().items()} | {"loss.weight": torch.ones(2)}
    settings = argparse.Namespace(lr=0.1)
    torch.save({"epoch": 3, "state_dict": state, "hyper_parameters": settings}, tmp_path / "last.ckpt")
    assert audited(tmp_path / "last.ckpt", model=small).point().utility == audited(network).point().utility
    state |= {f"average.{key}": value for key, value in small().state_dict().items()}
    with pytest.raises(InputError, match="several copies"):
        load_weights(small(), {"state_dict": state}, "small")


def test_tied_weights_are_stored_once(tmp_path):
    def tied():
        network = small()
        network[2].weight = network[0].weight
        return network

    network = tied()
    safetensors.torch.save_model(network, tmp_path / "model.safetensors")
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert torch.equal(load_weights(tied(), stored, "tied")[2].weight, network[0].weight)
    with pytest.raises(InputError, match="Missing key"):
        load_weights(small(), stored, "small")
