"""Putting trained weights into a torch module, and taking them out of one."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from privguard.errors import InputError, blame


def load_weights(module: nn.Module, state: Mapping[str, Any], name: str) -> nn.Module:
    """Every weight must be there. Checkpoints, and the prefixes of Opacus and DataParallel, are unwrapped."""
    state = next(
        (state[key] for key in ("state_dict", "model_state_dict", "model") if isinstance(state.get(key), Mapping)),
        state,
    )
    for prefix in ("_module.", "module.", "_orig_mod."):
        if state.keys() != module.state_dict().keys():
            state = {key.removeprefix(prefix): value for key, value in state.items()}
    with blame(f"The weights do not fit the module that {name} builds"):
        module.load_state_dict(state)
    return module.eval()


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
        key for key, weight in fresh.named_parameters() if key in weights and torch.equal(weight.float(), weights[key])
    ]
    trainable = [key for key, weight in fresh.named_parameters() if weight.requires_grad and key in weights]
    if trainable and trainable[-1] in shared:
        raise InputError(
            f"{name} returns the target's own trained weights, so every reference would already know the members. "
            "Name a factory that builds the module as it was before training."
        )
    return tuple(shared)
