"""What `--model hf:NAME` or `timm:NAME` makes: a backbone with a new head, of which `--tune` says what is trained."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from privguard.data import Dataset, Features
from privguard.data.columns import is_named_like_id
from privguard.data.encoding.preprocessor import Preprocessor
from privguard.data.texts import several_texts, with_text
from privguard.data.values import is_text
from privguard.errors import InputError, blame
from privguard.extras import require
from privguard.frameworks.contents import is_a
from privguard.models.base import Learner, Shape
from privguard.models.learners import architectures
from privguard.models.model_spec import ModelSpec
from privguard.models.pretrained import huggingface, timm
from privguard.models.pretrained.backbone import Backbone
from privguard.models.pretrained.features import Extraction
from privguard.models.pretrained.learners import TunedLearner
from privguard.report.schema import Origin
from privguard.settings.run import Tune
from privguard.tasks import Task
from privguard.training.modules import module_outputs, seeded

LIBRARIES = {"hf": huggingface.load, "timm": timm.load}
_RANK = 8
_CONV1D = "transformers.pytorch_utils.Conv1D"  # GPT-2's dense layer


class TunedNetwork(nn.Module):
    gives_logits = True

    def __init__(self, backbone: nn.Module, features: int, outputs: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.dropout = nn.Dropout(0)
        self.head = nn.Linear(features, outputs)

    def forward(self, records: torch.Tensor) -> torch.Tensor:
        features = self.backbone(records)
        return self.head(self.dropout(functional.layer_norm(features, features.shape[1:])))


@dataclass(frozen=True, eq=False)
class Tuning:
    backbone: Backbone
    tune: Tune
    extraction: Extraction = field(default_factory=Extraction)

    @classmethod
    def of(
        cls, spec: str, tune: Tune, max_tokens: int | None, extraction: Extraction, revision: str | None = None
    ) -> "Tuning":
        library, _, source = spec.partition(":")
        if tune == "lora":
            require("peft", "--tune lora")
        backbone = LIBRARIES[library.lower()](source, revision, max_tokens)
        if max_tokens and not backbone.tokenizer:
            raise InputError(f"{backbone.checkpoint.name} reads images, so --max-tokens does not apply.")
        return cls(backbone, tune, extraction)

    @property
    def origin(self) -> Origin:
        return self.backbone.origin(self.tune)

    def preprocessor(self, dataset: Dataset) -> Preprocessor:
        preprocessor = backbone_preprocessor(self.backbone, dataset)
        return replace(preprocessor, front=self.features, centred=True) if self.tune == "head" else preprocessor

    def features(self, records: Features) -> np.ndarray:
        backbone = self.backbone
        identity = f"{backbone.checkpoint.library} {backbone.checkpoint.revision}"
        return self.extraction.features(backbone.network, identity, backbone.prepare(records))

    def learner(self, shape: Shape, outputs: int) -> Learner:
        make = partial(_head, shape, outputs)
        if self.tune != "head":
            record = torch.ones(1, 8, dtype=torch.int64) if self.backbone.tokenizer else torch.ones(1, 3, 8, 8).byte()
            with blame(f"{self.origin.name} cannot be used as a backbone"):
                features = module_outputs(self.backbone.network, record).shape[1]
            make = partial(_network, self.backbone.network, self.tune, features, outputs)
        inherited = (self.origin.name,) if self.backbone.checkpoint.is_local else ()
        return TunedLearner(self.origin.name, make, make(), inherited=inherited, origin=self.origin)


@dataclass(frozen=True, eq=False, kw_only=True)
class PretrainedSpec(ModelSpec):
    is_pretrained = True

    tuning: Tuning

    @classmethod
    def of_tuning(cls, tuning: Tuning) -> "PretrainedSpec":
        def build(shape: Shape, outputs: int) -> nn.Module:
            return tuning.learner(shape, outputs).sample

        return cls(tuning.origin.name, build, framing=tuning.backbone.framing, tuning=tuning)

    def learner(self, shape: Shape, outputs: int) -> Learner:
        with seeded(0, torch.device("cpu")):
            return self.tuning.learner(tuple(shape), outputs)

    def preprocessor(self, dataset: Dataset, task: Task) -> Preprocessor:
        return self.tuning.preprocessor(dataset)


def _head(shape: Shape, outputs: int) -> nn.Module:
    head = architectures.logistic(shape, outputs, hidden=0)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    return head


def _network(public: nn.Module, tune: Tune, features: int, outputs: int) -> nn.Module:
    backbone = deepcopy(public).requires_grad_(tune == "all")
    if tune == "lora":
        peft = require("peft", "--tune lora")
        adapted = [name for name, layer in backbone.named_modules() if _can_adapt(layer)]
        is_transposed = any(is_a(layer, _CONV1D) for layer in backbone.modules())
        config = peft.LoraConfig(r=_RANK, lora_alpha=2 * _RANK, target_modules=adapted, fan_in_fan_out=is_transposed)
        peft.inject_adapter_in_model(config, backbone)
    return TunedNetwork(backbone, features, outputs)


def _can_adapt(layer: nn.Module) -> bool:
    return type(layer) is nn.Linear or (type(layer) is nn.Conv2d and layer.groups == 1) or is_a(layer, _CONV1D)


def backbone_preprocessor(backbone: Backbone, dataset: Dataset) -> Preprocessor:
    """It gives token ids, or 8-bit images."""
    name = backbone.checkpoint.name
    if not backbone.tokenizer:
        if not dataset.is_images or dataset.features.shape[1] not in (1, 3):
            raise InputError(
                f"{name} reads grey or colour images, and {dataset.name} holds none. Give a folder of them."
            )
        return Preprocessor(dataset, front=backbone.prepare)
    dataset = with_text(dataset, _text_column(dataset, name), alone=True)
    notes = [f"{name} reads the text in '{dataset.text}', and no other column."]
    if cut := backbone.tokenizer.count_cut(dataset.features[dataset.text].tolist()):
        notes.append(f"{cut:,} of {len(dataset):,} texts are cut at {backbone.tokenizer.limit:,} tokens.")
    return Preprocessor(replace(dataset, notes=(*dataset.notes, *notes)), text=dataset.text, front=backbone.prepare)


def _text_column(dataset: Dataset, model: str) -> str:
    if dataset.text:
        return dataset.text
    table = dataset.features.items() if dataset.is_table else ()
    worded = [name for name, cells in table if is_text(cells) and name != dataset.group and not is_named_like_id(name)]
    candidates = dataset.free_text or worded
    if len(candidates) > 1:
        raise several_texts(candidates)
    if not candidates:
        raise InputError(f"{model} reads text, and {dataset.name} has no column of it.")
    return candidates[0]
