import pytest
import torch
from torch import nn

from privguard.training.fast.layerwise import is_chain
from tests.training.helpers import JOBS, SHAPE, SPECS, assert_fast_path_agrees, learner_of, one_step, quiet, weights


def smooth(num_classes):
    """Over many steps, rounding can take a ReLU or a maximum to its other side, after which two trainers part."""
    convolutions = nn.Conv2d(2, 16, 5, 1, 2), nn.Tanh(), nn.Conv2d(16, 8, 3, 2, 1), nn.GELU(), nn.AvgPool2d(2, 1)
    head = nn.Flatten(), nn.Linear(32, 8), nn.Tanh(), nn.Dropout(0), nn.Linear(8, num_classes)
    return nn.Sequential(*convolutions, *head)


@pytest.mark.parametrize("spec", SPECS)
def test_it_agrees_with_the_general_trainer(spec, corpus):
    assert_fast_path_agrees(smooth, spec, corpus)


@pytest.mark.parametrize("is_private", [False, True])
def test_one_step_of_the_built_in_network_is_the_general_trainers(is_private, corpus):
    model, recipe = learner_of("cnn", SHAPE, 3, 8), one_step(clip=1, noise=0.1)
    recipe = recipe if is_private else recipe.but(privacy=None)
    tolerance = 1e-5 if corpus.device.type == "cpu" else 5e-3
    [fast] = model.fit_together(corpus, recipe, JOBS[:1], quiet)
    torch.testing.assert_close(
        weights(fast), weights(model.fit(corpus, recipe, JOBS[0], quiet)), atol=tolerance, rtol=0
    )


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
