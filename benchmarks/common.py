"""Public datasets under one folder, dealt into a game."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from privguard.attacks.membership import Answers, References
from privguard.data import Encoder, load_dataset
from privguard.defenses import Stack
from privguard.evaluation.suite import Suite
from privguard.experiment.setup import learner_and_inputs
from privguard.experiment.workload import LearnerWorkload
from privguard.game.game import Game, deal
from privguard.models import Learner, ModelSpec
from privguard.queries import Plain, Query, Replies
from privguard.report.text import percents
from privguard.stats.leakage import Trials
from privguard.tasks import task_of
from privguard.training.job import Corpus, Job, choose_device
from privguard.training.recipe import Recipe
from privguard.training.run.runner import Runner


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path("data"), help="laid out as in docs/contributing.md")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def source(name: str, folder: Path) -> dict[str, Any]:
    """The keywords with which `compare` reads a dataset."""
    if name.startswith("made-"):
        return made_up((3, 32, 32) if name == "made-images" else (446,))
    return {
        "digits": {"data": "digits"},
        "location": {"data": folder / "tables/location30.npz"},
        "adult": {"data": folder / "tables/adult.data", "label": 15},
        "bank": {"data": folder / "tables/bank-additional-full.csv", "label": "y", "drop": "duration"},
        "housing": {"data": folder / "tables/california_housing.csv", "label": "median_house_value"},
        "banking": {"data": folder / "tables/banking77_train.csv", "label": "category"},
        "sms": {"data": folder / "tables/sms_spam.tsv", "label": 1},
        "titanic": {"data": folder / "tables/titanic.csv", "label": "Survived"},
        "mnist": {"data": "mnist", "data_dir": folder},
        "fashion": {"data": "fashion-mnist", "data_dir": folder},
        "cifar": {"data": folder / "cifar10-jpeg"},
        "cifar-small": {"data": folder / "cifar10-jpeg/test"},
    }[name]


def made_up(shape: tuple[int, ...], records: int = 10_000) -> dict[str, Any]:
    """Ten classes, each a faint pattern in noise."""
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=records)
    patterns = rng.standard_normal((10, *shape), np.float32)
    return {"data": rng.standard_normal((records, *shape), np.float32) + 0.15 * patterns[labels], "y": labels}


def encoded(name: str, folder: Path, records: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A random subset, as rows of numbers and their labels."""
    keywords = source(name, folder)
    dataset = load_dataset(keywords.pop("data"), records=records, seed=seed, **keywords)
    inputs = Encoder.fit(dataset.inputs, np.arange(len(dataset))).transform(dataset.inputs)
    return inputs.reshape(len(inputs), -1), dataset.labels


def continuous(name: str, folder: Path) -> pd.DataFrame:
    """Housing or credit, in which most people have values of their own. The label `y` has two classes."""
    if name == "credit":
        table = pd.read_csv(folder / "tables/default of credit card clients.csv", header=1).drop(columns="ID")
        return table.rename(columns={table.columns[-1]: "y"}).drop_duplicates()
    table = pd.read_csv(folder / "tables/california_housing.csv").dropna()
    each = table[["total_rooms", "total_bedrooms", "population"]].div(table["households"], axis=0).add_suffix("_each")
    kept = table[["median_income", "housing_median_age", "population", "latitude", "longitude"]]
    return kept.join(each).assign(y=(table["median_house_value"] > 200_000).astype(int))


def train(
    learner: Learner, corpus: Corpus, recipe: Recipe, jobs: list[Job], queries: list[Query], store: Any
) -> list[Replies]:
    with Runner(LearnerWorkload(learner, corpus), store) as runner:
        return runner.replies(recipe, jobs, queries, lambda _: None)


@dataclass(frozen=True, eq=False)
class Bench:
    game: Game
    learner: Learner
    corpus: Corpus
    recipe: Recipe
    jobs: list[Job]

    @classmethod
    def of(
        cls,
        name: str,
        options: argparse.Namespace,
        model: Any,
        records: int | None = None,
        hidden: int = 128,
        models: int = 16,
    ) -> "Bench":
        keywords = source(name, options.data)
        dataset = load_dataset(keywords.pop("data"), records=records, seed=options.seed, **keywords)
        task = task_of(dataset)
        model_spec = ModelSpec.of(model, hidden)
        preprocessor = model_spec.preprocessor(dataset, task)
        game = deal(preprocessor.dataset, task, models, options.seed)
        encoder = preprocessor.fit_encoder(game.aside)
        learner, inputs = learner_and_inputs(model_spec, preprocessor, game.dataset, encoder, task)
        validation = np.flatnonzero(game.validation)
        corpus = Corpus(inputs, game.dataset.labels, task, validation, choose_device(options.device))
        return cls(game, learner, corpus, learner.recipe(game.size, corpus), game.jobs())

    def train(self, recipe: Recipe | None = None, store: Any = None) -> list[np.ndarray]:
        """Each model's logits on every record."""
        replies = train(self.learner, self.corpus, recipe or self.recipe, self.jobs, [Plain()], store)
        return [reply[Plain()]["scores"] for reply in replies]

    def observations(self, logits: list[np.ndarray]) -> References:
        game, count = self.game, len(logits)
        return References(
            [Answers(own, self.corpus.labels, game.task) for own in logits],
            game.member[:count],
            game.pair[:count],
            game.aside,
        )

    def trials(self, logits: list[np.ndarray], attack: str) -> Trials:
        """One attack on the typical records, with each model as the target in turn."""
        observations, typical = self.observations(logits), self.game.typical
        suite = Suite.choose([attack], Stack(), self.game, learner=None)
        [scores] = suite.score(observations, np.unique(observations.pair).tolist()).scores
        return Trials(scores.values[:, typical], observations.member[:, typical], self.game.units[typical])

    def accuracy(self, logits: list[np.ndarray]) -> float:
        aside = np.flatnonzero(self.game.aside)
        return float(np.mean([own[aside].argmax(axis=1) == self.corpus.labels[aside] for own in logits]))


def figures(trials: Trials) -> list[str]:
    """AUC in percent, and TPR at 1% FPR."""
    return [percents(trials.auc()).replace("%", ""), percents(trials.tpr(0.01))]


def print_row(*cells: object) -> None:
    """One line of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))
