"""The public language model that fine-tuning starts from."""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from privguard.data.tokens import SCORED, has, with_public
from privguard.errors import InputError
from privguard.extras import require
from privguard.inspection.sums.tuning import starts_plainly
from privguard.models.pretrained.features import Extraction
from privguard.models.pretrained.fine_tuned import unfreeze
from privguard.models.pretrained.hub import Checkpoint
from privguard.models.pretrained.huggingface import read_config, read_weights
from privguard.training.factors import is_transposed
from privguard.training.language.causal import CausalModel
from privguard.training.modules import seeded, sharing_weights

_MADE_UP = 2  # empty records, on which a private model is designed
RANK = 16  # of an adapter, unless the recipe has its own


def check_config(checkpoint: Checkpoint) -> Any:
    """Its configuration, if it is that of a model that can be run here."""
    from transformers.models.auto.modeling_auto import (
        MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    )

    config = read_config(checkpoint)
    is_masked = config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False)
    if config.is_encoder_decoder or is_masked or config.model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        kind = "an encoder-decoder" if config.is_encoder_decoder else "no causal language model"
        raise InputError(f"{checkpoint.name} is {kind}. Use a model that only decodes, as GPT-2 and Llama do.")
    if getattr(config, "quantization_config", None):
        raise InputError(
            f"{checkpoint.name} is quantized, so models like it cannot be trained here. Name the model that it was "
            "made from as --model hf:NAME, and audit the adapter or the model as it was before quantizing."
        )
    return config


def check_no_pickle(folder: Path, trusted: bool) -> None:
    if not trusted and not any(folder.glob("*.safetensors")) and any(folder.glob("*model*.bin")):
        raise InputError(f"The weights in {folder} are a pickle. Save them as safetensors, or give --trust-pickle.")


def read_causal(checkpoint: Checkpoint, trusted: bool) -> Any:
    check_config(checkpoint)
    check_no_pickle(checkpoint.folder, trusted)
    model, lacking = read_weights(checkpoint, "AutoModelForCausalLM", use_safetensors=None if trusted else True)
    if lacking:
        raise InputError(f"{checkpoint.name} has no weights for {min(lacking)}, so it is not a whole language model.")
    return model.requires_grad_(False)


@dataclass(frozen=True, eq=False)
class PublicModel:
    """With what a fine-tuning trains of it: the weights that are named, the user's adapter, or else our own."""

    checkpoint: Checkpoint
    model: Any
    trained: Collection[str] = ()
    adapter: Any = None  # PEFT's configuration
    unfrozen: Collection[str] = ()  # the public weights that were trained beside that

    def frozen(self, but: Collection[str] = ()) -> Any:
        return sharing_weights(self.model, but)

    def untuned(self, rank: int | None = None) -> Any:
        """Our own adapters all start alike, since other starts would add noise that hides part of a leak."""
        moves_public = self.adapter and not starts_plainly(self.adapter)  # as PiSSA and OLoRA do
        model = self.frozen(but=dict(self.model.named_parameters()) if moves_public else self.trained)
        if self.trained:
            return model
        peft = require("peft", "An adapter")
        if self.adapter:
            return unfreeze(peft.get_peft_model(model, deepcopy(self.adapter)), self.unfrozen)
        with seeded(0, torch.device("cpu")):
            return peft.get_peft_model(model, self._own_adapter(rank))

    def _own_adapter(self, rank: int | None) -> Any:
        return require("peft", "An adapter").LoraConfig(
            r=rank or RANK,
            lora_alpha=2 * (rank or RANK),
            target_modules="all-linear",
            fan_in_fan_out=any(map(is_transposed, self.model.modules())),
            task_type="CAUSAL_LM",
        )

    def scored(self, tokens: np.ndarray, extraction: Extraction) -> np.ndarray:
        """The records with its log-probabilities in them."""
        if not has(tokens, SCORED).any() and len(tokens) > _MADE_UP:
            raise InputError("No record has a token to predict. If the prompts fill --max-tokens, raise that.")
        width = 2 ** (tokens.shape[1] - 1).bit_length()
        identity = f"log-probabilities {self.checkpoint.revision} {self.model.config.vocab_size} {width}"
        found = extraction.features(_LogProbabilities(self.model, width), identity, tokens)
        return with_public(tokens, found[:, : tokens.shape[1]])


class _LogProbabilities(nn.Module):
    def __init__(self, model: Any, width: int) -> None:
        super().__init__()
        self.causal = CausalModel(model)
        self._width = width

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return functional.pad(self.causal.predictions(tokens)[0], (0, self._width - tokens.shape[1])).to(tokens.device)
