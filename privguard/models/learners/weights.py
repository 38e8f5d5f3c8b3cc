"""Putting trained weights into a torch module, and taking them out of one."""

import math
from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from privguard.data.names import listed
from privguard.errors import InputError, blame
from privguard.frameworks.contents import contents, is_a

_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "module_state_dict", "model")
_MOST_BESIDE = 1000  # values; a checkpoint's counters, settings and scores come to fewer


def _state_in(checkpoint: Mapping[str, Any]) -> Mapping[str, Any]:
    return next((checkpoint[key] for key in _CHECKPOINT_KEYS if isinstance(checkpoint.get(key), Mapping)), checkpoint)


def load_weights(module: nn.Module, checkpoint: Mapping[str, Any], name: str) -> nn.Module:
    """Every weight must be there, under one of its names if it is tied to others."""
    wanted = module.state_dict(keep_vars=True)
    stored = _state_in(checkpoint)
    state = _unprefixed(stored, wanted, name)
    by_tensor = {id(wanted[key]): value for key, value in state.items() if key in wanted}
    tied = {key: by_tensor[id(tensor)] for key, tensor in wanted.items() if id(tensor) in by_tensor}
    with blame(f"The weights do not fit the module that {name} builds"):
        module.load_state_dict(tied | state)
    return module.eval()


def _unprefixed(stored: Mapping[str, Any], wanted: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Lightning, Opacus, DataParallel and torch.compile each put a name of their own before the module's keys."""
    counts = Counter(key[: -len(end)] for key in stored for end in _endings(key) if end in wanted)
    best = [prefix for prefix, count in counts.items() if count == max(counts.values())]
    if len(best) > 1 and "" not in best:
        raise InputError(f"The file holds several copies of what {name} builds: {listed(best)}. Save the one to ship.")
    prefix = min(best, key=len, default="")
    return {key.removeprefix(prefix): value for key, value in stored.items() if key.startswith(prefix)}


def _endings(key: str) -> list[str]:
    parts = key.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]


def beside_weights(checkpoint: Mapping[str, Any], module: nn.Module) -> str | None:
    """An optimizer's moments are sums over the last batches' gradients, and no attack here reads them."""
    stored = sum(math.prod(value.shape) for _, value in contents(checkpoint) if value.dtype.kind != "O")
    others = stored - sum(value.numel() for value in module.state_dict().values())
    if others <= min(_MOST_BESIDE, max(stored // 3, 100)):
        return None
    return f"the file holds {others:,} numbers besides the weights, such as an optimizer's. Ship the state_dict alone"


def without_opacus(module: nn.Module) -> nn.Module:
    """A copy, without the wrapper and the hooks that Opacus trains it through."""
    copy: Any = deepcopy(module)
    return copy.to_standard_module() if is_a(copy, "opacus.grad_sample.gsm_base.AbstractGradSampleModule") else copy


def reinitialised(trained: nn.Module) -> nn.Module:
    """The same architecture with none of its weights.

    A frozen weight may be a public backbone's, or may have been trained on the members and frozen afterwards.
    Only the user knows which, so it is never carried over.
    """
    module = deepcopy(trained).cpu()
    if not any(parameter.requires_grad for parameter in module.parameters()):  # frozen for serving
        module.requires_grad_()
    for parameter in module.parameters():
        parameter.data.fill_(torch.nan)
    for part in reversed(list(module.modules())):  # a layer may overrule how its parts start
        for reset in ("reset_parameters", "_reset_parameters"):
            if hasattr(part, reset):
                getattr(part, reset)()
    for name, parameter in module.named_parameters():
        if parameter.isnan().any() or not parameter.requires_grad:
            raise InputError(
                f"The attacker's models need fresh weights, and '{name}' is frozen or cannot be reset. Give "
                "--model (model= in Python), a factory that builds the module as it was before it saw private records."
            )
    return module


def shared_weights(fresh: nn.Module, trained: nn.Module, name: str) -> tuple[str, ...]:
    """The weights in which an untrained module equals a trained one, as with a pretrained backbone."""
    weights = {key: weight.float().cpu() for key, weight in trained.named_parameters() if weight.ndim > 1}
    shared = [
        key
        for key, weight in fresh.named_parameters()
        if key in weights and torch.equal(weight.float().cpu(), weights[key])
    ]
    trainable = [key for key, weight in fresh.named_parameters() if weight.requires_grad and key in weights]
    if trainable and trainable[-1] in shared:
        raise InputError(
            f"{name} returns the target's own trained weights, so every reference would already know the members. "
            "Name a factory that builds the module as it was before training."
        )
    return tuple(shared)
