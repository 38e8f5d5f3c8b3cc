"""The defense against attacks on a tree model's file."""

from privguard.defenses.base import Defense
from privguard.training.recipe import Recipe


class Strip(Defense):
    name = "strip"
    summary = "Noises a tree model's counts, drops its other statistics, and rounds its leaves. Answers hardly change."
    suits = "estimators"

    def change_recipe(self, recipe: Recipe) -> Recipe:
        return recipe.but(strip=True)
