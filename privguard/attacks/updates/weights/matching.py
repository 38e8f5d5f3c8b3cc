"""Records from any module, by gradient matching (Zhu et al. 2019; Geiping et al. 2020)."""

from collections.abc import Mapping
from contextlib import suppress

import torch
from torch.func import functional_call, grad, vmap
from torch.nn import functional

from privguard.attacks.schedule import learning_rates
from privguard.attacks.updates.view import View

_RATE = 0.1  # of the range of a value
_SMOOTHNESS = 0.02


def match(
    view: View, changes: Mapping[str, torch.Tensor], pulls: torch.Tensor, steps: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Records [update, record, value] with the size of their errors, the largest first.

    `pulls` [update, record, class] are where the search for those starts. They are free, so a record that the model
    fits well is as easy to find as any.
    """
    low, high = (end.view(view.own.shape[1:]) for end in view.bounds)
    weights = {name: view.module.get_parameter(name).detach() for name in changes}
    wanted = {name: change.nan_to_num(0, 0, 0) for name, change in changes.items()}

    def mismatch(shares: torch.Tensor, errors: torch.Tensor, change: dict[str, torch.Tensor]) -> torch.Tensor:
        records = low + shares * (high - low)

        def pulled(given: dict[str, torch.Tensor]) -> torch.Tensor:
            outputs = functional_call(view.module, given, records)
            return (view.scores(outputs.reshape(len(records), -1)) * (errors - errors.mean(dim=1, keepdim=True))).sum()

        found = grad(pulled)(weights)
        cosines = [_cosine(found[name], change[name]) for name in change if change[name].ndim > 1]
        return -torch.stack(cosines).mean() + (_SMOOTHNESS * _variation(shares) if shares.ndim == 4 else 0)

    def slopes(shares: torch.Tensor, errors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        differentiate = grad(mismatch, argnums=(0, 1))
        with suppress(RuntimeError):  # vmap cannot follow every module
            return vmap(differentiate)(shares, errors, wanted)
        each = [
            differentiate(shares[at], errors[at], {n: c[at] for n, c in wanted.items()}) for at in range(len(shares))
        ]
        return torch.stack([one[0] for one in each]), torch.stack([one[1] for one in each])

    start = (view.own[: pulls.shape[1]] + view.own.mean(dim=0)) / 2
    shares = ((start - low) / (high - low).clamp(min=1e-9)).expand(len(pulls), *start.shape).clone()
    errors = pulls.clone()
    optimizer = torch.optim.Adam([{"params": [shares]}, {"params": [errors]}], eps=1e-12)
    for rate in learning_rates(_RATE, steps, cooldown=0.7):
        optimizer.param_groups[0]["lr"], optimizer.param_groups[1]["lr"] = rate, rate / 5
        shares.grad, errors.grad = (part.nan_to_num(0, 0, 0) for part in slopes(shares, errors))
        optimizer.step()
        shares.clamp_(0, 1)
    sizes, order = errors.std(dim=-1).sort(dim=1, descending=True)
    return (low + shares * (high - low)).flatten(2).take_along_dim(order[..., None], dim=1), sizes


def _cosine(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return (
        functional.normalize(first.flatten(), dim=0) * functional.normalize(second.flatten(), dim=0, eps=1e-30)
    ).sum()


def _variation(images: torch.Tensor) -> torch.Tensor:
    return images.diff(dim=2).abs().mean() + images.diff(dim=3).abs().mean()
