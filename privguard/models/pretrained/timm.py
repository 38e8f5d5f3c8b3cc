"""Image models of the timm library."""

import math
from contextlib import suppress
from pathlib import Path

from PIL import Image
from torch import nn

from privguard.data.readers.images import Framing
from privguard.errors import blame
from privguard.extras import require
from privguard.models.pretrained.backbone import Backbone, ImageTransform
from privguard.models.pretrained.hub import Checkpoint


def load(source: str, revision: str | None, max_tokens: int | None) -> Backbone:
    timm = require("timm", f"timm:{source}")
    checkpoint = Checkpoint.find("timm", _repository(source), revision)
    place = (
        f"local-dir:{checkpoint.source}" if checkpoint.is_local else f"hf-hub:{checkpoint.source}@{checkpoint.revision}"
    )
    with blame(f"Cannot load {checkpoint.name}"):
        model = timm.create_model(place, pretrained=True, num_classes=0).eval()
        config = timm.data.resolve_model_data_config(model)
        side = config["input_size"][1]
        framing = Framing(math.floor(side / config["crop_pct"]), keeps_shape=config["crop_mode"] != "squash")
        transform = ImageTransform(framing, side, config["interpolation"], config["mean"], config["std"])
        own = timm.data.create_transform(**config)
        transform.check_against(lambda picture: own(Image.fromarray(picture)), checkpoint.name)
    return Backbone(checkpoint, nn.Sequential(transform, model), framing=framing)


def _repository(source: str) -> str:
    """timm's own names, such as resnet18, stand for repositories of the hub."""
    import timm

    if "/" in source or Path(source).is_dir():
        return source
    name, at, revision = source.partition("@")
    repository = f"timm/{name}"
    with suppress(RuntimeError):  # an unknown tag, of which the hub will say more
        repository = getattr(timm.models.get_pretrained_cfg(name), "hf_hub_id", None) or repository
    return repository + at + revision
