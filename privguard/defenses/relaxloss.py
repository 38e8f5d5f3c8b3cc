"""RelaxLoss (Chen, Yu and Fritz 2022)."""

from pydantic import Field

from privguard.defenses.base import Defense
from privguard.training.recipe import NetworkRecipe


class RelaxLoss(Defense):
    """Descends while the batch loss is above alpha. Below it, even epochs ascend and odd ones flatten."""

    name = "relaxloss"
    summary = "Holds the training loss near alpha, so that members' losses look like non-members'."
    task = "classification"

    alpha: float = Field(0.5, gt=0, description="the target loss")

    def change_recipe(self, recipe: NetworkRecipe) -> NetworkRecipe:
        return recipe.but(target_loss=self.alpha)
