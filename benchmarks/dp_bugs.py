"""Two real DP-SGD bugs, planted in the trainer. The claim of epsilon 1 should fall with each, and stand without."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import privguard
from benchmarks.common import arguments, print_header, print_row, source
from privguard.models.learners import networks
from privguard.report.text import percent, percents
from privguard.training.fast import stacked
from privguard.training.recipe import NetworkRecipe

DEFENSE = "dp-sgd:epsilon=1"
# What each bug does to the plan that is carried out. The plan that is priced stays as it was.
BUGS: dict[str, Callable[[Any, int], dict[str, float]]] = {
    "none": lambda plan, batch: {},
    "clipping removed": lambda plan, batch: {"clip": 1e6, "noise_multiplier": plan.noise_multiplier * plan.clip / 1e6},
    "noise divided by the batch size twice": lambda plan, batch: {"noise_multiplier": plan.noise_multiplier / batch},
}


def with_bug(bug: str, *data: Any, **options: Any) -> Any:
    """The report of `compare` with that bug in the trainer."""

    def train(modules: Any, corpus: Any, recipe: NetworkRecipe, *rest: Any) -> None:
        if plan := recipe.privacy:
            recipe = recipe.but(privacy=plan.model_copy(update=BUGS[bug](plan, recipe.batch_size)))
        stacked.train_stack(modules, corpus, recipe, *rest)

    with patch.object(networks, "train_stack", train):
        return privguard.compare(*data, defense=DEFENSE, no_cache=True, progress=False, **options)


def main() -> None:
    options = arguments(__doc__).parse_args()
    print_header("Data", "Bug", "Typical TPR", "Canary TPR", "Ceiling", "Epsilon shown", "Gate at epsilon 1")
    for data in ("location", "digits"):
        for bug in BUGS:
            report = with_bug(bug, **source(data, options.data), seed=options.seed, device=options.device)
            point, verdict = report.point(DEFENSE), privguard.gate(report, defense=DEFENSE, max_epsilon=1)
            tprs = [percents(leakage.tpr["0.01"]) for leakage in (point.typical, point.canaries)]
            print_row(
                data,
                bug,
                *tprs,
                percent(point.guarantee.ceiling["0.01"]),
                f"{point.empirical_epsilon:.2f}",
                verdict.outcome,
            )


if __name__ == "__main__":
    main()
