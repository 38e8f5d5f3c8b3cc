from torch import nn

from privguard.models import ModelSpec


def test_models_from_one_factory_share_no_weights():
    backbone = nn.Linear(2, 2)
    learner = ModelSpec.of(lambda: nn.Sequential(backbone)).learner((2,), 2)
    first, second = learner.make(), learner.make()
    assert len({layer.weight.data_ptr() for layer in (first[0], second[0], backbone)}) == 3
