"""What limits attacks on the answers around an update of 10 MNIST records."""

import numpy as np
import torch
from torch.nn import functional

import privguard
from benchmarks.common import arguments, encoded, print_header, print_row, source
from privguard.models import ModelSpec
from privguard.report.text import percent, percents
from privguard.tasks.classification import Classification
from privguard.training.job import Corpus, Job

CHANGES = {
    "Nothing": {},
    "Shadows are not copies": {"shadows": "independent"},
    "Random probes only": {"probe_choice": "random"},
    "400 probes": {"probes": 400},
    "The base model trains for one epoch": {"epochs": 1},
}


def largest_share(x: np.ndarray, y: np.ndarray, epochs: int | None) -> float:
    """The share of an update's squared errors that its worst-fitted record has: the median over 1,000 updates."""
    corpus = Corpus(x, y, Classification(tuple("0123456789")), np.arange(0), torch.device("cpu"))
    learner = ModelSpec.of("mlp", 128).learner(x.shape[1:], 10)
    recipe = learner.recipe(10_000, corpus)
    recipe = recipe.but(epochs=epochs or recipe.epochs)
    [trained] = learner.fit_together(corpus, recipe, [Job(np.arange(10_000), 0)], lambda _: None)
    chances = trained.model.eval()(corpus.x[10_000:]).double().softmax(dim=1).detach()
    squares = (functional.one_hot(corpus.y[10_000:], 10) - chances).square().sum(dim=1).view(-1, 10)
    return float((squares.amax(dim=1) / squares.sum(dim=1)).median())


def main() -> None:
    options = arguments(__doc__).parse_args()
    x, y = encoded("mnist", options.data, 20_000, options.seed)
    shares = {epochs: percent(largest_share(x, y, epochs)) for epochs in (None, 1)}
    print_header("What is changed", "Worst record's share of the errors", "Label distribution", "BM-GAN")
    run = source("mnist", options.data) | {"update_size": 10, "defense": "none", "progress": False}
    for name, changes in CHANGES.items():
        point = privguard.audit_updates(**run, **changes, attack=["label-distribution", "bm-gan"]).points[0]
        print_row(name, shares[changes.get("epochs")], *(percents(own.gain) for own in point.attacks.values()))


if __name__ == "__main__":
    main()
