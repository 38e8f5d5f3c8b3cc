"""Solving for all of an update's suspects at once, from answers.

An update moves each answer by a sum over its members, in which a member's term is its error times its likeness to the
query. The errors are in the answers, and the attacker's copy of the model gives the likeness. So one hard record's
effect on the others is explained, and no longer taken for their membership.
"""

import torch
from torch.nn import functional

from privguard.attacks.updates.evidence import Seen

_NOISES = (0.003, 0.03, 0.3)  # of the delta's mean square; how exact the copy is, is for the shadows to say
_HELD_VALUES = 2**20
_FOR_THE_STEP = 24  # updates


def joint_clues(seen: Seen) -> torch.Tensor:
    """[update, suspect, clue]. There are none without a copy of the model that has a dense layer."""
    updates, suspects, classes = seen.suspects.change.shape
    if seen.kernel is None or not seen.kernel.view.dense_layers:
        return seen.suspects.change.new_zeros(updates, suspects, 0).double()
    share = min(seen.kernel.view.size / suspects, 0.5)
    step = torch.stack([_step(*_system(seen[at : at + 1]), share) for at in range(min(updates, _FOR_THE_STEP))])
    width = sum(layer.out_features for layer in seen.kernel.view.dense_layers.values())
    count = max(_HELD_VALUES // (suspects * classes * max(suspects, width)), 1)
    parts = (_system(seen[start : start + count]) for start in range(0, updates, count))
    return torch.cat([_solved(step.median() * terms, delta, share) for terms, delta in parts])


def _system(seen: Seen) -> tuple[torch.Tensor, torch.Tensor]:
    """What a unit step on each suspect adds to the delta [update, suspect, value], and the delta [update, value]."""
    assert seen.kernel is not None
    shape = seen.suspect_labels.shape
    chances = seen.suspects.before.exp()
    is_own = functional.one_hot(seen.suspect_labels, chances.shape[-1]).bool()
    others = chances.masked_fill(is_own, 0)
    errors = torch.where(is_own, others.sum(dim=-1, keepdim=True), -others)  # 1 - p would round a small error away
    terms = errors.new_zeros(*shape, *errors.shape[1:])
    layers, _ = seen.kernel.view.slopes(seen.kernel.records().flatten(0, 1))
    for inputs, slopes in layers.values():
        inputs, slopes = inputs.unflatten(0, shape), slopes.unflatten(0, shape)
        pulls = (errors[:, :, None] @ slopes)[:, :, 0]
        terms += (pulls @ slopes.flatten(1, 2).mT).view_as(terms) * (inputs @ inputs.mT)[..., None]
    terms -= terms.mean(dim=-1, keepdim=True)
    return terms.flatten(2).double().nan_to_num(0, 0, 0), seen.suspects.logits().flatten(1).double()


def _step(terms: torch.Tensor, delta: torch.Tensor, share: float) -> torch.Tensor:
    """The size of a step at which a delta would be as large as this one."""
    expected = (share * terms.sum(dim=1)).square().sum() + share * (1 - share) * terms.square().sum()
    return (delta.square().sum() / expected.clamp(min=1e-60)).sqrt()


def _solved(terms: torch.Tensor, delta: torch.Tensor, share: float) -> torch.Tensor:
    """Under a Gaussian prior on the coins: each one's posterior mean, and its log-likelihood ratio."""
    size = delta.square().mean(dim=1).clamp(min=1e-30)[:, None, None]
    gram, moment = terms @ terms.mT / size, terms @ delta[..., None] / size
    prior = 1 / (share * (1 - share))
    eye = torch.eye(gram.shape[-1], device=gram.device, dtype=gram.dtype)
    clues = []
    for noise in _NOISES:
        covariance = torch.linalg.inv_ex(gram / noise + prior * eye)[0]
        mean = (covariance @ (moment / noise + prior * share))[..., 0]
        variance = covariance.diagonal(dim1=1, dim2=2)
        clues += [mean, mean / variance - prior * share - (1 / variance - prior) / 2]
    return torch.stack(clues, dim=-1).nan_to_num(0, 0, 0)
