"""DP-SGD's accuracy on the full MNIST and Fashion-MNIST, with Tramèr and Boneh's (2021) network and settings."""

import numpy as np

from benchmarks.common import arguments, print_header, print_row, source, train
from privguard.data import load_dataset
from privguard.defenses.dp_sgd import DpSgd
from privguard.game.game import model_seeds
from privguard.models import ModelSpec
from privguard.queries import Plain
from privguard.report.text import percents
from privguard.stats.proportions import proportion
from privguard.tasks import task_of
from privguard.training.job import Corpus, Job, choose_device
from privguard.training.recipe import default_recipe
from privguard.training.run.cache import Cache

TRAINING, RUNS = 60_000, 2
# batch size, learning rate, noise multiplier, the paper's accuracy
PAPER = {"mnist": (512, 0.5, 1.23, "98.1%"), "fashion": (2048, 4, 2.15, "86.0%")}


def main() -> None:
    options = arguments(__doc__).parse_args()
    print_header("Data", "Epsilon", "Test accuracy", "Each run", "Paper")
    for name, (batch_size, lr, noise, published) in PAPER.items():
        keywords = source(name, options.data)
        dataset = load_dataset(keywords.pop("data"), **keywords)  # the official training set, then the test set
        corpus = Corpus(
            dataset.features / np.float32(255),
            dataset.labels,
            task_of(dataset),
            np.arange(0),
            choose_device(options.device),
        )
        defense = DpSgd(noise_multiplier=noise, clip=0.1, epochs=40, batch_size=batch_size, lr=lr)
        recipe = defense.change_recipe(default_recipe(TRAINING, convolutional=True))
        jobs = [Job(np.arange(TRAINING), seed) for seed in model_seeds(RUNS, options.seed)]
        learner = ModelSpec.of("tanh-cnn").learner((1, 28, 28), 10)
        replies = train(learner, corpus, recipe, jobs, [Plain()], Cache.at(None))
        correct = np.stack([reply[Plain()]["decisions"] == dataset.labels for reply in replies])[:, TRAINING:]
        accuracy = proportion(correct, np.ones_like(correct), np.arange(correct.shape[1]))
        print_row(
            name,
            f"{recipe.privacy.epsilon:.2f}",
            percents(accuracy),
            ", ".join(f"{run.mean():.2%}" for run in correct),
            published,
        )


if __name__ == "__main__":
    main()
