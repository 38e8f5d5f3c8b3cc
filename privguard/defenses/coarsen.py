"""The defense against attacks on a tree model's split points."""

from privguard.defenses.base import Defense
from privguard.models import Learner
from privguard.models.trees.coarsen import can_coarsen
from privguard.training.recipe import EstimatorRecipe


class Coarsen(Defense):
    name = "coarsen"
    summary = "Trees split only on a grid that singles no one out. The model still takes the raw values."
    suits = "estimators"

    @classmethod
    def sweep(cls, learner: Learner) -> list[str]:
        return [cls.name] if can_coarsen(learner.sample) else []

    def change_recipe(self, recipe: EstimatorRecipe) -> EstimatorRecipe:
        return recipe.but(coarsen=True)
