"""The options of `updates`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt

from privguard.settings.flag import Flag, Panel
from privguard.settings.options import as_list
from privguard.settings.run import Attacks, Data, Defenses, RecipeSettings, Records, Source

PAPER = {"base_records": 10_000, "shadow_updates": 10_000, "update_size": [1, 10, 100]}
PAPER_BM_GAN = "bm-gan:steps=20000:hidden=2048:layers=3:samples=20000:components=1000000:one_to_one=false"
UPDATE_RECIPE = ("update_optimizer", "update_lr", "update_epochs", "update_batch_size")


def _sizes(given: Any) -> Any:
    items = as_list(given)
    if not isinstance(items, list | tuple):
        return given
    return [size for item in items for size in (item.split(",") if isinstance(item, str) else [item])]


class UpdatesSettings(RecipeSettings):
    default_out = "privguard-updates"
    reworded = {"task": None, "text": None}

    task: Literal["classification"] = "classification"
    data: Data = "digits"
    records: Records = None
    model: Annotated[
        Source,
        Flag(
            Panel.MODEL,
            "NAME",
            "logistic, mlp (the default), cnn, resnet, module:factory or file.py:factory.",
            before="hidden",
        ),
    ] = None
    base: Annotated[
        Source, Flag(Panel.MODEL, "FILE:NAME", "A function that returns your trained model, which has not seen DATA.")
    ] = None
    base_records: Annotated[
        int | None,
        Field(gt=0),
        Flag(Panel.MODEL, "N", "Records that a base model trains on; a fifth of the data, up to 10,000."),
    ] = None
    train_fn: Annotated[
        Source,
        Flag(Panel.MODEL, "FILE:NAME", "Your own training, a function of (model, x, y)."),
    ] = None
    update_size: Annotated[
        list[PositiveInt],
        BeforeValidator(_sizes),
        Field(min_length=1),
        Flag(Panel.UPDATE, "N,N", "Records in an update; 1,10 by default.", repeatable=True),
    ] = [1, 10]
    update_optimizer: Annotated[
        Literal["sgd", "adam"],
        Flag(Panel.UPDATE, "NAME", "sgd (the default) or adam."),
    ] = "sgd"
    update_lr: Annotated[
        float | None, Field(gt=0), Flag(Panel.UPDATE, "RATE", "0.01 for sgd and 0.001 for adam by default.")
    ] = None
    update_epochs: Annotated[
        int, Field(gt=0), Flag(Panel.UPDATE, "N", "Passes over the update's records; {default} by default.")
    ] = 1
    update_batch_size: Annotated[
        int, Field(gt=0), Flag(Panel.UPDATE, "N", "Records per step; {default} by default.")
    ] = 64
    update_fn: Annotated[
        Source,
        Flag(Panel.UPDATE, "FILE:NAME", "Your own update, a function of (model, x, y)."),
    ] = None
    defense: Defenses = []
    attack: Attacks = []
    probes: Annotated[
        int, Field(gt=0), Flag(Panel.ATTACKS, "N", "Queries before and after an update; {default} by default.")
    ] = 100
    probe_choice: Annotated[
        Literal["auto", "random", "boundary"], Flag(Panel.ATTACKS, "NAME", "random, boundary, or auto (the default).")
    ] = "auto"
    input: Annotated[
        Literal["auto", "raw", "scaled", "log", "residual", "whitened"],
        Flag(Panel.ATTACKS, "NAME", "raw (the paper's), scaled, log, residual, whitened, or auto (the default)."),
    ] = "auto"
    shadow_models: Annotated[
        int, Field(ge=2, le=256), Flag(Panel.ATTACKS, "K", "One of them is held out; {default} by default.")
    ] = 8
    shadow_updates: Annotated[
        int, Field(ge=100), Flag(Panel.ATTACKS, "N", "Updates to learn from; {default:,} by default.")
    ] = 6000
    target_updates: Annotated[
        int, Field(ge=50), Flag(Panel.ATTACKS, "N", "Updates to attack; {default:,} by default.")
    ] = 1000
    shuffle_deltas: Annotated[bool, Flag(Panel.ATTACKS, None, "A control: give each update another's delta.")] = False
    preset: Annotated[
        Literal["paper"] | None, Flag(Panel.ATTACKS, "NAME", "paper: the sizes of Salem et al. Its bm-gan needs a GPU.")
    ] = None

    @property
    def sizes(self) -> list[int]:
        return sorted(set(self.update_size))

    def with_preset(self) -> Self:
        """The preset fills in what was not given."""
        preset = PAPER if self.preset else {}
        return self.model_copy(update={key: preset[key] for key in preset.keys() - self.model_fields_set})
