"""Ordinary regularizers. None gives a guarantee."""

import ast
from typing import Any, Self

from pydantic import ConfigDict, Field

from privguard.defenses.base import Defense
from privguard.errors import InputError
from privguard.training.recipe import Recipe


class WeightDecay(Defense):
    name = "weight-decay"
    summary = "An L2 penalty on the weights, applied in the optimizer."

    strength: float = Field(0.01, gt=0, description="added to each gradient, times the weight")

    def change_recipe(self, recipe: Recipe) -> Recipe:
        return recipe.but(weight_decay=self.strength)


class Dropout(Defense):
    name = "dropout"
    summary = "Sets the rate of every nn.Dropout layer."

    rate: float = Field(0.5, gt=0, lt=1, description="share of units dropped")

    def change_recipe(self, recipe: Recipe) -> Recipe:
        return recipe.but(dropout=self.rate)


class LabelSmoothing(Defense):
    name = "label-smoothing"
    summary = "Trains toward soft labels. It often makes leakage worse."
    task = "classification"

    amount: float = Field(0.1, gt=0, lt=1, description="probability spread evenly over the classes")

    def change_recipe(self, recipe: Recipe) -> Recipe:
        return recipe.but(label_smoothing=self.amount)


class EarlyStopping(Defense):
    name = "early-stopping"
    summary = "Keeps the weights of the epoch with the lowest loss on held-out records."

    patience: int = Field(3, gt=0, description="epochs to wait for a lower loss")

    def change_recipe(self, recipe: Recipe) -> Recipe:
        return recipe.but(patience=self.patience)


class Hyperparameter(Defense):
    model_config = ConfigDict(extra="allow")

    name = "hyperparameter"
    summary = "Sets any of an estimator's own parameters, such as min_samples_leaf=20."
    suits = "estimators"

    @classmethod
    def from_text(cls, values: dict[str, str]) -> Self:
        if not values:
            raise InputError("hyperparameter needs a name and a value, such as hyperparameter:max_depth=5.")
        return cls.model_validate({key.replace("-", "_"): _literal(text) for key, text in values.items()})

    def change_recipe(self, recipe: Recipe) -> Recipe:
        return recipe.but(hyperparameters=(*recipe.hyperparameters, *self.parameters().items()))

    def __str__(self) -> str:
        # max_features=1.0 and max_features=1 are different models, so floats keep their point.
        return ":".join([self.name, *(f"{key}={value}" for key, value in self.parameters().items())])


def _literal(text: str) -> Any:
    try:
        value = ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text
    return value if value is None or isinstance(value, int | float | str) else text
