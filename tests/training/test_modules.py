import pytest
import torch
from torch import nn

from privguard.tasks import Classification
from privguard.training.modules import network_scores, output_kind, seeded


class Headed(nn.Module):
    def __init__(self, head, outputs):
        super().__init__()
        with seeded(0, torch.device("cpu")):
            self.body = nn.Linear(4, outputs)
        self.head = head

    def forward(self, x):
        return self.head(self.body(x))


X = torch.linspace(-3, 3, 36).reshape(9, 4).sin()


@pytest.mark.parametrize(
    "head",
    [
        lambda z: z,
        lambda z: z[:, 0],
        lambda z: z.sigmoid(),
        lambda z: z.sigmoid().squeeze().clamp(1e-7, 1 - 1e-7),
        lambda z: (z.sigmoid() + z.sigmoid()) / 2,
        lambda z: torch.cat([0 * z, z], 1),
        lambda z: torch.cat([0 * z, z], 1).softmax(1),
        lambda z: torch.cat([0 * z, z], 1).softmax(1).clamp(1e-7),
        lambda z: torch.cat([0 * z, z], 1).log_softmax(1),
        lambda z: torch.cat([0 * z, z], 1).log_softmax(1).exp().detach(),
        lambda z: torch.stack([torch.cat([0 * z, z], 1).softmax(1)] * 3).mean(0),
    ],
)
def test_every_binary_head_gives_the_same_answers(head):
    module = Headed(head, 1)
    scores = network_scores(module, X, Classification(("a", "b")))
    torch.testing.assert_close(scores.softmax(1)[:, 1], module.body(X).sigmoid()[:, 0].detach(), atol=1e-6, rtol=0)


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("start", [0.0, 0.3])
def test_logits_that_happen_to_lie_between_0_and_1_are_still_logits(outputs, start):
    module = Headed(lambda z: z, outputs)
    nn.init.zeros_(module.body.weight)
    nn.init.constant_(module.body.bias, start)
    assert output_kind(module, X) == "logits"
    assert not module.body.weight.any()


@pytest.mark.parametrize("head", [lambda z: z.softmax(1).clamp(0.2, 0.4), lambda z: z.softmax(1) + 1e-4, torch.sigmoid])
def test_probabilities_need_not_add_up(head):
    assert output_kind(Headed(head, 3), X) == "probabilities"
