import numpy as np
import torch
from torch import nn

from privguard.tasks import Classification
from privguard.training.job import Corpus, Job
from privguard.updates import copies


def test_a_copy_answers_as_the_target_does_even_if_the_first_rate_ruins_it(monkeypatch):
    monkeypatch.setattr(copies, "_RATES", (5.0, 3e-3))
    torch.manual_seed(0)
    target, shadow = (nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 3)) for _ in range(2))
    asked, fresh = torch.rand(2, 500, 6)
    corpus = Corpus(asked.numpy(), np.zeros(500, int), Classification(tuple("abc")), np.arange(0), asked.device)
    answers = target(asked).log_softmax(dim=1).detach().numpy()
    copy = copies.copy_of_target(shadow, asked, answers, corpus, Job(np.arange(0), 0))
    before, after = ((model(fresh).softmax(1) - target(fresh).softmax(1)).abs().mean() for model in (shadow, copy))
    assert after < before / 10
