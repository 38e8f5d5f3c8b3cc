"""The options of `audit`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from privguard.settings.flag import Flag, Panel
from privguard.settings.gated import GatheringSettings
from privguard.settings.run import Source

_AS_TRAINED = "As the target was trained."


def _class_names(given: str | Iterable[Any]) -> list[str]:
    names = given.split(",") if isinstance(given, str) else given
    return [str(name).strip() for name in names]


class AuditSettings(GatheringSettings):
    default_out = "privguard-audit"
    retitled = {Panel.MODEL: "References, where the file has no recipe"}
    reworded = {
        "data_dir": None,
        "hidden": "With a built-in --model, its hidden units.",
        "tune": "head, lora or all. By default, whatever differs from --model.",
        "max_tokens": _AS_TRAINED,
        "epochs": _AS_TRAINED,
        "batch_size": _AS_TRAINED,
        "lr": _AS_TRAINED,
        "augment": "The target trained on flips and shifts.",
        "models": "Reference models, an even number; {default} by default.",
    }

    target: Annotated[
        Source,
        Flag(
            None,
            "MODEL",
            "A .skops, booster or ONNX file, torch weights, a fine-tuned folder, a bundle, or a pickle.",
        ),
    ] = None
    members: Annotated[
        Source,
        Flag(Panel.DATA, "FILE", "The records that the model trained on.", first=True),
    ] = None
    non_members: Annotated[
        Source, Flag(Panel.DATA, "FILE", "Records that it did not. Without any, the recipe is audited.", first=True)
    ] = None
    predictions: Annotated[
        Path | None, Flag(Panel.DATA, "FILE", "Saved outputs from any framework, as .npz or CSV.", first=True)
    ] = None
    model: Annotated[
        Source,
        Flag(
            Panel.MODEL,
            "FACTORY",
            "file.py:factory, which builds the untrained model, or the public hf:NAME.",
            first=True,
        ),
    ] = None
    optimizer: Annotated[
        Literal["adam", "adamw", "sgd"] | None,
        Flag(Panel.MODEL, "NAME", "adam (the default), adamw, or sgd with momentum 0.9."),
    ] = None
    schedule: Annotated[
        Literal["constant", "linear"] | None,
        Flag(Panel.MODEL, "NAME", "constant, or linear (the default for a fine-tuned folder)."),
    ] = None
    weight_decay: Annotated[float | None, Field(ge=0), Flag(Panel.MODEL, "STRENGTH", _AS_TRAINED)] = None
    classes: Annotated[
        list[str],
        BeforeValidator(_class_names),
        Flag(Panel.DATA, "A,B,...", "The label of each of the model's outputs, in order."),
    ] = []
    later: Annotated[
        bool, Flag(Panel.DATA, None, "The non-members are from a later time, so audit the recipe.", first=True)
    ] = False
