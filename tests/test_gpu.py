"""What goes wrong only where there is a GPU."""

import numpy as np
import pytest
import torch
from joblib import cpu_count
from torch import nn

import privguard
from privguard.attacks.membership import perceptron
from privguard.experiment.workload import LearnerWorkload
from privguard.models.learners import networks
from privguard.queries import Plain
from privguard.training.dp import gradients
from privguard.training.dp.optimizer import records_at_once
from privguard.training.job import Corpus, Job
from privguard.training.modules import module_outputs
from privguard.training.run.local import Local
from privguard.training.run.orders import Order
from privguard.updates import copies
from tests.training.helpers import JOBS, PLAIN, classes, learner_of, one_step, quiet, weights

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


class Cramped(nn.Linear):
    def forward(self, x):
        if len(x) > 5:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return super().forward(x)


def test_queries_are_halved_until_they_fit(corpus):
    module = Cramped(6, 2).to(CUDA)
    torch.testing.assert_close(module_outputs(module, corpus.x), nn.Linear.forward(module, corpus.x))


def test_a_private_step_that_runs_out_of_memory_is_the_same_step_in_halves(corpus, monkeypatch):
    learner = learner_of(lambda: nn.Sequential(nn.Linear(6, 2), nn.PReLU()), (6,), 2)
    whole = weights(learner.fit(corpus, one_step(), JOBS[0], quiet))
    sizes, real = [], gradients.vmap

    def cramped(*given, **options):
        def run(parameters, inputs, targets):
            if len(inputs) > 20:
                raise torch.OutOfMemoryError("CUDA out of memory")
            sizes.append(len(inputs))
            return real(*given, **options)(parameters, inputs, targets)

        return run

    monkeypatch.setattr(gradients, "vmap", cramped)
    torch.testing.assert_close(weights(learner.fit(corpus, one_step(), JOBS[0], quiet)), whole)
    assert sizes == [17, 18, 17, 18]


def test_a_stack_that_runs_out_of_memory_is_halved(corpus, monkeypatch):
    real, heights = networks.train_stack, []

    def cramped(modules, *rest):
        if len(modules) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        heights.append(len(modules))
        real(modules, *rest)

    monkeypatch.setattr(networks, "train_stack", cramped)
    outcomes = LearnerWorkload(learner_of("mlp", (6,), 2), corpus).carry_out(Order(PLAIN, JOBS, [Plain()]))
    assert len(outcomes) == len(heights) == 3


def test_a_released_models_noise_is_drawn_on_the_gpu_and_never_repeats(corpus):
    def zeros():
        layer = nn.Linear(6, 2)
        nn.init.zeros_(layer.weight)
        layer.spare = nn.Parameter(torch.zeros(2, 20_000))
        return layer

    nobody = Job(np.arange(0), None)
    runs = [learner_of(zeros, (6,), 2).fit(corpus, one_step(noise=3, clip=2), nobody, quiet) for _ in range(2)]
    first, second = (run.model.spare.detach().cpu().flatten() for run in runs)
    assert first.std().item() == pytest.approx(6, rel=0.02)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


def test_networks_in_one_stack_get_noise_of_their_own_at_the_planned_size(corpus):
    learner, nobody = learner_of("mlp", (6,), 2, 2000), [Job(np.arange(0), seed) for seed in (0, 1)]
    recipe = one_step(noise=3, clip=2)
    pairs = zip(learner.fit_together(corpus, recipe, nobody, quiet), nobody, strict=True)
    first, second = (weights(after) - weights(learner.build(recipe, job, CUDA)) for after, job in pairs)
    assert [first.std().item(), second.std().item()] == pytest.approx([6, 6], rel=0.03)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.04


def test_the_audited_model_answers_on_the_gpu_and_the_users_own_stays_where_it_was(corpus):
    seen = set()

    class Watchful(nn.Linear):
        def forward(self, x):
            if len(x) == 160 and bool((self.bias == 7).all()):
                seen.add((x.is_cuda, torch.backends.cudnn.allow_tf32))
            return super().forward(x)

    model, x, y = Watchful(6, 2), corpus.features, corpus.labels
    nn.init.constant_(model.bias, 7)
    privguard.audit(model, (x[:80], y[:80]), (x[80:], y[80:]), models=0, attack="loss", device="cuda", progress=False)
    assert (True, False) in seen and not model.bias.is_cuda


def test_a_bundle_predicts_on_the_device_that_it_is_loaded_on(people, tmp_path):
    table = people(300)
    privguard.train(table, label="income", model="mlp", epochs=2, out=tmp_path, progress=False)
    there, here = (privguard.load(tmp_path, device=device) for device in ("cuda", "cpu"))
    assert [next(bundle.model.parameters()).is_cuda for bundle in (there, here)] == [True, False]
    np.testing.assert_allclose(there.predict_proba(table), here.predict_proba(table), atol=1e-5)


def test_a_recurrent_shadow_is_fitted_to_the_target_with_cudnn_off(corpus, monkeypatch):
    enabled = set()

    class Recurrent(nn.LSTM):
        def forward(self, x):
            enabled.update([torch.backends.cudnn.enabled] * torch.is_grad_enabled())
            zeros = x.new_zeros(1, len(x), 2)
            return super().forward(x.T[..., None], (zeros, zeros))[0][-1]

    monkeypatch.setattr(copies, "_STEPS", 4)
    copies.copy_of_target(Recurrent(1, 2).to(CUDA), corpus.x, corpus.features[:, :2], corpus, JOBS[0])
    assert enabled == {False}


@pytest.mark.parametrize("defense", ["none", "dp-sgd:epsilon=8"])
def test_a_language_model_trains_in_bfloat16_and_is_audited(defense, tmp_path):
    models = pytest.importorskip("tests.language_models")
    options = {"model": f"hf:{models.public_model(tmp_path / 'public')}", "device": "cuda", "progress": False}
    bundle = privguard.train(
        models.texts(200), task="language-model", defense=defense, epochs=1, out=tmp_path / "out", **options
    )
    assert bundle.manifest.recipe.bfloat16 == torch.cuda.is_bf16_supported(including_emulation=False)
    report = privguard.audit(tmp_path / "out", models=2, attack=["lira", "joint"], **options)
    assert set(report.point().file.attacks) == {"lira", "joint"}


def test_the_learned_attack_trains_on_the_chosen_device(monkeypatch):
    devices, real = set(), perceptron._differentiate
    monkeypatch.setattr(perceptron, "_differentiate", lambda x, *rest: (devices.add(x.is_cuda), real(x, *rest)))
    x = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
    options = {"defense": "none", "models": 6, "epochs": 1, "attack": "learned", "progress": False}
    privguard.compare(x, x[:, 0] > 0, device="cuda", **options)
    assert devices == {True}
