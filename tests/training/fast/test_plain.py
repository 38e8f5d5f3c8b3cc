import pytest
import torch
from torch import nn

from privguard.training.fast.plain import is_plain_sequence


def share_a_layer_and_keep_the_count(module):
    module[2] = module[0]
    module.first = nn.Parameter(torch.ones(1))
    module.second = nn.Parameter(torch.ones(1))


@pytest.mark.parametrize(
    "alter",
    [
        share_a_layer_and_keep_the_count,
        lambda module: setattr(module[2], "weight", module[0].weight),
        lambda module: setattr(module[1], "forward", lambda x: x.flip(0)),
        lambda module: module[1].register_forward_hook(lambda layer, inputs, output: output.flip(0)),
        lambda module: module[1].register_full_backward_hook(lambda layer, inputs, outputs: (inputs[0].flip(0),)),
        lambda module: module[0].bias.requires_grad_(False),
    ],
)
def test_an_altered_sequence_takes_no_fast_path(alter):
    module = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))
    assert is_plain_sequence(module)
    alter(module)
    assert not is_plain_sequence(module)
