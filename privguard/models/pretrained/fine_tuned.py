"""A classifier that the user fine-tuned: a folder from `save_pretrained`, or a PEFT adapter."""

import json
import math
import re
from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from privguard.data.dataset import CLASSIFICATION, MULTILABEL
from privguard.data.names import listed
from privguard.errors import InputError, blame
from privguard.extras import require
from privguard.models.pretrained.backbone import Backbone
from privguard.models.pretrained.heads import check_head
from privguard.models.pretrained.hub import CONFIG, Checkpoint
from privguard.models.pretrained.huggingface import (
    Transformer,
    fitted_tokenizer,
    read_config,
    read_tokenizer,
    read_transform,
    read_weights,
    reads_images,
)
from privguard.report.schema import Check, Origin
from privguard.settings.run import Tune
from privguard.training.modules import seeded

ADAPTER = "adapter_config.json"
MOST_DRIFT = 0.5  # of the public weights' norm. Fine-tuning moves them by hundredths, and another start by over 1.


def config_file(folder: Path) -> Path:
    return folder / (ADAPTER if (folder / ADAPTER).is_file() else CONFIG)


def is_fine_tuned(path: Path) -> bool:
    return (path / CONFIG).is_file() or (path / ADAPTER).is_file()


@dataclass(frozen=True, eq=False)
class FineTuned:
    """The weights of `backbone.network` that require a gradient are those that were trained."""

    backbone: Backbone  # the whole classifier, with the checkpoint that it started from
    start: "Start"
    tune: Tune
    fault: str | None  # why it is not what tuning the public model makes
    holds_statistics: bool = True
    folder: Path = Path()

    @property
    def origin(self) -> Origin:
        return self.backbone.origin(self.tune)

    @property
    def labels(self) -> list[Any]:
        """Of its outputs, or their numbers where it has no names for them."""
        names = [name for _, name in sorted(self.start.public.config.id2label.items())]
        return list(range(len(names))) if names == [f"LABEL_{at}" for at in range(len(names))] else names

    @property
    def task(self) -> str | None:
        """One output may be for a number, or for the second of two classes."""
        if self.start.public.config.problem_type == "multi_label_classification" and len(self.labels) > 1:
            return MULTILABEL
        return CLASSIFICATION if len(self.labels) > 1 else None

    def check(self) -> Check:
        return start_check(self.origin.name, self.fault)


def start_check(name: str, fault: str | None) -> Check:
    usual = f"It starts from {name}, and the references train the same weights of that as it did."
    return Check(name="public weights", passed=not fault, detail=fault or usual)


@dataclass(frozen=True, eq=False)
class Start:
    """The classifier before it met any private record. It is made from the public files alone."""

    public: Any
    drawn: Collection[str]  # the weights that those files lack
    trained: Collection[str] = ()
    adapter: Any = None  # PEFT's configuration
    unfrozen: Collection[str] = ()  # the public weights that were trained beside it

    def model(self) -> Any:
        model = deepcopy(self.public)
        for name, weight in model.named_parameters():
            weight.requires_grad_(name in self.trained)
            if name in self.drawn and weight.ndim > 1:
                nn.init.normal_(weight, std=getattr(model.config, "initializer_range", 0.02))
        if not self.adapter:
            return model
        return unfreeze(require("peft", "An adapter").get_peft_model(model, deepcopy(self.adapter)), self.unfrozen)

    def describe(self) -> str:
        """All that the folder decides of it."""
        adapter = self.adapter.to_dict() if self.adapter else {}
        return json.dumps(
            [self.public.config.to_dict(), adapter, sorted(self.unfrozen)], sort_keys=True, default=in_order
        )


def in_order(value: Any) -> Any:
    return sorted(value) if isinstance(value, set) else str(value)


def open_fine_tuned(folder: Path, model: Any, tune: Tune | None, max_tokens: int | None) -> FineTuned:
    """`model` is the user's `hf:NAME` for the public model. An adapter names one itself."""
    require("transformers", "A fine-tuned folder")
    check_head(config_file(folder))
    adapter = adapter_config(folder) if (folder / ADAPTER).is_file() else None
    model = adapted_model(folder) if model is None else model
    if not (isinstance(model, str) and model.lower().startswith("hf:")):
        raise InputError("The references must start from the public model that this one did. Name it: --model hf:NAME.")
    base = Checkpoint.find("hf", model[len("hf:") :], adapter.revision if adapter else None)
    own = replace(base, source=str(folder), folder=folder, is_local=True)
    config = read_config(base if adapter else own)
    own_tokenizer = transform = None
    if reads_images(config):
        transform = read_transform(own if (folder / "preprocessor_config.json").is_file() else base)
    else:
        own_tokenizer = read_tokenizer(own if (folder / "tokenizer_config.json").is_file() else base)
        if getattr(config, "pad_token_id", None) is None:  # a decoder finds the end of a text by it
            pad = own_tokenizer.pad_token_id
            config.pad_token_id = own_tokenizer.eos_token_id if pad is None else pad
    backbone = Backbone(base, nn.Identity(), framing=transform.framing if transform else None)
    if adapter:
        trained, start = _open_adapter(folder, base, config, adapter)
        found = FineTuned(backbone, start, "lora", other_base(adapter, base))
    else:
        trained, found = _open_whole(own, backbone, config, tune, own_tokenizer)
    tokenizer = None if own_tokenizer is None else fitted_tokenizer(own_tokenizer, trained, max_tokens)
    backbone = replace(backbone, network=Transformer(trained.eval(), transform), tokenizer=tokenizer)
    return replace(found, folder=folder, backbone=backbone)


def adapted_model(folder: Path) -> str | None:
    """The `hf:NAME` that an adapter names."""
    name = adapter_config(folder).base_model_name_or_path if (folder / ADAPTER).is_file() else None
    return f"hf:{name}" if name else None


def _kind(config: Any) -> str:
    return "AutoModelForImageClassification" if reads_images(config) else "AutoModelForSequenceClassification"


def _start(base: Checkpoint, config: Any) -> Start:
    if read_config(base).model_type != config.model_type:
        raise InputError(
            f"The model is a {config.model_type}, and {base.name} is not. Name the one that it started from."
        )
    before = deepcopy(config)
    if not reads_images(config):  # tokens may have been added, and most often one for padding
        before.vocab_size = read_config(base).vocab_size
        before.pad_token_id = config.pad_token_id if (config.pad_token_id or 0) < before.vocab_size else None
    public, drawn = read_weights(base, _kind(config), config=before, ignore_mismatched_sizes=True)
    if not reads_images(config):
        resize(public, config.vocab_size)
        public.config.pad_token_id = config.pad_token_id
    if lacking := [name for name in sorted(drawn) if _in_backbone(public, name)]:
        raise InputError(
            f"{base.name} has no weights that fit {listed(lacking, 3)}. Name the model that this one started from."
        )
    return Start(public, drawn)


def resize(model: Any, words: int) -> None:
    if words != model.config.vocab_size:
        with seeded(0, torch.device("cpu")):
            model.resize_token_embeddings(words, mean_resizing=False)


def _blank_unread_rows(models: list[Any], tokenizer: Any, public_words: int) -> None:
    """Added embeddings that no text reads were drawn at random, and must not pass for a trained backbone."""
    for model in models:
        table = model.get_input_embeddings().weight.data
        added = range(public_words, len(table))
        table[[row for row in added if row == tokenizer.pad_token_id or row >= len(tokenizer)]] = 0


def _in_backbone(model: Any, name: str) -> bool:
    return name.startswith(f"{model.base_model_prefix}.") and ".pooler." not in name


def _open_whole(
    own: Checkpoint, backbone: Backbone, config: Any, tune: Tune | None, own_tokenizer: Any
) -> tuple[Any, FineTuned]:
    trained, lacking = read_weights(own, _kind(config), config=deepcopy(config))
    if lacking:
        raise InputError(
            f"{own.source} has no weights for {listed(sorted(lacking), 3)}, so it is not a whole classifier. Save a "
            "model for sequence or image classification, or give its outputs as --predictions."
        )
    start = _start(backbone.checkpoint, config)
    if own_tokenizer is not None:
        _blank_unread_rows([trained, start.public], own_tokenizer, read_config(backbone.checkpoint).vocab_size)
    ours, public = trained.state_dict(), start.public.state_dict()
    changed = [name for name in ours if name in start.drawn or not is_same(ours[name], public[name])]
    weights = dict(trained.named_parameters())
    if all(_in_backbone(trained, name) for name in changed):
        raise InputError(
            f"{backbone.checkpoint.name} has the target's own trained weights, so every reference would already know "
            "the members. Name the public model that it started from."
        )
    for name, weight in weights.items():
        weight.requires_grad_(name in changed)
    moved = [name for name in changed if name in weights and _in_backbone(trained, name)]
    drift = drift_of([(ours[name], public[name]) for name in weights if _in_backbone(trained, name)])
    fault = None
    if moved and tune in ("head", "lora"):
        fault = (
            f"--tune {tune} keeps the backbone frozen, and {len(moved):,} of its weights differ from the public ones, "
            f"such as {moved[0]}. Leave --tune out, name the right --model, or audit the adapter before it is merged."
        )
    if drift > MOST_DRIFT:
        fault = f"Its weights are far from those of {backbone.checkpoint.name}. Name the model that it started from."
    start = replace(start, trained=frozenset(changed))
    holds_statistics = all(name in weights for name in changed)
    return trained, FineTuned(backbone, start, "all" if moved else "head", fault, holds_statistics)


def is_same(stored: torch.Tensor, public: torch.Tensor) -> bool:
    """A model may have been saved in half precision."""
    return any(torch.equal(stored, public.to(kind).to(stored)) for kind in (stored.dtype, torch.half, torch.bfloat16))


def drift_of(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> float:
    """The median over the matrices, of how far each moved for its size."""
    moves = [(ours - public).norm() / public.norm() for ours, public in pairs if ours.ndim > 1 and public.any()]
    return float(torch.stack(moves).median()) if moves else math.inf


def adapter_config(folder: Path) -> Any:
    with blame(f"Cannot read {folder / ADAPTER}"):
        stored = json.loads((folder / ADAPTER).read_bytes())
        if stored.get("peft_type") != "LORA" or stored.get("megatron_config"):  # the latter imports a module by name
            raise InputError(f"{folder} is not a plain LoRA adapter. Merge it, and audit the whole model.")
        config = require("peft", "An adapter").LoraConfig.from_pretrained(str(folder))
    config.inference_mode = False
    return config


def _open_adapter(folder: Path, base: Checkpoint, config: Any, adapter: Any) -> tuple[Any, Start]:
    peft = require("peft", "An adapter")
    with blame(f"Cannot open the adapter in {folder}"):
        stored = peft.load_peft_weights(str(folder), device="cpu")
        heads = [weight for name, weight in stored.items() if ".lora_" not in name and weight.ndim == 2]
        config.num_labels = min(map(len, heads), default=config.num_labels)
        start = replace(_start(base, config), adapter=adapter)
        if lacking := [name for name in sorted(start.drawn) if not any(key.endswith(f".{name}") for key in stored)]:
            raise InputError(
                f"Neither the adapter nor {base.name} has weights for {listed(lacking, 3)}, so the model that was "
                "trained cannot be put together. Train it with task_type='SEQ_CLS', or list those in modules_to_save."
            )
        words = getattr(config, "vocab_size", None)
        if not reads_images(config):
            resize(start.public, stored_words(start.public, stored))
        trained = start.model()
        if unused := peft.set_peft_model_state_dict(trained, stored).unexpected_keys:
            raise InputError(f"{base.name} has no place for the adapter's {listed(unused, 3)}. Name the right --model.")
    unfrozen = trained_beside(trained, start.public, stored, words)
    return unfreeze(trained, unfrozen), replace(start, unfrozen=unfrozen)


def public_name(name: str) -> str:
    """A weight's, without what PEFT adds to it."""
    return re.sub(r"^base_model\.model\.|\.base_layer|\.token_adapter|\.modules_to_save\.default", "", name)


def trained_beside(adapted: Any, public: Any, stored: Collection[str], words: int | None) -> frozenset[str]:
    """The weights that PEFT takes for frozen, though the adapter's file changes them. Added `words` do not count."""
    before, names = dict(public.named_parameters(remove_duplicate=False)), set(map(public_name, stored))
    changed = set()
    for name, weight in adapted.named_parameters():
        if not weight.requires_grad and public_name(name) in names:
            rows = words if len(weight) == getattr(public.config, "vocab_size", None) else None
            start = before.get(public_name(name))
            if start is None or not is_same(weight.data[:rows], start.data[:rows]):
                changed.add(name)
    return frozenset(changed)


def unfreeze(model: Any, names: Collection[str]) -> Any:
    for name in names:
        weight = model.get_parameter(name).requires_grad_(True)
        weight.data = weight.data.clone()  # it may have shared the public model's memory
    return model


def stored_words(public: Any, stored: dict[str, torch.Tensor]) -> int:
    """An adapter holds the embeddings too if tokens were added."""
    table = next(name for name, layer in public.named_modules() if layer is public.get_input_embeddings())
    sizes = [len(stored[key]) for key in stored if f".{public_name(key)}".endswith(f".{table}.weight")]
    return max(sizes, default=public.config.vocab_size)


def other_base(adapter: Any, base: Checkpoint) -> str | None:
    """A name on the hub may have gained its owner since, and a folder may have moved."""
    named = Path(adapter.base_model_name_or_path or base.source).name
    if base.is_local or named in (Path(base.source).name, base.revision):
        return None
    return f"The adapter was trained on {named}, and --model is {base.name}. Name the model that it was trained on."
