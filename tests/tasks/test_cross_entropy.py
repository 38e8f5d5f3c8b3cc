import pytest
import torch
from torch.nn import functional

from privguard.tasks.cross_entropy import CrossEntropy, confidence_for_entropy
from tests.training.helpers import PLAIN, defended

CPU = torch.device("cpu")


def test_hamp_has_the_papers_soft_label_and_its_loss_has_the_right_gradient():
    assert confidence_for_entropy(0.95, 10) == pytest.approx(0.2698, abs=1e-4)
    loss = CrossEntropy(10, defended("hamp:alpha=0.3"), CPU)
    logits = torch.linspace(-2, 3, 50).reshape(5, 10).sin().requires_grad_()
    targets = loss.soft_labels[:5]
    assert targets.max().item() == pytest.approx(0.2698, abs=1e-4)
    entropy = torch.distributions.Categorical(logits=logits).entropy().sum()
    (functional.cross_entropy(logits, targets, reduction="sum") - 0.3 * entropy).backward()
    torch.testing.assert_close(loss.gradient(logits.detach(), torch.arange(5), 1, 1), logits.grad)


def test_relaxloss_descends_above_alpha_and_ascends_or_flattens_below():
    logits, targets = torch.tensor([[2.0, 1.0, -1.0]]), torch.eye(3)[:1]
    p = logits.softmax(dim=1)

    def gradient(alpha, epoch):
        return CrossEntropy(3, PLAIN.but(target_loss=alpha), CPU).gradient(logits, torch.tensor([0]), 1, epoch)

    torch.testing.assert_close(gradient(0.1, 2), p - targets)
    torch.testing.assert_close(gradient(1, 2), targets - p)
    torch.testing.assert_close(gradient(1, 1), p - torch.tensor([[p[0, 0], (1 - p[0, 0]) / 2, (1 - p[0, 0]) / 2]]))
