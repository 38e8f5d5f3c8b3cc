import pytest
from torch import nn

from privguard.training.fast.layerwise import is_chain
from tests.training.helpers import SPECS, assert_fast_path_agrees


@pytest.mark.parametrize("spec", SPECS)
def test_it_agrees_with_the_general_trainer(spec, corpus):
    assert_fast_path_agrees("cnn", spec, corpus)


@pytest.mark.parametrize(
    "layers",
    [
        [nn.Linear(4, 4), nn.Flatten(), nn.Linear(8, 2)],
        [nn.Flatten(0, 1), nn.Linear(4, 2)],
        [nn.Flatten(), nn.Softmax(0), nn.Linear(4, 2)],
        [nn.Flatten(), nn.AdaptiveAvgPool2d(4), nn.Linear(4, 2)],
        [nn.Flatten(), shared := nn.Linear(4, 4), nn.Tanh(), shared],
        [nn.Conv2d(2, 2, 3, groups=2), nn.Flatten(), nn.Linear(4, 2)],
        [nn.Conv2d(2, 2, 3), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(4, 2)],
    ],
)
def test_a_layer_that_sees_tokens_or_other_records_is_no_chain(layers):
    assert not is_chain(nn.Sequential(*layers))
