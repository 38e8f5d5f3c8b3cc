"""Bugs that are planted in the private trainers. The claim of epsilon 1 should fall with each, and stand without."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import privguard
from benchmarks.common import arguments, print_header, print_row, source
from privguard.models.learners import networks
from privguard.report.text import percent, percents
from privguard.training.dp import trees
from privguard.training.fast import stacked
from privguard.training.recipe import NetworkRecipe

DEFENSE = "dp-sgd:epsilon=1"
# What each bug does to the plan that is carried out. The plan that is priced stays as it was.
BUGS: dict[str, Callable[[Any, int], dict[str, float]]] = {
    "none": lambda plan, batch: {},
    "clipping removed": lambda plan, batch: {"clip": 1e6, "noise_multiplier": plan.noise_multiplier * plan.clip / 1e6},
    "noise divided by the batch size twice": lambda plan, batch: {"noise_multiplier": plan.noise_multiplier / batch},
}
TREES = "dp-trees:epsilon=1"
# The function that each bug replaces, and how it changes that function's arguments.
TREE_BUGS: dict[str, tuple[str, Callable[..., tuple[Any, ...]]]] = {
    "none": ("bounded_range", lambda mu: (mu,)),
    "a fifth of the noise in the choice of splits": ("bounded_range", lambda mu: (5 * mu,)),
    "a third of the noise in the leaves": ("released", lambda *given: (*given[:3], given[3] / 3, *given[4:])),
    "a twentieth of the noise in the bins": ("noisy_histogram", lambda inputs, sigma, rng: (inputs, sigma / 20, rng)),
}


def with_tree_bug(bug: str) -> AbstractContextManager[Any]:
    name, change = TREE_BUGS[bug]
    sound = getattr(trees, name)
    return patch.object(trees, name, lambda *given: sound(*change(*given)))


def with_bug(bug: str, *data: Any, **options: Any) -> Any:
    """The report of `compare` with that bug in the trainer."""

    def train(modules: Any, corpus: Any, recipe: NetworkRecipe, *rest: Any) -> None:
        if plan := recipe.privacy:
            recipe = recipe.but(privacy=plan.model_copy(update=BUGS[bug](plan, recipe.batch_size)))
        stacked.train_stack(modules, corpus, recipe, *rest)

    with patch.object(networks, "train_stack", train):
        return privguard.compare(*data, defense=DEFENSE, no_cache=True, progress=False, **options)


def print_result(data: str, bug: str, report: Any, defense: str) -> None:
    point, verdict = report.point(defense), privguard.gate(report, defense=defense, max_epsilon=1)
    tprs = [percents(leakage.tpr["0.01"]) for leakage in (point.typical, point.canaries)]
    ceiling = percent(point.guarantee.ceiling["0.01"])
    print_row(data, bug, *tprs, ceiling, f"{point.empirical_epsilon:.2f}", verdict.outcome)


def main() -> None:
    options = arguments(__doc__).parse_args()
    common = {"seed": options.seed, "device": options.device}
    print_header("Data", "Bug", "Typical TPR", "Canary TPR", "Ceiling", "Epsilon shown", "Gate at epsilon 1")
    for data in ("location", "digits"):
        for bug in BUGS:
            print_result(data, bug, with_bug(bug, **source(data, options.data), **common), DEFENSE)
    adult = source("adult", options.data) | {"model": "random-boosting", "attack": "lira", "models": 8}
    for bug in TREE_BUGS:
        with with_tree_bug(bug):
            report = privguard.compare(**adult, defense=TREES, no_cache=True, progress=False, **common)
        print_result("adult, dp-trees", bug, report, TREES)


if __name__ == "__main__":
    main()
