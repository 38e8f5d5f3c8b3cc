"""Simulating updates of dense models, against copying the model for each update.

python benchmarks/updates_simulation.py
"""

import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial

import numpy as np
import psutil
import torch
from torch import nn
from torch.nn import functional

from privguard.models.learners.architectures import mlp
from privguard.tasks import Classification
from privguard.training.batches import epochs
from privguard.training.job import Corpus, Job
from privguard.training.optimizers import make_optimizer
from privguard.training.recipe import NetworkRecipe
from privguard.updates.simulation import Updater

RECORDS, PROBES, CLASSES = 2000, 100, 10


def setting(features: int, size: int, optimizer: str, updates: int) -> tuple[Updater, nn.Module, list[Job]]:
    rng = np.random.default_rng(0)
    x, y = rng.random((RECORDS, features), np.float32), rng.integers(CLASSES, size=RECORDS)
    recipe = NetworkRecipe(size=size, epochs=1, batch_size=64, lr=0.001, optimizer=optimizer, momentum=0.0)
    jobs = [Job(rng.choice(RECORDS, size, replace=False), seed) for seed in range(updates)]
    torch.manual_seed(0)
    return (
        Updater(Corpus(x, y, Classification(tuple(map(str, range(CLASSES)))), y[:0], torch.device("cpu")), recipe),
        mlp((features,), CLASSES, 128),
        jobs,
    )


def copying(updater: Updater, base: nn.Module, jobs: Sequence[Job]) -> np.ndarray:
    corpus, answers = updater.corpus, []
    for job in jobs:
        model = deepcopy(base)
        optimizer = make_optimizer(model.parameters(), updater.recipe)
        for rows in next(epochs(updater.recipe, job)):
            optimizer.zero_grad()
            functional.cross_entropy(model(corpus.x[rows]), corpus.y[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            answers.append(model(corpus.x[:PROBES]).numpy())
    return np.stack(answers)


def simulated(updater: Updater, base: nn.Module, jobs: Sequence[Job]) -> np.ndarray:
    no_suspects = np.zeros((len(jobs), 0), int)
    return np.concatenate(list(updater.answers(base, jobs, updater.corpus.x[:PROBES], no_suspects)))


def fastest(run: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    seconds = []
    for _ in range(3):
        start = time.process_time()
        answers = run()
        seconds.append(time.process_time() - start)
    return min(seconds), answers


def memory(updates: int) -> float:
    """The highest resident memory in MB while the answers stream by."""
    updater, base, jobs = setting(784, 10, "sgd", updates)
    parts = updater.answers(base, jobs, updater.corpus.x[:PROBES], np.zeros((updates, 0), int))
    return max(psutil.Process().memory_info().rss for _ in parts) / 2**20


def main() -> None:
    torch.set_num_threads(1)
    print("network      optimizer  size  speed-up  largest difference")
    for features in (64, 784):
        for optimizer, size in [("sgd", 1), ("sgd", 10), ("sgd", 100), ("adam", 10)]:
            arguments = setting(features, size, optimizer, 300)
            (slow, theirs), (fast, ours) = (fastest(partial(run, *arguments)) for run in (copying, simulated))
            apart = np.abs(ours - theirs).max()
            print(f"{features:3}-128-10   {optimizer:9} {size:5} {slow / fast:9.1f}  {apart:.0e}")
    few = memory(2000)
    print(f"Memory at 20,000 updates is {memory(20_000) / few:.2f} times that at 2,000.")


if __name__ == "__main__":
    main()
