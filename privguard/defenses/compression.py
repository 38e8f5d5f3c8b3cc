"""What federated and on-device systems do to an update. They change the weights, and so the answers too."""

from typing import Any

from pydantic import Field

from privguard.defenses.base import UPDATES, Defense
from privguard.training.compression import Compression
from privguard.training.recipe import NetworkRecipe


def _with(recipe: NetworkRecipe, **changes: Any) -> NetworkRecipe:
    return recipe.but(compression=(recipe.compression or Compression()).model_copy(update=changes))


class UpdateNoise(Defense):
    name = "update-noise"
    summary = "For updates: clips the whole change of the weights, and adds Gaussian noise. It claims no epsilon."
    suits = UPDATES

    clip: float = Field(0.01, gt=0, description="bound on the change's norm")
    scale: float = Field(0.01, ge=0, description="the noise's deviation for each weight, in clips")

    def change_recipe(self, recipe: NetworkRecipe) -> NetworkRecipe:
        return _with(recipe, clip=self.clip, noise=self.scale)


class Quantize(Defense):
    name = "quantize"
    summary = "For updates: rounds each tensor's change to a few levels."
    suits = UPDATES

    bits: int = Field(4, ge=1, le=16, description="for each weight; 1 leaves the sign")

    def change_recipe(self, recipe: NetworkRecipe) -> NetworkRecipe:
        return _with(recipe, bits=self.bits)


class Sparsify(Defense):
    name = "sparsify"
    summary = "For updates: keeps only the largest changes of each tensor."
    suits = UPDATES

    keep: float = Field(0.1, gt=0, lt=1, description="the share of the weights that change")

    def change_recipe(self, recipe: NetworkRecipe) -> NetworkRecipe:
        return _with(recipe, keep=self.keep)
