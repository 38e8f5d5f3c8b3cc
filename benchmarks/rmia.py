"""The experiments of the RMIA paper (Zarifzadeh, Liu and Shokri 2024), on CIFAR-10 and Location-30."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.common import Bench, arguments, figures, print_header, print_row, train
from privguard.attacks.membership import ATTACKS, Answers, References
from privguard.models import ModelSpec
from privguard.queries import Augmented, Plain
from privguard.stats.leakage import Trials
from privguard.training.run.cache import Cache

TARGETS = 2  # the first pair
SHIFTED = 2000
# The paper's AUC in percent, by the row that it stands beside.
PAPER = {
    ("loss", 0, 1): "58.19",
    ("rmia-offline", 1, 1): "65.46",
    ("rmia-offline", 1, 18): "68.64",
    ("rmia-offline", 2, 18): "70.13",
    ("rmia-offline", 4, 18): "71.02",
    ("rmia-offline", 8, 18): "71.71 with 127",
    ("lira", 8, 18): "72.04 with 254",
    ("rmia", 8, 18): "72.25 with 254",
}


def with_shifted_records(bench: Bench) -> Bench:
    """Adds set-aside images that are blurred and have their colours rotated. No model trains on them."""
    corpus, rows = bench.corpus, np.flatnonzero(bench.game.aside)[:SHIFTED]
    images = np.roll(corpus.features[rows], 1, axis=1)
    images = sum(np.roll(images, step, axis=(2, 3)) for step in pairwise([0, 0, 1, 1, 0])) / 4
    return replace(
        bench,
        corpus=replace(
            corpus, features=np.r_[corpus.features, images], labels=np.r_[corpus.labels, corpus.labels[rows]]
        ),
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--full", action="store_true", help="all records, ResNet-20, 100 epochs and 64 references")
    options, store = parser.parse_args(), Cache.at(None)
    model, records, epochs, models = ("resnet", None, 100, 66) if options.full else ("cnn", 20_000, 50, 18)
    bench = with_shifted_records(Bench.of("cifar", options, model, records, models=models))
    game, corpus, recipe = bench.game, bench.corpus, bench.recipe.but(epochs=epochs, augment=True, lr=0.002)
    shifted = np.arange(len(corpus.labels)) >= len(game.aside)
    member, population, typical, units = (
        np.pad(own, [(0, 0)] * (own.ndim - 1) + [(0, shifted.sum())])
        for own in (game.member, game.aside, game.typical, game.units)
    )
    units[shifted] = units.max() + 1 + np.arange(shifted.sum())
    raw = train(bench.learner, corpus, recipe, bench.jobs, [Plain(), Augmented()], store)
    accuracy = bench.accuracy([replies[Plain()]["scores"] for replies in raw])
    print(f"{model} on {recipe.size:,} records each: accuracy {accuracy:.1%}")

    def scores(
        name: str, pairs: int, queries: int, pool: np.ndarray = population, source: list = raw[TARGETS:]
    ) -> np.ndarray:
        def answers(own: dict) -> Answers:
            augmented = own[Augmented()]["scores"] if queries > 1 else None
            return Answers(own[Plain()]["scores"], corpus.labels, corpus.task, augmented)

        count = 2 * pairs
        references = References(
            [answers(own) for own in source[:count]], member[TARGETS : TARGETS + count], np.arange(count) // 2, pool
        )
        scorer = ATTACKS[name]().calibrate(references)
        return np.stack([scorer(answers(own)) for own in raw[:TARGETS]])

    def measured(found: np.ndarray) -> list[str]:
        return figures(Trials(found[:, typical], member[:TARGETS, typical], units[typical]))

    print_header("Attack", "References", "Queries", "AUC", "TPR at 1% FPR", "Paper's AUC")
    counts = [2**power for power in range((models // 2 - 1).bit_length())]
    rows = [("loss", 0, 1), ("rmia-offline", 1, 1), ("rmia", counts[-1], 1)]
    rows += [(name, pairs, 18) for name in ("rmia-offline", "lira-offline", "rmia", "lira") for pairs in counts]
    for name, pairs, queries in [*rows, ("learned", counts[-1], 18)]:
        used = f"{pairs} OUT" if "offline" in name else 2 * pairs
        print_row(name, used, queries, *measured(scores(name, pairs, queries)), PAPER.get((name, pairs, queries), ""))

    print_header("Population records", "AUC with ties, as in the paper", "AUC with ties broken", "Paper's AUC")
    for size, paper in ((25, ""), (250, "64.88"), (2500, "68.25")):
        found = scores("rmia", counts[-1], 1, population & (population.cumsum() <= size))
        print_row(size, measured(np.floor(found * (size + 1)))[0], measured(found)[0], paper)

    print_header("Non-members from another distribution", "AUC", "TPR at 1% FPR", "Paper's AUC")
    for name, paper in (("loss", ""), ("rmia-offline", "76.8"), ("lira-offline", "50.9")):
        kept = shifted | (typical & member[0])
        print_row(name, *figures(Trials(scores(name, counts[-1], 1)[:1, kept], member[:1, kept], units[kept])), paper)

    print_header("References' architecture", "Attack, 2 OUT references", "AUC", "TPR at 1% FPR")
    dense = ModelSpec.of("mlp").learner(corpus.features.shape[1:], corpus.task.outputs)
    short = recipe.but(augment=False, epochs=20, lr=0.001)
    others = train(dense, corpus, short, bench.jobs[TARGETS : TARGETS + 4], [Plain()], store)
    for architecture, source in ((model, raw[TARGETS:]), ("mlp", others)):
        for name in ("rmia-offline", "lira-offline"):
            print_row(architecture, name, *measured(scores(name, 2, 1, source=source)))

    print_header("Depth of boosted trees", "Accuracy", "RMIA's AUC", "Paper's", "LiRA's AUC", "Paper's")
    for depth, papers in ((3, (91.3, 86.3)), (5, (97.3, 95.6)), (7, (98.0, 96.8))):
        trees = HistGradientBoostingClassifier(
            max_depth=depth, max_iter=250 if options.full else 30, max_features=0.2, early_stopping=False
        )
        located = Bench.of("location", options, trees, models=6)
        logits = located.train(store=store)
        rmia, lira = (figures(located.trials(logits, name))[0] for name in ("rmia", "lira"))
        print_row(depth, f"{located.accuracy(logits):.1%}", rmia, papers[0], lira, papers[1])


if __name__ == "__main__":
    main()
