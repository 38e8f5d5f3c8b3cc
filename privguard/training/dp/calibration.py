"""Putting right the risk scores that clipping bends: it shrinks a rare class's gradients most.

The last steps of the plan fit the output layer's scale and bias. Each draws a batch as the others do, and releases
sums that one record moves by at most 1, under the same noise multiplier. The accountant's epsilon covers them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy.optimize import minimize
from torch import nn

from privguard.tasks import Classification, ScoreKind
from privguard.training.batches import poisson_batches
from privguard.training.dp.newton import NewtonSums, released
from privguard.training.job import Corpus, Job
from privguard.training.modules import module_outputs, output_kind
from privguard.training.recipe import NetworkRecipe

_ROUND_ENDS = (3 / 8, 1 / 2)  # as shares of the steps. The last round, which takes the rest, sets the precision.
_LONGEST_STEP = 1.0
_BIN_CENTERS = np.sinh(np.linspace(-3.6, 3.6, 25))  # of log-odds
_SCALES = (0.2, 2.0)  # above 0, so that the records' ranking stays as it is

Batch = tuple[np.ndarray, np.ndarray]
"""Scores and labels."""


@dataclass(frozen=True, eq=False)
class _Output:
    """A layer that may be the one that gives the module's logits."""

    module: nn.Module
    layer: nn.Linear
    task: Classification
    kind: ScoreKind

    def scores(self, inputs: torch.Tensor) -> np.ndarray:
        if not len(inputs):
            return np.zeros((0, self.task.outputs))
        return self.task.network_scores(module_outputs(self.module, inputs), self.kind).double().cpu().numpy()

    def adjust(self, scale: float, step: np.ndarray) -> None:
        """`step` is [1, free score]."""
        shift = step if self.layer.out_features == 1 else self.task.from_margins(step)
        self.layer.weight.data *= scale
        self.layer.bias.data.mul_(scale).add_(torch.as_tensor(shift[0]).to(self.layer.bias))

    def gives_the_logits(self, blank: torch.Tensor) -> bool:
        kept = [weight.detach().clone() for weight in self.layer.parameters()]
        step = np.linspace(0.5, 1, self.task.free_scores)[None]
        expected = 0.5 * self.scores(blank) + self.task.from_margins(step)
        self.adjust(0.5, step)
        errors = self.scores(blank) - expected
        for weight, values in zip(self.layer.parameters(), kept, strict=True):
            weight.data.copy_(values)
        return bool(np.ptp(errors, axis=1).max() < 0.01)


def _find_output(module: nn.Module, corpus: Corpus) -> _Output | None:
    """It is tried on a made-up record, so that no real one has a say."""
    task, blank = corpus.task, corpus.made_up().x
    assert isinstance(task, Classification)
    for layer in reversed(list(module.modules())):
        if isinstance(layer, nn.Linear) and layer.out_features in (task.outputs, task.free_scores):
            output = _Output(module, layer, task, output_kind(module, blank))
            if [weight.requires_grad for weight in layer.parameters()] == [True, True] and output.gives_the_logits(
                blank
            ):
                return output
    return None


def noisy_table(batch: Batch, sigma: float, rng: np.random.Generator) -> np.ndarray:
    """Of two classes: how many records [class, bin] have log-odds near each of the bins' centers."""
    scores, labels = batch
    bins = np.searchsorted((_BIN_CENTERS[1:] + _BIN_CENTERS[:-1]) / 2, scores[:, 1] - scores[:, 0])
    counts = np.bincount(labels * len(_BIN_CENTERS) + bins, minlength=2 * len(_BIN_CENTERS))
    return (counts + rng.normal(0, sigma, len(counts))).reshape(2, -1)


def _platt(batches: Sequence[Batch], sigma: float, rng: np.random.Generator) -> tuple[float, np.ndarray]:
    """The scale and the shift that fit the bins that the noise does not hide (Platt 1999)."""
    counts = np.sum([noisy_table(batch, sigma, rng) for batch in batches], axis=0)
    shown = counts.sum(axis=0) > 4 * sigma * np.sqrt(2 * len(batches))
    if shown.sum() < 3:
        return 1, np.zeros((1, 1))

    def loss(fit: np.ndarray) -> float:
        odds = fit[0] * _BIN_CENTERS[shown] + fit[1]
        return float((counts[:, shown].clip(min=0) * np.logaddexp(0, [odds, -odds])).sum())

    scale, shift = minimize(loss, [1, 0], bounds=[_SCALES, (-5, 5)]).x
    return scale, np.array([[shift]])


def _newton_step(batches: Sequence[Batch], task: Classification, sigma: float, rng: np.random.Generator) -> np.ndarray:
    terms = [NewtonSums(*task.newton_terms(*batch)) for batch in batches]
    sums = np.sum([released(each, np.zeros(len(each.pulls), int), 1, sigma, rng) for each in terms], axis=0)
    return NewtonSums(*sums).step(1 + sigma * np.sqrt(len(batches))).clip(-_LONGEST_STEP, _LONGEST_STEP)


def calibrate(module: nn.Module, corpus: Corpus, recipe: NetworkRecipe, job: Job) -> None:
    """A module whose logits come from no one linear layer is left as it is."""
    plan = recipe.privacy
    output = _find_output(module, corpus) if recipe.calibration_steps else None
    if plan is None or output is None:
        return
    rng = job.rng("calibration")
    drawn = poisson_batches(job.members, plan.sample_rate, recipe.calibration_steps, rng)
    cuts = [round(end * len(drawn)) for end in _ROUND_ENDS]
    for start, end in pairwise([0, *cuts, len(drawn)]):
        batches = [(output.scores(corpus.x[rows]), corpus.labels[rows]) for rows in drawn[start:end]]
        if start == 0 and output.task.free_scores == 1:
            output.adjust(*_platt(batches, plan.noise_multiplier, rng))
        else:
            output.adjust(1, _newton_step(batches, output.task, plan.noise_multiplier, rng))
