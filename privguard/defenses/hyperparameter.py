"""Regularizing an estimator through its own parameters. It gives no guarantee."""

import ast
from collections.abc import Sequence
from typing import Any, Self

from pydantic import ConfigDict

from privguard.defenses.base import Defense
from privguard.errors import InputError
from privguard.models import Learner
from privguard.training.recipe import EstimatorRecipe

# The first two of these parameters that an estimator has are swept.
_SWEEPS = {
    "min_samples_leaf": "5,20,100",
    "min_child_samples": "5,100,500",
    "min_child_weight": "5,20,100",
    "max_depth": "8,4,2",
    "n_neighbors": "15,50",
    "C": "0.1,0.01,0.001",
    "alpha": "0.01,0.1,1",
}
_BOOSTING_SWEEPS = {"min_samples_leaf": "50,200", "max_depth": "4,2"}
_PENALTIES = (10, 30, 100, 300, 1000)
_DEPTHS = (6, 4, 3, 2, 1)
_LADDERS: dict[str, Sequence[float]] = {
    **dict.fromkeys(["l2_regularization", "reg_lambda", "l2_leaf_reg"], _PENALTIES),
    **dict.fromkeys(["max_depth", "depth"], _DEPTHS),
    "min_samples_leaf": (5, 20, 50, 100, 300),
    "n_neighbors": (15, 30, 50, 100, 300),
    "C": (0.3, 0.1, 0.01, 0.001, 0.0001),
    "alpha": (0.01, 0.1, 1, 10, 100),
}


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

    @classmethod
    def sweep(cls, learner: Learner) -> list[str]:
        parameters = _parameter_names(learner.sample)
        boosts = {"min_samples_leaf", "max_leaf_nodes", "learning_rate"} <= parameters
        sweeps = _BOOSTING_SWEEPS if boosts else _SWEEPS
        return [f"hyperparameter:{name}={values}" for name, values in sweeps.items() if name in parameters][:2]

    @classmethod
    def ladders(cls, learner: Learner) -> list[list[str]]:
        """The first two parameters that it has, each alone and both together."""
        parameters = _parameter_names(learner.sample)
        if hasattr(learner.sample, "get_all_params"):  # CatBoost lists only those that are set
            parameters = {"l2_leaf_reg", "depth"}
        settings = [[f"{name}={value}" for value in values] for name, values in _LADDERS.items() if name in parameters]
        ladders = settings[:2]
        if len(ladders) == 2:
            ladders.append([f"{first}:{second}" for first, second in zip(*ladders, strict=True)])
        return [[f"hyperparameter:{setting}" for setting in ladder] for ladder in ladders]

    def change_recipe(self, recipe: EstimatorRecipe) -> EstimatorRecipe:
        return recipe.but(hyperparameters=(*recipe.hyperparameters, *self.parameters().items()))

    def __str__(self) -> str:
        # max_features=1.0 and max_features=1 are different models, so floats keep their point.
        return ":".join([self.name, *(f"{key}={value}" for key, value in self.parameters().items())])


def _parameter_names(estimator: Any) -> set[str]:
    return {name.split("__")[-1] for name in estimator.get_params()}


def _literal(text: str) -> Any:
    try:
        value = ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text
    return value if value is None or isinstance(value, int | float | str) else text
