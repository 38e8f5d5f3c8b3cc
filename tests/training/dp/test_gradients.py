from copy import deepcopy

import pytest
import torch
from opacus import GradSampleModule
from torch import nn
from torch.nn import functional

from privguard.errors import InputError
from privguard.training.dp.gradients import RecordGradients
from privguard.training.modules import seeded
from tests.training.helpers import SHAPE, learner_of


def squared_error(outputs, targets):
    return (outputs - targets).square().sum()


class Branches(nn.Linear):
    """vmap cannot follow it."""

    def forward(self, x):
        return super().forward(x) if x.sum() > 0 else x


class Listed(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.listed = [self.weight]

    def forward(self, x):
        return super().forward(x) + x @ self.listed[0]


class Rooted(nn.Linear):
    def forward(self, x):
        return super().forward(x.sqrt())


class CarriesOutliers(Branches):
    """Ordinary records give no sign of it."""

    offset = 0

    def forward(self, x):
        outputs = super().forward(x + self.offset)
        if x.max() > 50:
            self.offset = x.max()
        return outputs


class StoresOutliers(nn.Linear):
    def forward(self, x):
        if x.max() > 50:
            self.bias.data += x.max()
        return super().forward(x)


@pytest.mark.parametrize("source", ["cnn", "resnet"])
def test_rows_are_opacuss_for_a_module_that_suits_its_hooks(source, corpus):
    module = learner_of(source, SHAPE, 3, 8).sample.to(corpus.device, torch.float64)
    inputs = corpus.x[:5].double()
    targets = functional.one_hot(corpus.y[:5], 3)
    ours = RecordGradients(module)(inputs, targets, squared_error)
    squared_error(GradSampleModule(module, loss_reduction="sum")(inputs.requires_grad_()), targets).backward()
    torch.testing.assert_close(ours, [parameter.grad_sample for parameter in module.parameters()])


@pytest.mark.parametrize("layer", [nn.Linear, Branches, Listed, Rooted, CarriesOutliers])
def test_each_row_is_the_finite_gradient_of_its_record_alone(layer):
    module = layer(2, 2)
    inputs = torch.tensor([[1.0, 2], [99, 0], [-3, 1], [2, 1]])
    targets = torch.eye(4)[:, :2]
    gradients = RecordGradients(module)(inputs, targets, squared_error)
    for index in range(4):
        alone = deepcopy(module)
        squared_error(alone(inputs[index, None].requires_grad_()), targets[index]).backward()
        for rows, parameter in zip(gradients, alone.parameters(), strict=True):
            expected = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.nan_to_num(0)
            torch.testing.assert_close(rows[index], expected)


def test_a_write_that_only_some_records_cause_is_refused_at_their_step():
    differentiate = RecordGradients(StoresOutliers(2, 2))
    differentiate(torch.ones(3, 2), torch.ones(3, 2), squared_error)
    with pytest.raises(InputError, match="its 'bias' records the data"):
        differentiate(torch.full((3, 2), 99.0), torch.ones(3, 2), squared_error)


def test_each_record_has_a_dropout_mask_of_its_own():
    module = nn.Sequential(nn.Dropout(0.5), nn.Linear(50, 1, bias=False))
    with seeded(0, torch.device("cpu")):
        (rows,) = RecordGradients(module)(torch.ones(8, 50), torch.ones(8, 1), lambda outputs, _: outputs.sum())
    assert len(rows.unique(dim=0)) == 8
    assert rows.unique().tolist() == [0, 2]
