"""The options of `updates`."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt

from privguard.settings.about import AboutSettings
from privguard.settings.flag import Flag, Panel
from privguard.settings.options import as_list
from privguard.settings.run import Attacks, CachedSettings, Data, Defenses, Records, Source

PAPER: dict[str, Any] = {"model": "lenet-dropout", "optimizer": "sgd", "lr": 0.001, "epochs": 25, "batch_size": 64}
PAPER |= {"base_records": 10_000, "shadows": "independent", "shadow_models": 2, "shadow_updates": 10_000}
PAPER |= {"update_size": [1, 10, 100], "update_lr": 0.001, "update_momentum": 0.9, "defense": ["none"]}
PAPER_BM_GAN = "bm-gan:steps=1500:hidden=256:layers=3:samples=400:one_to_one=false"
UPDATE_RECIPE = ("update_optimizer", "update_lr", "update_momentum", "update_epochs", "update_batch_size")


def _sizes(given: int | str | Sequence[int | str]) -> Any:
    items = as_list(given)
    if not isinstance(items, list | tuple):
        return given
    return [size for item in items for size in (item.split(",") if isinstance(item, str) else [item])]


class UpdatesSettings(AboutSettings, CachedSettings):
    default_out = "privguard-updates"
    reworded = {"label": "The label's column, by name or by number from 1.", "task": None, "text": None}

    task: Literal["classification"] = "classification"
    data: Data = "digits"
    records: Records = None
    model: Annotated[
        Source,
        Flag(
            Panel.MODEL,
            "NAME",
            "logistic, mlp (the default), cnn, resnet, module:factory or file.py:factory.",
            first=True,
        ),
    ] = None
    base: Annotated[
        Source,
        Flag(
            Panel.MODEL, "FILE:NAME", "A function that returns your trained model, which has not seen DATA.", first=True
        ),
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
    optimizer: Annotated[
        Literal["adam", "sgd"] | None,
        Flag(Panel.MODEL, "NAME", "Of base models: adam (the default), or sgd with momentum."),
    ] = None
    update_size: Annotated[
        list[PositiveInt],
        BeforeValidator(_sizes),
        Field(min_length=1),
        Flag(Panel.UPDATE, "N,N", "Records in an update; 1,10 by default.", repeatable=True),
    ] = [1, 10]
    update_optimizer: Annotated[
        Literal["sgd", "adam"],
        Flag(Panel.UPDATE, "NAME", "The update's optimizer: sgd (the default) or adam."),
    ] = "sgd"
    update_lr: Annotated[
        float | None,
        Field(gt=0),
        Flag(Panel.UPDATE, "RATE", "Its learning rate; 0.01 for sgd and 0.001 for adam by default."),
    ] = None
    update_momentum: Annotated[
        float, Field(ge=0, lt=1), Flag(Panel.UPDATE, "RATE", "Of sgd, within one update; {default:g} by default.")
    ] = 0.0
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
        Literal["auto", "random", "boundary"],
        Flag(Panel.ATTACKS, "NAME", "How the queries are chosen: random, boundary, or auto (the default)."),
    ] = "auto"
    input: Annotated[
        Literal["auto", "raw", "scaled", "log", "residual", "whitened", "factored"],
        Flag(
            Panel.ATTACKS,
            "NAME",
            "The form in which attacks read the change in answers: raw (the paper's), scaled, log, residual, "
            "whitened, factored, or auto (the default).",
        ),
    ] = "auto"
    shadows: Annotated[
        Literal["copies", "independent"],
        Flag(
            Panel.ATTACKS, "NAME", "copies (the default) are fitted to the target's answers; independent ones are not."
        ),
    ] = "copies"
    shadow_models: Annotated[
        int,
        Field(ge=2, le=256),
        Flag(Panel.ATTACKS, "K", "Shadow models, of which one is held out; {default} by default."),
    ] = 8
    shadow_updates: Annotated[
        int, Field(ge=100), Flag(Panel.ATTACKS, "N", "Updates to learn from; {default:,} by default.")
    ] = 6000
    target_updates: Annotated[
        int, Field(ge=50), Flag(Panel.ATTACKS, "N", "Updates to attack; {default:,} by default.")
    ] = 1000
    weight_updates: Annotated[
        int, Field(ge=24), Flag(Panel.ATTACKS, "N", "Those of them whose weights are attacked; {default} by default.")
    ] = 400
    shuffle_deltas: Annotated[bool, Flag(Panel.ATTACKS, None, "A control: give each update another's delta.")] = False
    preset: Annotated[
        Literal["paper"] | None, Flag(Panel.ATTACKS, "NAME", "paper: the set-up of Salem et al., for 28 x 28 images.")
    ] = None

    @property
    def sizes(self) -> list[int]:
        return sorted(set(self.update_size))

    def with_preset(self) -> Self:
        """The preset fills in what was not given."""
        preset = PAPER if self.preset else {}
        return self.model_copy(update={key: preset[key] for key in preset.keys() - self.model_fields_set})
