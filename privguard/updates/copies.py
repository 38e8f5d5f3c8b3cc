"""Shadows that are copies of the target, fitted to its answers before the update.

A delta depends on how the target itself relates records to each other. A shadow that was merely trained like it
relates them in another way, and what an attack learns there carries over only in part.
"""

from copy import deepcopy

import numpy as np
import torch
from torch import nn

from privguard.attacks.schedule import learning_rates
from privguard.training.job import Corpus, Job
from privguard.training.modules import differentiating, network_scores, output_kind, trained_parameters

QUERIES = 10_000
_STEPS = 600
_BATCH = 128
_RATES = (3e-3, 1e-3, 3e-4)  # one that is too high for the model kills its units
_CLOSE = 0.005  # of the variance of the answers


def transfer_set(corpus: Corpus, own: np.ndarray) -> torch.Tensor:
    """The attacker's records and, where those are few, blends of them."""
    records = corpus.x[own[:QUERIES]]
    if not records.is_floating_point():
        return records
    rng = np.random.default_rng(0)
    first, second = records[rng.integers(len(records), size=(2, min(QUERIES - len(records), 4 * len(records))))]
    shares = torch.as_tensor(rng.random(len(first)) / 2).to(first).view(-1, *[1] * (first.ndim - 1))
    return torch.cat([records, first.lerp(second, shares)])


def copy_of_target(
    shadow: nn.Module, queries: torch.Tensor, answers: np.ndarray, corpus: Corpus, job: Job
) -> nn.Module:
    """`answers` are log-probabilities [query, class]. The shadow is left as it was."""
    wanted = torch.as_tensor(answers).to(queries.device, torch.float32)

    def error(model: nn.Module) -> float:
        misses = network_scores(model, queries, corpus.task) - wanted
        return (misses.var(dim=1).mean() / wanted.var(dim=1).mean()).item()

    best, least = shadow, error(shadow)
    for rate in _RATES:
        copy = _fitted(shadow, queries, wanted, rate, corpus, job)
        if (own := error(copy)) < least:
            best, least = copy, own
        elif best is not shadow:
            break
        if least < _CLOSE:
            break
    return best


def _fitted(
    shadow: nn.Module, queries: torch.Tensor, wanted: torch.Tensor, most: float, corpus: Corpus, job: Job
) -> nn.Module:
    copy = deepcopy(shadow).eval()
    kind = output_kind(copy, queries[:8])
    batches = job.rng("copy").integers(len(queries), size=(_STEPS, _BATCH))
    optimizer = torch.optim.Adam(trained_parameters(copy).values(), fused=True)
    with differentiating(copy, corpus.device):
        for rows, rate in zip(batches, learning_rates(most, _STEPS, cooldown=0.5), strict=True):
            errors = corpus.network_task.network_scores(copy(queries[rows]).reshape(len(rows), -1), kind) - wanted[rows]
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            errors.var(dim=1).mean().backward()  # logits are known but for a constant
            optimizer.step()
    copy.zero_grad()
    return copy
