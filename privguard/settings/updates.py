"""The options of `updates`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt

from privguard.settings.commands import RecipeSettings
from privguard.settings.options import Many, as_list

PAPER = {"base_records": 10_000, "shadow_updates": 10_000, "update_size": [1, 10, 100]}
PAPER_BM_GAN = "bm-gan:steps=20000:hidden=2048:layers=3:samples=20000:components=1000000:one_to_one=false"
UPDATE_RECIPE = ("update_optimizer", "update_lr", "update_epochs", "update_batch_size")


def _sizes(given: Any) -> Any:
    items = as_list(given)
    if not isinstance(items, list | tuple):
        return given
    return [size for item in items for size in (item.split(",") if isinstance(item, str) else [item])]


class UpdatesSettings(RecipeSettings):
    data: Any = "digits"
    records: int | None = Field(None, gt=0)
    model: Any = None
    base: Any = None
    base_records: int | None = Field(None, gt=0)
    train_fn: Any = None
    update_fn: Any = None
    update_size: Annotated[list[PositiveInt], BeforeValidator(_sizes), Field(min_length=1)] = [1, 10]
    update_optimizer: Literal["sgd", "adam"] = "sgd"
    update_lr: float | None = Field(None, gt=0)
    update_epochs: int = Field(1, gt=0)
    update_batch_size: int = Field(64, gt=0)
    defense: Annotated[list[str], Many] = []
    attack: Annotated[list[str], Many] = []
    probes: int = Field(100, gt=0)
    probe_choice: Literal["auto", "random", "boundary"] = "auto"
    input: Literal["auto", "raw", "scaled", "log", "residual", "whitened"] = "auto"
    shadow_models: int = Field(8, ge=2, le=256)
    shadow_updates: int = Field(6000, ge=100)
    target_updates: int = Field(1000, ge=50)
    shuffle_deltas: bool = False
    preset: Literal["paper"] | None = None

    @property
    def sizes(self) -> list[int]:
        return sorted(set(self.update_size))

    def with_preset(self) -> Self:
        """The preset fills in what was not given."""
        preset = PAPER if self.preset else {}
        return self.model_copy(update={key: preset[key] for key in preset.keys() - self.model_fields_set})
