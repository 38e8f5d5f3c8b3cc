"""Differentially private boosted trees."""

import math
from typing import Self

from pydantic import Field, model_validator

from privguard.defenses.private import PrivateTraining, checked_delta
from privguard.models import Learner
from privguard.models.learners.random_trees import NAME, TreesLearner
from privguard.stats.f_dp import gaussian_epsilon
from privguard.training.recipe import Ceiling, TreePlan, TreesRecipe

_BINS_SHARE = 0.06  # of the trees' budget
_ENCODER_SHARE = 0.1  # of mu squared
_LEAST_TO_CHOOSE = 1500  # records times mu; with less, choosing the splits costs more than it finds


class DpTrees(PrivateTraining):
    name = "dp-trees"
    summary = "For tables: boosted trees with private splits and noisy leaves, in place of the model. A guarantee."
    suits = TreesLearner.family
    model = NAME

    delta: float | None = Field(None, gt=0, lt=1, description="1e-5, or below 1 / records if that is less")
    trees: int | None = Field(None, gt=0, le=10_000, description="follows the data's size and the budget if unset")
    depth: int | None = Field(None, gt=0, le=8, description="of each tree; from 3 to 5 if unset")
    lr: float = Field(0.3, gt=0, le=1, description="the share of a tree's step that is taken")

    @model_validator(mode="after")
    def _has_a_budget(self) -> Self:
        if not (self.epsilon or self.tpr):
            raise ValueError("give epsilon or tpr, as in dp-trees:epsilon=8 or dp-trees:tpr=10%")
        return self

    @classmethod
    def sweep(cls, learner: Learner) -> list[str]:
        return ["dp-trees:epsilon=1,3,8"]

    def change_recipe(self, recipe: TreesRecipe) -> TreesRecipe:
        from privguard.training.dp import accountant  # Opacus is slow to import

        delta = checked_delta(self.delta, recipe.size)
        signal = recipe.size * accountant.most_mu(*self._limits(delta), delta)
        blind = min(max((_LEAST_TO_CHOOSE / signal) ** 2, 0.03), 10)
        if signal < _LEAST_TO_CHOOSE * math.sqrt(recipe.free_scores):
            count = self.trees or min(max(round(3.5 * math.sqrt(signal)), 10), 600)
            trees = TreePlan(count=count, depth=self.depth or 3, lr=self.lr, blind=blind)
            steps = count + math.ceil(_BINS_SHARE * count)
        else:
            count = self.trees or min(round(0.7 * math.sqrt(signal)), 200)
            depth = self.depth or min(max(round(math.log2(signal / 300)), 3), 5)
            trees = TreePlan(count=count, depth=depth, lr=self.lr, splits="chosen", blind=blind)
            steps = 1
        # The encoder is learned before the size is known, so its part must not follow the size through delta.
        usual = checked_delta(self.delta, 1)
        encoder_mu = math.sqrt(_ENCODER_SHARE) * accountant.most_mu(*self._limits(usual), usual)
        plan = accountant.gaussian_plan(*self._limits(delta), steps, delta, encoder_mu)
        return recipe.but(privacy=plan, trees=trees)

    def _limits(self, delta: float) -> tuple[float | None, Ceiling | None]:
        """On this release alone."""
        from privguard.training.dp.composition import mu_of_each  # Opacus is slow to import

        if not self.releases:
            return self.epsilon, self.ceiling
        return gaussian_epsilon(mu_of_each(self.releases, self.epsilon, self.ceiling, delta), delta), None
