"""A family of models in one file: the nearest class mean, in plain NumPy."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from privguard.models import Format, Learner, Predictor


@dataclass(frozen=True)
class Centroids:
    means: np.ndarray | None = None  # [class, value], once trained


class CentroidPredictor(Predictor):
    kind = "logits"

    def outputs(self, inputs):
        means = self.model.means
        return inputs.reshape(len(inputs), -1) @ means.T - (means**2).sum(axis=1) / 2


class CentroidLearner(Learner):
    family = "centroids"
    bundle_file = "centroids.npy"
    built_in = {"centroids": (lambda shape, outputs, hidden: Centroids(), "The nearest class mean.")}

    @classmethod
    def accepts(cls, model):
        return isinstance(model, Centroids)

    def fit(self, corpus, recipe, job, advance):
        inputs = corpus.features[job.members].reshape(len(job.members), -1)
        of_class = np.eye(corpus.task.outputs)[corpus.labels[job.members]]
        means = of_class.T @ inputs / np.maximum(of_class.sum(axis=0), 1)[:, None]
        advance(1)
        return self.predictor(Centroids(means), corpus.task)

    def predictor(self, model, task, columns=None):
        return CentroidPredictor(model, task, columns)

    @classmethod
    def like(cls, trained, fresh):
        return cls("centroids", Centroids, Centroids()), trained


class CentroidFile(Format):
    suffixes = (".npy",)

    def opens(self, path: Path, head):
        return path.suffix == ".npy"

    def read(self, path: Path, trusted):
        return Centroids(np.load(path))

    def write(self, model, suffix):
        if not isinstance(model, Centroids):
            return None
        file = io.BytesIO()
        np.save(file, model.means)
        return file.getvalue()
