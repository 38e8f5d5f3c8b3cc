"""A torch module's weights, as safetensors or as torch saves them."""

import argparse
import pickle
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from privguard.models.adoption import AuditedModel
from privguard.models.formats.base import Format
from privguard.models.formats.pickles import untrusted_pickle
from privguard.models.learners.weights import beside_weights
from privguard.models.pretrained.features import Extraction
from privguard.settings.audit import AuditSettings


class Weights(Format):
    suffixes = (".safetensors",)

    def opens(self, path: Path, head: bytes) -> bool:
        return path.suffix.lower() in (".safetensors", ".pt", ".pth", ".ckpt", ".bin")

    def read(self, path: Path, trusted: bool) -> Any:
        """A state_dict or, from a trusted pickle, a whole module."""
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        try:
            with torch.serialization.safe_globals([argparse.Namespace]):  # Lightning's hyperparameters
                return torch.load(path, map_location="cpu", weights_only=not trusted)
        except pickle.UnpicklingError:
            if trusted:
                raise
            raise untrusted_pickle(path) from None

    def write(self, model: Any, suffix: str) -> bytes | None:
        state = model.state_dict() if isinstance(model, torch.nn.Module) else model
        if not isinstance(state, Mapping):
            return None
        return safetensors.torch.save(
            {name: value.detach().cpu().contiguous().clone() for name, value in state.items()}
        )

    def owns(self, model: Any) -> bool:
        return isinstance(model, Mapping)

    def adopt(self, model: Any, settings: AuditSettings, extraction: Extraction) -> AuditedModel:
        """A checkpoint may hold more than the module's weights."""
        audited = super().adopt(model, settings, extraction)
        return replace(audited, beside=beside_weights(model, audited.predictor.model))
