"""Opening model files. Nothing in a file runs unless the user trusts it."""

import pickle
import zipfile
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import joblib
import safetensors.torch
import torch
from torch import nn

from privguard.errors import InputError, blame
from privguard.models.skops_file import load_skops

_TORCH_SUFFIXES = {".pt", ".pth", ".ckpt", ".bin"}


def load_model_file(path: Path, trusted: bool) -> Any:
    """An estimator, a state_dict or, from a trusted pickle, a whole module."""
    if not path.is_file():
        raise InputError(f"Cannot find the model {path}. Give a model file, or a folder that privguard train wrote.")
    suffix = path.suffix.lower()
    untrusted = InputError(
        f"{path} is a pickle, and loading one runs whatever code is in it. If you trust the file, add "
        "--trust-pickle. Or save the model with skops, safetensors or torch.save(model.state_dict())."
    )
    with blame(f"Cannot open {path}"):
        if suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        if suffix in _TORCH_SUFFIXES:
            try:
                return torch.load(path, map_location="cpu", weights_only=not trusted)
            except pickle.UnpicklingError:
                if trusted:
                    raise
                raise untrusted from None
        if suffix == ".skops" or zipfile.is_zipfile(path):
            return load_skops(path, trusted)
        if not trusted:
            raise untrusted
        return joblib.load(path)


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
    """A copy with fresh trainable weights. Frozen ones, such as a pretrained backbone's, are kept."""
    module = deepcopy(trained).cpu()
    if not any(parameter.requires_grad for parameter in module.parameters()):  # frozen for serving
        module.requires_grad_()
    for name, part in module.named_modules():
        own = [parameter.requires_grad for parameter in part.parameters(recurse=False)]
        reset = getattr(part, "reset_parameters", None) or getattr(part, "_reset_parameters", None)
        if any(own) and not reset:
            raise InputError(
                f"Cannot draw fresh weights for '{name or type(part).__name__}', and references must not start from "
                "the target's. Pass model=, a function that builds the untrained module."
            )
        if reset and (any(own) or not own):
            reset()
    return module
