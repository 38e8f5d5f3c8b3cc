"""Training 16 models: privguard against an ordinary DataLoader loop, on the same data, recipe and threads."""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from opacus import PrivacyEngine
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import Bench, arguments, print_header, print_row
from privguard.defenses.dp_sgd import DpSgd
from privguard.training.job import Job
from privguard.training.modules import network_scores
from privguard.training.optimizers import make_optimizer
from privguard.training.products import product
from privguard.training.recipe import NetworkRecipe

# dataset, model, hidden units, records, batch size, epochs
WORKLOADS = {
    "digits": ("digits", "mlp", 128, None, 64, 30),
    "location": ("location", "mlp", 128, None, 64, 10),
    "adult": ("adult", "mlp", 128, None, 256, 4),
    "fashion": ("fashion", "mlp", 256, 12_500, 256, 6),
    "cnn": ("fashion", "cnn", 128, 12_500, 256, 3),
    "made-dense": ("made-rows", "mlp", 128, None, 64, 3),
    "made-cnn": ("made-images", "cnn", 128, 5000, 128, 2),
}
TOLERANCE = 0.02  # in accuracy, and in the AUC of LiRA


def ordinary(bench: Bench, recipe: NetworkRecipe, job: Job, mode: str | None) -> np.ndarray:
    """One model, as a tutorial trains it. `mode` is how Opacus gets its per-record gradients."""
    corpus = bench.corpus
    criterion = nn.CrossEntropyLoss()
    module = plain = bench.learner.build(recipe, job, corpus.device).to(memory_format=torch.contiguous_format)
    records = TensorDataset(corpus.x[job.members].cpu(), corpus.y[job.members].cpu())
    loader = DataLoader(records, recipe.batch_size, shuffle=True)
    optimizer = make_optimizer(module.parameters(), recipe)
    if recipe.privacy:
        made = PrivacyEngine().make_private(
            module=module,
            optimizer=optimizer,
            data_loader=loader,
            criterion=criterion,
            grad_sample_mode=mode,
            noise_multiplier=recipe.privacy.noise_multiplier,
            max_grad_norm=recipe.privacy.clip,
        )
        module, optimizer, criterion, loader = made if mode == "ghost" else (*made[:2], criterion, made[2])
    for _ in range(recipe.epochs):
        for x, y in loader:
            optimizer.zero_grad()
            criterion(module(x.to(corpus.device)), y.to(corpus.device)).backward()
            optimizer.step()
    if recipe.privacy:
        module.remove_hooks()
    return network_scores(plain, corpus.x, corpus.task).cpu().numpy()


def timed(work: Callable[..., Any], *given: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work(*given)
    return time.perf_counter() - start, result


def matmul_rate(device: torch.device) -> float:
    """Floating-point operations a second, on all threads."""
    size = 1024 if device.type == "cpu" else 8192
    a, b = torch.randn(2, size, size, device=device)
    return 2 * size**3 / min(timed(lambda: product(a, b)[0, 0].item())[0] for _ in range(10))


def operations(bench: Bench, recipe: NetworkRecipe) -> float:
    """The matrix products that plain training and one query of every record cannot do without."""
    module = bench.learner.build(recipe, bench.jobs[0], bench.corpus.device)
    counts = []
    for backward in (True, False):
        with FlopCounterMode(display=False) as counter:
            total = module(bench.corpus.x[:2]).sum()
            if backward:
                total.backward()
        counts.append(counter.get_total_flops() / 2)
    return len(bench.jobs) * (counts[0] * recipe.size * recipe.epochs + counts[1] * len(bench.corpus.labels))


def quality(bench: Bench, logits: list[np.ndarray]) -> np.ndarray:
    return np.array([bench.accuracy(logits), bench.trials(logits, "lira").roc.auc])


def main() -> int:
    parser = arguments(__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS)[:-2])
    options = parser.parse_args()
    agreed = True
    warnings.simplefilter("ignore")
    print_header("Workload", "Training", "Baseline", "privguard", "Speed-up", "Of matmul rate", "Accuracy", "LiRA AUC")
    for name in options.workloads:
        data, model, hidden, records, batch_size, epochs = WORKLOADS[name]
        bench = Bench.of(data, options, model, records, hidden)
        plain = bench.recipe.but(batch_size=batch_size, epochs=epochs)
        rate = matmul_rate(bench.corpus.device)
        for recipe in (plain, DpSgd(epsilon=8, batch_size=batch_size).change_recipe(plain)):
            short = recipe.but(epochs=1)
            modes = ["hooks", "ghost"] if recipe.privacy else [None]
            # Timed twice, which also warms both up.
            mode = min(modes * 2, key=lambda mode: timed(ordinary, bench, short, bench.jobs[0], mode)[0])
            slow, theirs = timed(list, (ordinary(bench, recipe, job, mode) for job in bench.jobs))
            fast, ours = timed(bench.train, recipe)
            a, b = quality(bench, theirs), quality(bench, ours)
            agreed &= bool(np.abs(a - b).max() <= TOLERANCE)
            print_row(
                name,
                f"DP-SGD, against {mode}" if mode else "plain",
                f"{slow:.2f} s",
                f"{fast:.2f} s",
                f"{slow / fast:.1f}x",
                f"{operations(bench, recipe) / fast / rate:.0%}",
                f"{a[0]:.3f}, {b[0]:.3f}",
                f"{a[1]:.3f}, {b[1]:.3f}",
            )
    print(
        f"\n{bench.corpus.device}, {torch.get_num_threads()} threads, {rate / 1e9:.0f} GFLOP/s. "
        "Pairs are baseline, privguard."
    )
    print("Accuracy and attack strength agree." if agreed else f"They differ by more than {TOLERANCE}.")
    return not agreed


if __name__ == "__main__":
    sys.exit(main())
