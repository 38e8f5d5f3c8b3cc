"""Parting a text classifier from its frozen backbone, which then runs once for the target and all references."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from privguard.models.pretrained.huggingface import Transformer
from privguard.training.modules import module_outputs


class FirstState(Transformer):
    """The backbone's last state at the first token, which is all that the heads of BERT's family read."""

    def _together(self, records: torch.Tensor) -> torch.Tensor:
        return self.model.base_model(**self.keywords(records)).last_hidden_state[:, 0]


class _Given(nn.Module):
    """Stands in for the backbone, and hands on the state that it is given."""

    def __init__(self, pooler: nn.Module | None) -> None:
        super().__init__()
        self.pooler = pooler

    def forward(self, *_: Any, inputs_embeds: torch.Tensor, **__: Any) -> Any:
        from transformers.modeling_outputs import BaseModelOutputWithPooling

        pooled = self.pooler(inputs_embeds) if self.pooler else None
        return BaseModelOutputWithPooling(last_hidden_state=inputs_embeds, pooler_output=pooled)


class HeadAlone(nn.Module):
    """The rest of the classifier. It takes what `FirstState` gives."""

    gives_logits = True

    def __init__(self, classifier: Any) -> None:
        super().__init__()
        given = _Given(deepcopy(getattr(classifier.base_model, "pooler", None)))
        self.model = deepcopy(classifier, {id(classifier.base_model): given})

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return self.model(inputs_embeds=states[:, None]).logits


def can_be_parted(classifier: Transformer, tokens: torch.Tensor) -> bool:
    """Whether the two parts give what the whole does, on these texts."""
    with suppress(Exception):  # a head that reads more of the backbone
        states = module_outputs(FirstState(classifier.model, None), tokens)
        parted = module_outputs(HeadAlone(classifier.model), states)
        return torch.allclose(parted, module_outputs(classifier, tokens), atol=1e-4)
    return False
