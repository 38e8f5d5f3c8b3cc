import numpy as np
import pytest
import torch

from privguard.tasks import Classification
from privguard.training.job import Corpus


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def corpus(device):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=160)
    images = rng.random((160, 2, 6, 6), np.float32) + np.float32(0.3) * labels[:, None, None, None].astype(np.float32)
    return Corpus(images, labels, Classification(tuple("abc")), np.arange(130, 160), device)
