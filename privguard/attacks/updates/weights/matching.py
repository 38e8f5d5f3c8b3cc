"""Searching for records by gradient descent: for those with given features, or with a given change of the weights."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import torch
from torch.func import functional_call, grad, vmap
from torch.nn import functional

from privguard.attacks.schedule import learning_rates
from privguard.attacks.updates.view import View

_RATE = 0.1  # of the range of a value
_SMOOTHNESS = 0.02  # for images of 28 pixels a side, or more


def _records(view: View, shares: torch.Tensor) -> torch.Tensor:
    """`shares` [..., value] say where each value lies within its bounds."""
    low, high = view.bounds
    return (low + shares * (high - low)).unflatten(-1, view.own.shape[1:])


def _shares(view: View, records: torch.Tensor) -> torch.Tensor:
    low, high = view.bounds
    return (records - low) / (high - low).clamp(min=1e-9)


def _roughness(view: View, shares: torch.Tensor) -> torch.Tensor:
    """[record]: an image's total variation, weighted."""
    if view.own.ndim != 4:
        return shares.new_zeros(len(shares))
    images = shares.unflatten(-1, view.own.shape[1:])
    variation = sum(images.diff(dim=axis).abs().flatten(1).mean(dim=1).nan_to_num(0) for axis in (2, 3))
    return _SMOOTHNESS * min(images.shape[2] / 28, 1) ** 2 * torch.as_tensor(variation)


def _descend(values: Sequence[torch.Tensor], slopes: Callable[..., Sequence[torch.Tensor]], steps: int) -> None:
    """In place. The first of `values` are shares, and any others move more slowly."""
    optimizer = torch.optim.Adam([{"params": [part]} for part in values], eps=1e-12)
    for rate in learning_rates(_RATE, steps, cooldown=0.7):
        for group, part, slope in zip(optimizer.param_groups, values, slopes(*values), strict=True):
            group["lr"] = rate if part is values[0] else rate / 5
            part.grad = slope.nan_to_num(0, 0, 0)
        optimizer.step()
        values[0].clamp_(0, 1)


def with_features(view: View, features: torch.Tensor, steps: int) -> torch.Tensor:
    """Records [update, record, value] of which the first dense layer takes about these `features`."""
    wanted, spread = features.flatten(0, 1), view.own_features.var(dim=0).sum().clamp(min=1e-30)

    def slopes(shares: torch.Tensor) -> Sequence[torch.Tensor]:
        with torch.enable_grad():
            shares = shares.detach().requires_grad_()
            call = next(iter(view.trace(_records(view, shares))[0].values()))
            errors = (call.inputs[:, :-1] - wanted).square().sum(dim=1) / spread
            return torch.autograd.grad((errors + _roughness(view, shares)).sum(), shares)

    shares = _shares(view, view.own.flatten(1).mean(dim=0)).repeat(len(wanted), 1)
    _descend([shares], slopes, steps)
    return _records(view, shares).view(*features.shape[:2], -1)


def match(
    view: View, changes: Mapping[str, torch.Tensor], starts: torch.Tensor, pulls: torch.Tensor, steps: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Gradient matching (Zhu et al. 2019; Geiping et al. 2020), from `starts` [update, record, value].

    It gives the records with the size of their errors, the largest first. The errors start at `pulls`
    [update, record, class]. They are free, so a record that the model fits well is as easy to find as any.
    """
    weights = {name: view.module.get_parameter(name).detach() for name in changes}
    wanted = {name: change.nan_to_num(0, 0, 0) for name, change in changes.items()}
    matched = [name for name, weight in weights.items() if weight.ndim > 1] or list(weights)

    def mismatch(shares: torch.Tensor, errors: torch.Tensor, change: dict[str, torch.Tensor]) -> torch.Tensor:
        records = _records(view, shares)

        def pulled(given: dict[str, torch.Tensor]) -> torch.Tensor:
            outputs = functional_call(view.module, given, records)
            return (view.scores(outputs.reshape(len(records), -1)) * (errors - errors.mean(dim=1, keepdim=True))).sum()

        found = grad(pulled)(weights)
        cosines = [_cosine(found[name], change[name]) for name in matched]
        return _roughness(view, shares).mean() - torch.stack(cosines).mean()

    def slopes(shares: torch.Tensor, errors: torch.Tensor) -> Sequence[torch.Tensor]:
        differentiate = grad(mismatch, argnums=(0, 1))
        with suppress(RuntimeError):  # vmap cannot follow every module
            return vmap(differentiate)(shares, errors, wanted)
        own = ({name: change[at] for name, change in wanted.items()} for at in range(len(shares)))
        return [torch.stack(parts) for parts in zip(*map(differentiate, shares, errors, own), strict=True)]

    shares, errors = _shares(view, starts).clamp(0, 1), pulls.clone()
    _descend([shares, errors], slopes, steps)
    sizes, order = errors.std(dim=-1).sort(dim=1, descending=True)
    return _records(view, shares).flatten(2).take_along_dim(order[..., None], dim=1), sizes


def _cosine(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    first, second = (functional.normalize(side.flatten(), dim=0, eps=1e-30) for side in (first, second))
    return first @ second
