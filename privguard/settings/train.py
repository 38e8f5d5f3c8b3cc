"""The options of `train`."""

from pathlib import Path
from typing import Annotated

from privguard.settings.flag import Flag, Panel
from privguard.settings.gated import GatheringSettings
from privguard.settings.rates import Rate
from privguard.settings.run import Data, Defenses, Model


class TrainSettings(GatheringSettings):
    default_out = "privguard-model"
    reworded = {
        "defense": "Such as dp-sgd:epsilon=8; + stacks defenses.",
        "models": "With limits, the audit's reference models; {default} by default.",
        "seed": "{default} by default. Under dp-sgd it is unused, and never stored.",
        "out": "Gets bundle/ and private/; {settings.default_out} by default.",
    }

    data: Data = "digits"
    model: Model = "mlp"
    defense: Defenses = []
    format: Annotated[
        str | None,
        Flag(
            Panel.MODEL,
            "NAME",
            "Also write export/ for production: lightgbm, xgboost, catboost, onnx, skops or huggingface. "
            "By default, that of a --model file.",
        ),
    ] = None
    refit: Annotated[bool, Flag(Panel.DATA, None, "Train on all the records, and audit the recipe.")] = False
    holdout: Annotated[
        Rate, Flag(Panel.DATA, "RATE", "The share kept back for the audit; {default:.0%} by default.")
    ] = 0.2
    one_row_per_person: Annotated[
        bool, Flag(Panel.DATA, None, "Keep each person's first row; without --group, drop copies of a row.")
    ] = False
    public_classes: Annotated[
        bool, Flag(Panel.DATA, None, "The class names are public, so a bundle may name even a rare one.")
    ] = False
    schema_file: Annotated[
        Path | None,
        Flag(Panel.DATA, "FILE", "With dp-sgd: TOML with the classes, ranges and categories that are public."),
    ] = None
