import pytest
import torch
from torch import nn

from privguard.training.precision import bears_bfloat16


@pytest.mark.parametrize(("offset", "bears"), [(0, True), (3000, False)])
def test_bfloat16_is_refused_where_a_large_offset_drowns_the_gradient(offset, bears):
    """Pythia's attention has such offsets."""
    torch.manual_seed(0)
    layer, inputs = nn.Linear(8, 8), 4 * torch.randn(20, 8)
    nn.init.constant_(layer.bias, offset)

    def run():
        outputs = layer(inputs).float().softmax(dim=1)
        return outputs, inputs

    assert bears_bfloat16(layer, run) == bears
