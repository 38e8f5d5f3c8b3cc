import pytest
import torch

from privguard.models import ModelSpec


@pytest.mark.parametrize("name", ["logistic", "mlp", "cnn", "resnet"])
@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 32, 32), (3, 45, 70)])
def test_built_in_networks_take_any_image_size(name, shape):
    assert ModelSpec.of(name).learner(shape, 7).make()(torch.zeros(3, *shape)).shape == (3, 7)
