"""The defense against attacks on a tree model's file."""

from pydantic import Field

from privguard.defenses.base import Defense
from privguard.models import Learner
from privguard.models.trees.strip import MOST_FACTOR, can_strip
from privguard.training.recipe import EstimatorRecipe


class Strip(Defense):
    name = "strip"
    summary = "Noises a tree model's counts, drops its other statistics, and rounds its leaves. Answers hardly change."
    suits = "estimators"

    factor: float = Field(1, ge=1, le=MOST_FACTOR, description="rounds the leaves so many times as coarsely")

    @classmethod
    def sweep(cls, learner: Learner) -> list[str]:
        return [cls.name] if can_strip(learner.sample) else []

    def change_recipe(self, recipe: EstimatorRecipe) -> EstimatorRecipe:
        return recipe.but(strip=True, strip_factor=self.factor)
