"""The defense against attacks on a tree model's split points."""

from privguard.defenses.base import Defense
from privguard.training.recipe import Recipe


class Coarsen(Defense):
    name = "coarsen"
    summary = "Trees split only on a grid that singles no one out. The model still takes the raw values."
    suits = "estimators"

    def change_recipe(self, recipe: Recipe) -> Recipe:
        return recipe.but(coarsen=True)
