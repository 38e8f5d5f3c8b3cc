"""What goes wrong only where there is a GPU."""

import numpy as np
import pytest
import torch
from joblib import cpu_count
from torch import nn

import privguard
from privguard.experiment.workload import LearnerWorkload
from privguard.training.dp.optimizer import records_at_once
from privguard.training.job import Corpus
from privguard.training.run.local import Local
from tests.training.helpers import JOBS, PLAIN, classes, learner_of, quiet

pytestmark = pytest.mark.cuda
CUDA = torch.device("cuda")


@pytest.fixture
def corpus():
    rng = np.random.default_rng(0)
    return Corpus(rng.normal(size=(160, 6)).astype(np.float32), np.arange(160) % 2, classes(2), np.arange(0), CUDA)


def test_tensors_of_two_devices_do_not_mix():
    there = torch.ones(3, device=CUDA)
    assert (there * 2).is_cuda
    assert not there.cpu().is_cuda
    with pytest.raises(RuntimeError):
        there + torch.ones(3)
    with pytest.raises(TypeError):
        there.numpy()


def test_estimators_keep_every_core(corpus):
    place = Local(LearnerWorkload(learner_of("forest", (6,), 2), corpus))
    assert (place.device, place.workers) == ("cpu", cpu_count())


def test_training_leaves_the_users_choice_of_precision_alone(corpus, monkeypatch):
    seen = []

    class Watchful(nn.Linear):
        def forward(self, x):
            seen.append(torch.backends.cudnn.allow_tf32)
            return super().forward(x)

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    trained = learner_of(lambda: Watchful(6, 2), (6,), 2).fit(corpus, PLAIN.but(epochs=1), JOBS[0], quiet)
    trained.sums(corpus.features, corpus.labels, 70)
    assert seen and not any(seen)


def test_a_large_network_is_differentiated_many_records_at_a_time():
    module = nn.Linear(3000, 3000, device="meta")
    assert records_at_once(module, torch.zeros(1, 3000)) == 1
    assert records_at_once(module, torch.zeros(1, 3000, device=CUDA)) > 4


@pytest.mark.parametrize("kind", [torch.float64, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("has_factory", [False, True])
def test_a_model_of_any_precision_is_audited(kind, has_factory, corpus):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))

        def forward(self, x):
            return self.layers(x)

    def factory():
        return Net().to("cuda", kind)

    torch.manual_seed(1)
    x, y = corpus.features * 5, corpus.labels
    options = {"models": 2, "epochs": 1, "attack": ["lira", "joint"], "device": "cuda", "progress": False}
    report = privguard.audit(
        factory(), (x[:80], y[:80]), (x[80:], y[80:]), model=factory if has_factory else None, **options
    )
    assert 0.3 < report.point().typical.auc.value < 0.7
