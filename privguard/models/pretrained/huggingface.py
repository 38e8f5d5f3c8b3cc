"""Text and image models of the transformers library."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from privguard.data.names import listed
from privguard.data.readers.images import Framing
from privguard.data.texts import PADDING
from privguard.errors import InputError, blame
from privguard.extras import require
from privguard.models.pretrained.backbone import Backbone, ImageTransform, Tokenizer
from privguard.models.pretrained.hub import CONFIG, Checkpoint

_USUAL_TOKENS = 512  # for a model that states no limit
_IGNORED = -1e9  # added to the attention that padding would get
_TRIED_TOKENS = 13
_ROUNDING = 1e-4  # of the answers' norm
_BICUBIC = 3  # Pillow's number for it


class Transformer(nn.Module):
    """Gives a classifier's logits, and any other model's features. With no `transform` it takes token ids."""

    gives_logits = True

    def __init__(self, model: Any, transform: ImageTransform | None) -> None:
        super().__init__()
        self.transform = transform
        self.model = model.eval()
        self._shares_batches = self.ignores_padding = transform is not None
        self._spreads_mask = False
        if transform is None:
            self._length = usable_length(model)
            self._try_shortcuts()

    def _try_shortcuts(self) -> None:
        """Each is taken only if it leaves every text the answer that it gets alone. FNet, for one, mixes padding in.

        The library branches on a plain mask's values, which keeps DP-SGD from taking records side by side.
        """
        config = self.model.config
        even = 5 + torch.arange(3 * _TRIED_TOKENS, device=self.model.device).reshape(3, -1) % 7
        if getattr(config, "is_encoder_decoder", False):  # its classifier reads the state at this token
            even[:, -1] = config.eos_token_id
        uneven = torch.stack([functional.pad(even[at, 4 * at :], (0, 4 * at), value=PADDING) for at in range(3)])

        def agrees(tokens: torch.Tensor, spread: bool = False) -> bool:
            self._spreads_mask = False
            with torch.no_grad(), suppress(Exception):
                alone = self._in_turn(tokens)
                self._spreads_mask = spread
                return bool((self._together(tokens) - alone).norm() <= _ROUNDING * alone.norm())
            return False

        self.ignores_padding = agrees(uneven)
        self._shares_batches = self.ignores_padding or agrees(even)
        self._spreads_mask = self.ignores_padding and agrees(uneven, spread=True)

    def keywords(self, records: torch.Tensor) -> dict[str, torch.Tensor]:
        if self.transform:
            return {"pixel_values": self.transform(records)}
        records = records[:, : self._length]
        is_token = records != PADDING
        pad = getattr(self.model.config, "pad_token_id", None) or 0
        mask = is_token.long()
        if self._spreads_mask:
            mask = torch.where(is_token, 0, _IGNORED)[:, None, None].expand(-1, 1, records.shape[1], -1)
        return {"input_ids": records.where(is_token, pad), "attention_mask": mask}

    def forward(self, records: torch.Tensor) -> torch.Tensor:
        if self.ignores_padding or (self._shares_batches and PADDING not in records):
            return self._together(records)
        return self._in_turn(records)

    def _in_turn(self, records: torch.Tensor) -> torch.Tensor:
        return torch.cat([self._together(text[text != PADDING][None]) for text in records])

    def _together(self, records: torch.Tensor) -> torch.Tensor:
        output = self.model(**self.keywords(records))
        if "logits" in output:
            return output.logits
        if self.transform:
            return output.pooler_output.flatten(1) if "pooler_output" in output else output.last_hidden_state[:, 0]
        mask = records[:, : output.last_hidden_state.shape[1], None] != PADDING
        return (output.last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)


@contextmanager
def quiet_library(name: str) -> Iterator[ModuleType]:
    """transformers, without its bars and its reports on unused weights."""
    transformers = require("transformers", name)
    logging = transformers.utils.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with blame(f"Cannot load {name}"):
            yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def read_config(checkpoint: Checkpoint) -> Any:
    with quiet_library(checkpoint.name) as transformers:
        stored = json.loads((checkpoint.folder / CONFIG).read_bytes())
        if any(name.startswith("AutoModel") for name in stored.get("auto_map", ())):
            raise InputError(
                f"{checkpoint.name} needs code from its own repository, and privguard runs none. Choose another "
                "model or, if you trust this one, load it in a factory of your own: --model file.py:factory."
            )
        if "pretrained_cfg" in stored:
            raise InputError(f"{checkpoint.name} is one of timm's models. Name it with timm: in place of hf:.")
        return transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)


def reads_images(config: Any) -> bool:
    return not hasattr(config, "vocab_size")


def read_weights(checkpoint: Checkpoint, kind: str, **options: Any) -> tuple[Any, set[str]]:
    """The model as the Auto class `kind` builds it, and the names of its weights that the files do not give."""
    with quiet_library(checkpoint.name) as transformers:
        model, loading = getattr(transformers, kind).from_pretrained(
            checkpoint.source,
            **checkpoint.pinned,
            trust_remote_code=False,
            use_kernels=False,  # on a GPU, the library would fetch code for its layers from the hub
            dtype=torch.float32,
            attn_implementation="eager",  # the fused kinds cannot take DP-SGD's records side by side
            output_loading_info=True,
            **options,
        )
    return model.eval(), {*loading["missing_keys"], *(entry[0] for entry in loading["mismatched_keys"])}


def _stated_length(config: Any) -> int | None:
    """XLNet states -1, since it has no limit."""
    stated = getattr(config, "max_position_embeddings", None) or 0
    return stated if stated > 0 else None


def usable_length(model: Any) -> int | None:
    """The most tokens that it takes. RoBERTa and its kin count their positions from after the padding's number."""
    tables = (layer for name, layer in model.named_modules() if name.endswith(".position_embeddings"))
    offsets = [table.padding_idx + 1 for table in tables if getattr(table, "padding_idx", None) is not None]
    stated = _stated_length(model.config)
    return stated and stated - max(offsets, default=0)


def read_tokenizer(checkpoint: Checkpoint) -> Any:
    with quiet_library(checkpoint.name) as transformers:
        own = transformers.AutoTokenizer.from_pretrained(
            checkpoint.source, **checkpoint.pinned, trust_remote_code=False
        )
    if len(own) <= len(own.all_special_ids):  # with no files it makes an empty one, to which all texts are alike
        raise InputError(f"{checkpoint.name} has no tokenizer. Save it there: tokenizer.save_pretrained(FOLDER).")
    return own


def fitted_tokenizer(own: Any, model: Any, max_tokens: int | None) -> Tokenizer:
    stated = min(own.model_max_length, _stated_length(model.config) or max(max_tokens or 0, _USUAL_TOKENS))
    limit = min(stated, usable_length(model) or stated)
    if max_tokens and max_tokens > stated:
        raise InputError(f"--max-tokens is {max_tokens:,}, and the pretrained model reads at most {limit:,}.")
    return Tokenizer(own, min(max_tokens or limit, limit))


def read_transform(checkpoint: Checkpoint) -> ImageTransform:
    with quiet_library(checkpoint.name) as transformers:
        own = transformers.AutoImageProcessor.from_pretrained(
            checkpoint.source, **checkpoint.pinned, trust_remote_code=False
        )
        shortest = own.size.get("shortest_edge")
        resized = side = shortest or own.size.get("height")
        if getattr(own, "do_center_crop", False):
            side = own.crop_size.get("height")
        elif getattr(own, "crop_pct", None):
            resized = int(side / own.crop_pct)
        mean, std = (own.image_mean, own.image_std) if own.do_normalize else ([0] * 3, [1] * 3)
        mode = "bicubic" if own.resample == _BICUBIC else "bilinear"
        transform = ImageTransform(Framing(resized, keeps_shape=bool(shortest)), side, mode, mean, std)
        transform.check_against(lambda picture: own(picture, return_tensors="pt")["pixel_values"][0], checkpoint.name)
    return transform


def load(source: str, revision: str | None, max_tokens: int | None) -> Backbone:
    require("transformers", f"hf:{source}")
    checkpoint = Checkpoint.find("hf", source, revision)
    config = read_config(checkpoint)
    model, missing = read_weights(checkpoint, "AutoModel")
    if getattr(config, "is_encoder_decoder", False):
        model = model.get_encoder()
    pooler = getattr(model, "pooler", None)
    if pooler is not None and list(pooler.parameters()):  # it belongs to another task, and many files lack it
        model.pooler = None
    if lacking := sorted(missing & dict(model.named_parameters()).keys()):
        raise InputError(f"The files of {checkpoint.name} lack some of its weights: {listed(lacking, 3)}.")
    if reads_images(config):
        transform = read_transform(checkpoint)
        return Backbone(checkpoint, Transformer(model, transform), framing=transform.framing)
    tokenizer = fitted_tokenizer(read_tokenizer(checkpoint), model, max_tokens)
    return Backbone(checkpoint, Transformer(model, None), tokenizer)
