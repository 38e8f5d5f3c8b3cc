"""The options of `audit`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from privguard.settings.flag import Flag, Panel
from privguard.settings.run import AttackSettings, Source

_AS_TRAINED = "As the target was trained."


def _class_names(given: Any) -> list[str]:
    names = given.split(",") if isinstance(given, str) else given
    return [str(name).strip() for name in names]


class AuditSettings(AttackSettings):
    default_out = "privguard-audit"
    panels = (Panel.DATA, Panel.RUN, Panel.REFERENCES, Panel.ATTACKS, Panel.LIMITS)
    reworded = {
        "data_dir": None,
        "hidden": Flag(Panel.REFERENCES, "N", "With a built-in --model, its hidden units."),
        "train_fn": Flag(Panel.REFERENCES, "FUNCTION", "file.py:train, called as train(model, X, y)."),
        "tune": Flag(Panel.REFERENCES, "PART", "head, lora or all. By default, whatever differs from --model."),
        "max_tokens": Flag(Panel.REFERENCES, "N", _AS_TRAINED),
        "epochs": Flag(Panel.REFERENCES, "N", _AS_TRAINED),
        "batch_size": Flag(Panel.REFERENCES, "N", _AS_TRAINED),
        "lr": Flag(Panel.REFERENCES, "RATE", _AS_TRAINED),
        "augment": Flag(Panel.REFERENCES, None, "The target trained on flips and shifts."),
        "models": Flag(Panel.ATTACKS, "K", "Reference models, in pairs; {default} by default."),
    }

    target: Annotated[
        Source,
        Flag(
            None,
            "[MODEL]",
            "A .skops, booster or ONNX file, torch weights, a fine-tuned folder, a bundle, or a pickle.",
        ),
    ] = None
    members: Annotated[
        Source,
        Flag(Panel.DATA, "FILE", "The records that the model trained on.", before="label"),
    ] = None
    non_members: Annotated[
        Source, Flag(Panel.DATA, "FILE", "Records that it did not. Without any, the recipe is audited.", before="label")
    ] = None
    predictions: Annotated[
        Path | None, Flag(Panel.DATA, "FILE", "Saved outputs from any framework, as .npz or CSV.", before="label")
    ] = None
    trust_pickle: Annotated[bool, Flag(Panel.RUN, None, "Load a file that can run code.", before="seed")] = False
    model: Annotated[
        Source,
        Flag(
            Panel.REFERENCES,
            "FACTORY",
            "file.py:factory, which builds the untrained model, or the public hf:NAME.",
            before="hidden",
        ),
    ] = None
    optimizer: Annotated[
        Literal["adam", "adamw", "sgd"] | None,
        Flag(Panel.REFERENCES, "NAME", "adam (the default), adamw, or sgd with momentum 0.9.", before="augment"),
    ] = None
    schedule: Annotated[
        Literal["constant", "linear"] | None,
        Flag(Panel.REFERENCES, "NAME", "constant, or linear (the default for a fine-tuned folder).", before="augment"),
    ] = None
    weight_decay: Annotated[
        float | None, Field(ge=0), Flag(Panel.REFERENCES, "STRENGTH", _AS_TRAINED, before="augment")
    ] = None
    classes: Annotated[
        list[str],
        BeforeValidator(_class_names),
        Flag(Panel.DATA, "A,B,...", "The label of each of the model's outputs, in order.", before="header"),
    ] = []
    later: Annotated[
        bool, Flag(Panel.DATA, None, "The non-members are from a later time, so audit the recipe.", before="label")
    ] = False
