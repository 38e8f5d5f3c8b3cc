"""Defenses of a language model against extraction. Neither does much against membership inference."""

from pydantic import Field

from privguard.defenses.base import Defense
from privguard.models import Learner
from privguard.training.recipe import LanguageRecipe


class _OfLanguage(Defense):
    suits = "language-models"

    @classmethod
    def sweep(cls, learner: Learner) -> list[str]:
        return [cls.name]


class Goldfish(_OfLanguage):
    """Hans et al. (2024)."""

    name = "goldfish"
    summary = "Leaves one token in k out of a language model's loss, so that it cannot recite a passage."

    k: int = Field(4, ge=2, description="one token in so many is left out")

    def change_recipe(self, recipe: LanguageRecipe) -> LanguageRecipe:
        return recipe.but(goldfish=self.k)


class Redact(_OfLanguage):
    name = "redact"
    summary = "Replaces addresses, phone numbers and long ids before a language model trains. Names stay."

    def change_recipe(self, recipe: LanguageRecipe) -> LanguageRecipe:
        return recipe.but(redact=True)
