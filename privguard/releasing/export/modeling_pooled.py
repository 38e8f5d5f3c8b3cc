"""A linear head on a pretrained backbone's pooled and normalised features.

This file is copied into the model's folder, so it imports only torch and transformers.
"""

from typing import Any

import torch
from torch import nn
from torch.nn import functional
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput


class PooledConfig(PreTrainedConfig):
    """If `centred`, features are scaled to unit length before and after they lose a center. If not, standardised."""

    model_type = "pooled"

    def __init__(
        self,
        backbone: dict[str, Any] | None = None,
        features: int = 1,
        centred: bool = False,
        ignores_padding: bool = True,
        **others: Any,
    ) -> None:
        self.backbone = backbone
        self.features = features
        self.centred = centred
        self.ignores_padding = ignores_padding
        super().__init__(**others)


class PooledClassifier(PreTrainedModel):
    config_class = PooledConfig

    def __init__(self, config: PooledConfig) -> None:
        super().__init__(config)
        backbone = AutoModel.from_config(AutoConfig.for_model(**config.backbone or {}))
        self.backbone = backbone.get_encoder() if backbone.config.is_encoder_decoder else backbone
        pooler = getattr(self.backbone, "pooler", None)
        if pooler is not None and list(pooler.parameters()):
            self.backbone.pooler = None
        self.center = nn.Parameter(torch.zeros(config.features))
        self.head = nn.Linear(config.features, config.num_labels)
        self.post_init()

    def forward(
        self, input_ids: Any = None, attention_mask: Any = None, pixel_values: Any = None, **_: Any
    ) -> SequenceClassifierOutput:
        features = self._of_texts(input_ids, attention_mask) if pixel_values is None else self._of_images(pixel_values)
        if self.config.centred:
            features = functional.normalize(functional.normalize(features) - self.center)
        else:
            features = functional.layer_norm(features, features.shape[1:])
        return SequenceClassifierOutput(logits=self.head(features))

    def _of_images(self, pixels: torch.Tensor) -> torch.Tensor:
        output = self.backbone(pixel_values=pixels)
        return output.pooler_output.flatten(1) if "pooler_output" in output else output.last_hidden_state[:, 0]

    def _of_texts(self, tokens: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        """The mean of their tokens' last states. A text with no token gets the first of the vocabulary."""
        if tokens.shape[1] == 0:
            tokens, mask = tokens.new_zeros(len(tokens), 1, dtype=torch.long), None
        mask = torch.ones_like(tokens) if mask is None else mask
        can_share_a_batch = mask.any(dim=1).all() if self.config.ignores_padding else mask.all()
        if not can_share_a_batch:
            alone = (text[its > 0][None] for text, its in zip(tokens, mask, strict=True))
            return torch.cat([self._of_texts(text, None) for text in alone])
        states = self.backbone(input_ids=tokens, attention_mask=mask).last_hidden_state
        return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)
