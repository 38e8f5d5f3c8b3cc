"""A folder that transformers loads: the backbone with any adapter merged, the head, and the tokenizer or processor.

The library's own classifiers read one token and do not normalise it, so the folder brings a small class of its own.
"""

from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch

from privguard.bundle.bundle import Bundle
from privguard.data import Dataset
from privguard.data.dataset import CLASSIFICATION, MULTILABEL, REGRESSION
from privguard.data.encoding.encoder import VECTOR_LENGTH
from privguard.data.texts import as_texts
from privguard.defenses import Stack
from privguard.files import scratch_folder
from privguard.models.pretrained.backbone import Backbone
from privguard.models.pretrained.huggingface import quiet_library, read_config
from privguard.releasing.design import Design
from privguard.releasing.export.base import Exporter, as_answers, output_names
from privguard.tasks import Differentiable

_CODE = Path(__file__).with_name("modeling_pooled.py")
_PROBLEMS = {
    CLASSIFICATION: "single_label_classification",
    MULTILABEL: "multi_label_classification",
    REGRESSION: "regression",
}
_BATCH = 32
_OF_IMAGES = 0.02  # an image processor rounds the pixels that it resizes to 8 bits, and the bundle does not


class HuggingFaceExporter(Exporter):
    name = "huggingface"
    file = "model"

    def check(self, design: Design, stack: Stack) -> None:
        self.check_no_output_defense(stack)
        origin = design.learner.origin
        if origin is None or not origin.name.startswith("hf:"):
            raise self.refusal(f"{design.learner.name} is not a model of transformers. Give --model hf:NAME")

    def tolerance(self, bundle: Bundle) -> float:
        return super().tolerance(bundle) if _backbone(bundle).tokenizer else _OF_IMAGES

    def write(self, bundle: Bundle) -> dict[str, bytes]:
        backbone = _backbone(bundle)
        with scratch_folder() as folder, quiet_library(backbone.checkpoint.name) as transformers:
            _classifier(bundle).save_pretrained(folder)
            _preparer(backbone, transformers).save_pretrained(folder)
            files = [*sorted(folder.iterdir()), _CODE]
            return {f"{self.file}/{file.name}": file.read_bytes() for file in files if file.is_file()}

    def answers(self, path: Path, bundle: Bundle, records: Dataset) -> np.ndarray:
        from privguard.releasing.export.modeling_pooled import PooledClassifier, PooledConfig  # they take transformers

        backbone = _backbone(bundle)
        batches = [slice(start, start + _BATCH) for start in range(0, len(records), _BATCH)]
        with quiet_library("the exported folder") as transformers, torch.no_grad():
            config = PooledConfig.from_pretrained(path)
            if backbone.tokenizer:
                tokenizer = transformers.AutoTokenizer.from_pretrained(path, config=config)
                texts = list(as_texts(records.features[bundle.manifest.text]))
                inputs = (tokenizer(texts[at], padding=True, truncation=True, return_tensors="pt") for at in batches)
            else:
                processor = transformers.AutoImageProcessor.from_pretrained(path, config=config)
                images = torch.tensor(backbone.prepare(records.features)).expand(-1, 3, -1, -1)
                form = {"input_data_format": "channels_first", "return_tensors": "pt"}
                inputs = (processor(list(images[at]), **form) for at in batches)
            model = PooledClassifier.from_pretrained(path, config=config, use_kernels=False)
            return as_answers(torch.cat([model(**batch).logits for batch in inputs]).numpy(), "logits", bundle)


def _backbone(bundle: Bundle) -> Backbone:
    assert bundle.tuning
    return bundle.tuning.backbone


def _classifier(bundle: Bundle) -> Any:
    from privguard.releasing.export.modeling_pooled import PooledClassifier, PooledConfig  # they take transformers

    backbone, encoder = _backbone(bundle), bundle.manifest.encoder
    network, head = (backbone.network, bundle.model[-1]) if encoder else (bundle.model.backbone, bundle.model.head)
    public = read_config(backbone.checkpoint).to_dict()
    kind = "AutoModelForSequenceClassification" if backbone.tokenizer else "AutoModelForImageClassification"
    config = PooledConfig(
        backbone={name: value for name, value in public.items() if name not in ("_name_or_path", "dtype")},
        features=head.in_features,
        centred=encoder is not None,
        ignores_padding=bool(network.ignores_padding),
        id2label=dict(enumerate(output_names(bundle) or [bundle.manifest.label or "prediction"])),
        problem_type=_PROBLEMS[bundle.manifest.task],
        auto_map={"AutoConfig": f"{_CODE.stem}.PooledConfig", kind: f"{_CODE.stem}.PooledClassifier"},
    )
    model = PooledClassifier(config)
    model.backbone.load_state_dict(_merged(network.model).state_dict())
    shift, one = bundle.predictor.task.require(Differentiable).from_network(np.array([0.0, 1.0])).tolist()
    model.head.weight.data = head.weight.data.cpu() * (one - shift) * (VECTOR_LENGTH if encoder else 1)
    model.head.bias.data = head.bias.data.cpu() * (one - shift) + shift
    if encoder:
        model.center.data = torch.tensor(encoder.center)
    return model


def _merged(model: Any) -> Any:
    """A copy in which each layer has taken in its adapter."""
    model = deepcopy(model)
    for name, layer in list(model.named_modules()):
        if hasattr(layer, "lora_A"):
            layer.merge()
            model.set_submodule(name, layer.get_base_layer())
    return model


def _preparer(backbone: Backbone, transformers: Any) -> Any:
    """The image processor, or a tokenizer that pads and cuts texts as the bundle does."""
    checkpoint = backbone.checkpoint
    if backbone.tokenizer is None:
        options = checkpoint.pinned | {"trust_remote_code": False}
        return transformers.AutoImageProcessor.from_pretrained(checkpoint.source, **options)
    tokenizer = deepcopy(backbone.tokenizer.own)
    tokenizer.model_max_length = backbone.tokenizer.limit
    tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = "right"
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer
