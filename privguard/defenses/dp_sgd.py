"""Differentially private SGD (Abadi et al. 2016)."""

import math
from typing import Self

from pydantic import Field, model_validator

from privguard.data.encoding.encoder import VECTOR_LENGTH
from privguard.defenses.base import tuned_part
from privguard.defenses.private import PrivateTraining, checked_delta
from privguard.errors import InputError
from privguard.models import Learner
from privguard.training.recipe import LanguageRecipe, NetworkRecipe, PrivacyPlan

_HEAD_CLIP = VECTOR_LENGTH / 2  # a record's error counts in full up to a half
_HEAD_BATCH = 16_384
_TUNING_RATES = {"lora": 4e-3, "all": 3e-4}
_LANGUAGE_RATES = {"lora": 1e-2, "all": 3e-4}
_LANGUAGE_CLIP = 0.1
_LANGUAGE_RANK = 2


class DpSgd(PrivateTraining):
    """It has a batch size and a learning rate of its own, since the plain recipe's would be unfair to it."""

    name = "dp-sgd"
    summary = "Clips each record's gradient and adds Gaussian noise. It has a guarantee."

    noise_multiplier: float | None = Field(None, ge=0.1, le=10_000, description="in place of epsilon and tpr")
    delta: float | None = Field(None, gt=0, lt=1, description="1e-5, or below 1 / records if that is less")
    clip: float | None = Field(None, gt=0, description="bound on each record's gradient norm; 1, or 2 for a head")
    epochs: int | None = Field(None, gt=0, description="the plain recipe's, up to 40, if unset")
    batch_size: int | None = Field(None, gt=0, description="expected; follows the data's size if unset")
    lr: float | None = Field(None, gt=0, description="of SGD with momentum 0.9, or a backbone's AdamW; chosen if unset")

    sample_rate: float | None = Field(None, gt=0, le=1, description="the batch as a share of the records")
    rank: int | None = Field(None, gt=0, description="of a language model's adapter; 2 if unset")
    lr_factor: float = Field(1.0, gt=0, description="on the learning rate that is chosen")

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if bool(self.epsilon or self.tpr) == bool(self.noise_multiplier):
            raise ValueError(
                "give either epsilon or noise_multiplier, or tpr, as in dp-sgd:epsilon=8 or dp-sgd:tpr=10%"
            )
        if self.batch_size and self.sample_rate:
            raise ValueError("give either batch_size or sample_rate")
        return self

    @classmethod
    def sweep(cls, learner: Learner) -> list[str]:
        return ["dp-sgd:epsilon=1,8" if tuned_part(learner) in _TUNING_RATES else "dp-sgd:epsilon=1,3,8"]

    def change_recipe(self, recipe: NetworkRecipe) -> NetworkRecipe:
        if isinstance(recipe, LanguageRecipe):
            return self._of_language(recipe)
        if self.rank:
            raise InputError("dp-sgd's rank is for a language model's adapter.")
        return self._planned(recipe)

    def _of_language(self, recipe: LanguageRecipe) -> NetworkRecipe:
        """Each weight gets its own noise, so a narrow adapter learns more."""
        recipe = recipe.but(rank=self.rank or _LANGUAGE_RANK, size=recipe.persons or recipe.size)
        usual = {"clip": _LANGUAGE_CLIP, "lr": self.lr_factor * _LANGUAGE_RATES[recipe.tune or "lora"]}
        if not self.sample_rate:
            usual["batch_size"] = min(max(recipe.size // 16, 64), 2048)
        chosen = self.model_copy(update={name: value for name, value in usual.items() if not getattr(self, name)})
        return chosen._planned(recipe, "person" if recipe.persons else "record")

    def _planned(self, recipe: NetworkRecipe, unit: str = "record") -> NetworkRecipe:
        from privguard.training.dp import accountant, composition  # Opacus is slow to import

        size = recipe.size
        is_head = recipe.tune == "head"
        clip = self.clip or (_HEAD_CLIP if is_head else 1.0)
        usual = _HEAD_BATCH if is_head else min(max(size // 8, 64), 2048)
        batch_size = min(self.batch_size or math.ceil((self.sample_rate or 0) * size) or usual, size)
        recipe = recipe.but(batch_size=batch_size, epochs=self.epochs or min(recipe.epochs, 40))
        rate = batch_size / size
        steps = recipe.epochs * recipe.steps_per_epoch
        delta = checked_delta(self.delta, size)
        if self.noise_multiplier:
            plan = accountant.plan_for_noise(self.noise_multiplier, rate, steps, clip, delta)
        elif self.releases:
            mu = composition.mu_of_each(self.releases, self.epsilon, self.ceiling, delta)
            plan = composition.plan_for_mu(mu, rate, steps, clip, delta)
        else:
            plan = accountant.plan_for_epsilon(self.epsilon, rate, steps, clip, delta, self.ceiling)
        plan = plan.model_copy(update={"unit": unit})
        if recipe.tune in _TUNING_RATES:
            return recipe.but(privacy=plan, lr=self.lr or self.lr_factor * _TUNING_RATES[recipe.tune])
        return recipe.but(privacy=plan, optimizer="sgd", lr=self.lr or self.lr_factor * _sgd_rate(recipe, plan))


def _sgd_rate(recipe: NetworkRecipe, plan: PrivacyPlan) -> float:
    """The best rate, over epsilon from 1 to 8, is the one at which noise moves each weight a set distance."""
    drift = plan.noise_multiplier * math.sqrt(plan.steps) / recipe.batch_size
    if recipe.tune == "head":
        return min(0.03 / drift, 10) / plan.clip
    distance = 0.02 if (recipe.inputs or math.inf) <= 200 else 0.01
    return min(distance / drift, 0.5) / plan.clip
