import pytest
import torch
from torch import nn

from privguard.errors import InputError
from privguard.models.weights import load_weights, reinitialised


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
