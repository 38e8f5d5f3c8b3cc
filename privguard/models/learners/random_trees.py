"""The adapter for the trees that `dp-trees` trains."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from privguard.data import Features
from privguard.errors import InputError
from privguard.inspection.equations.systems import Equations, SparseTerms, StoredSums, leaf_terms
from privguard.inspection.sums.forests import MOST_TERMS, TOO_MANY
from privguard.models.base import Learner, Predictor, Rebuildable, Shape
from privguard.queries import Arrays
from privguard.tasks import Boostable, ScoreKind, Task
from privguard.training.dp import chosen_trees, trees
from privguard.training.dp.canaries import CanaryScores
from privguard.training.dp.newton import NewtonSums
from privguard.training.dp.tree_canaries import Grower, run_tree_canaries
from privguard.training.dp.trees import Releases, Trees, ridge
from privguard.training.job import Advance, Corpus, Job
from privguard.training.recipe import TreesRecipe

NAME = "random-boosting"
_GROWERS: dict[str, Grower] = {"random": trees.grow, "chosen": chosen_trees.grow}


def _untrained(shape: Shape, outputs: int, hidden: int) -> Trees:
    if len(shape) > 1:
        raise InputError("dp-trees is for tables, and these records are images. Use dp-sgd.")
    return Trees(*np.zeros((4, 0)))


@dataclass(frozen=True, eq=False)
class TreesPredictor(Predictor):
    task: Boostable

    @property
    def kind(self) -> ScoreKind:
        return "logits"

    def outputs(self, inputs: Features) -> np.ndarray:
        return self.task.from_margins(self.model.margins(inputs))

    def sums(self, inputs: Features, labels: np.ndarray, members: int) -> StoredSums:
        """A leaf's value balances its members' pulls against their curvatures, but for the noise."""
        blocks, stored, size = [], [], 0
        for block, sums in self._balances(inputs, labels):
            blocks.append(block)
            stored.append(sums)
            if (size := size + block.nnz) > MOST_TERMS:
                break
        terms = SparseTerms(sparse.vstack(blocks, format="csr"))
        share = min(members / len(labels), 0.999)
        surprise = np.concatenate(stored) - terms.apply(np.full((len(labels), 1), share))[:, 0]
        noise = 1 / (share * (1 - share)) / terms.squared_norms().mean()
        unread = TOO_MANY if size > MOST_TERMS else None
        return StoredSums([Equations(terms, surprise, "proportional", noise, share)], unread)

    def _balances(self, inputs: Features, labels: np.ndarray) -> Iterator[tuple[sparse.csr_array, np.ndarray]]:
        """In deviations of their noise."""
        margins = np.zeros((len(labels), self.task.free_scores))
        for tree, (values, leaves) in enumerate(zip(self.model.values, self.model.leaves(inputs), strict=True)):
            if self.model.has_chosen_splits:
                rate, sigma, caution = self.model.settings[tree]
                pulls, curvatures = chosen_trees.stretched_terms(self.task, margins, labels)
            else:
                rate, sigma = self.model.settings
                caution = ridge(sigma)
                pulls, curvatures = NewtonSums(
                    *self.task.newton_terms(self.task.from_margins(margins), labels)
                ).bounded()
            deviation = np.hypot(1, sigma)
            balances = (pulls - values[leaves] / rate * curvatures) / deviation
            for balance, steps in zip(balances.T, values.T / rate, strict=True):
                yield leaf_terms(leaves, balance, len(steps)), caution * steps / deviation
            margins += values[leaves]


@dataclass(frozen=True, eq=False)
class TreesLearner(Rebuildable[TreesRecipe]):
    family = "random trees"
    recipe_type = TreesRecipe
    bundle_file = "trees.safetensors"
    built_in = {
        NAME: (_untrained, "The boosted trees that dp-trees trains privately. Without it, their splits are random.")
    }

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return isinstance(model, Trees)

    @classmethod
    def like(cls, trained: Any, fresh: Learner | None) -> tuple[Self, Any]:
        blank = _untrained((), 0, 0)
        return cls(NAME, lambda: blank, blank), trained

    def predictor(self, model: Any, task: Task, columns: np.ndarray | None = None) -> Predictor:
        return TreesPredictor(model, task.require(Boostable))

    def recipe(self, size: int, corpus: Corpus, **chosen: Any) -> TreesRecipe:
        return super().recipe(size, corpus, **chosen).but(free_scores=corpus.task.require(Boostable).free_scores)

    def rehearse(self, corpus: Corpus, recipe: TreesRecipe) -> None:
        if self.train_fn:
            raise InputError(f"{NAME} is privguard's own, so --train-fn does not apply.")

    def fit(self, corpus: Corpus, recipe: TreesRecipe, job: Job, advance: Advance) -> Predictor:
        inputs, labels = corpus.features[job.members], corpus.labels[job.members]
        task = corpus.task.require(Boostable)
        releases = Releases(recipe.privacy, job.rng("trees"))
        return TreesPredictor(
            _GROWERS[recipe.trees.splits](inputs, labels, task, recipe.trees, releases, advance), task
        )

    def gradient_canaries(self, corpus: Corpus, recipe: TreesRecipe, seed: int, released: bool) -> CanaryScores:
        """For a private recipe. Sweeps and bundles have one trainer."""
        assert recipe.privacy
        return run_tree_canaries(recipe.trees, recipe.privacy, seed, _GROWERS[recipe.trees.splits])

    def weights(self, predictor: Predictor) -> Arrays | None:
        return dict(vars(predictor.model))

    def rebuild(self, corpus: Corpus, recipe: TreesRecipe, job: Job, weights: Arrays) -> Predictor:
        return self.predictor(Trees(**weights), corpus.task)
