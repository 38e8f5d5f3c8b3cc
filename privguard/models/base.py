"""What the rest of privguard knows of a model. A family of models is a `Learner` and a `Predictor`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np
import torch

from privguard.data import Dataset, Features
from privguard.data.encoding.preprocessor import Preprocessor, array_preprocessors
from privguard.errors import InputError
from privguard.frameworks.contents import contents
from privguard.inspection.equations.split_points import SplitPoints, Unread
from privguard.inspection.equations.systems import StoredSums
from privguard.queries import Arrays
from privguard.report.schema import Origin
from privguard.settings.flag import flag_name
from privguard.tasks import ScoreKind, Task
from privguard.training.job import Advance, Corpus, Job
from privguard.training.recipe import Recipe

R = TypeVar("R", bound=Recipe)
Shape = tuple[int, ...]
Builder = Callable[[Shape, int, int], Any]
"""Makes an untrained model from a record's shape, the number of outputs, and `--hidden`."""


@dataclass(frozen=True, eq=False)
class Predictor(ABC):
    """A trained model. `columns` says which of the task's scores each of its outputs is, if it lacks some."""

    model: Any
    task: Task
    columns: np.ndarray | None = None

    @property
    @abstractmethod
    def kind(self) -> ScoreKind:
        """What `outputs` returns."""

    @abstractmethod
    def outputs(self, inputs: Features) -> np.ndarray:
        """[record, output]"""

    def scores(self, inputs: Features) -> np.ndarray:
        return self.task.scores(self.outputs(inputs), self.kind, self.columns)

    def decisions(self, inputs: Features, scores: np.ndarray) -> np.ndarray:
        """[record]. Override it for a model that has a rule of its own, such as a threshold."""
        return self.task.decide(scores)

    def on(self, device: torch.device) -> Self:
        """The same for that device, if it can run there. The user's own model stays where it is."""
        return self

    def answers(self, inputs: Features) -> np.ndarray:
        """What its users get, with no output defense."""
        return self.task.answers(self.scores(inputs), self.kind)

    def output_names(self, inputs: Features) -> Sequence[Any]:
        """What it calls its outputs."""
        return range(self.scores(inputs[:2]).shape[1])

    @property
    def stored(self) -> Any:
        """What its file holds."""
        return self.model

    @property
    def is_searchable(self) -> bool:
        """Whether `contents` can see into its file."""
        return True

    def contents(self) -> Iterator[tuple[str, Any]]:
        """Everything that its file holds, by place."""
        return contents(self.stored)

    def views(self, inputs: Features) -> Iterator[Features]:
        """The records as each part of the model sees them, and so as it might have stored them."""
        yield inputs

    def sums(self, inputs: Features, labels: np.ndarray, members: int) -> StoredSums:
        """The sums over its members that its file stores. It trained on `members` of these records."""
        return StoredSums(unread="no attack can read this family of models")

    def split_points(self, inputs: Features, members: int) -> Iterator[SplitPoints | Unread]:
        """The thresholds and other numbers in it that one or two of its members decide."""
        return iter(())

    def rows_seen(self) -> float:
        """What its file shows of how many rows it trained on, on any scale that its references share, or else 0."""
        return 0

    def unfamiliar(self, inputs: Features) -> dict[str, int]:
        """By column, how many of these records have a value that the model knows it never saw."""
        return {}


@dataclass(frozen=True, eq=False)
class Pilot:
    """A trial run, in which a learner may find out how long to train."""

    job: Job
    held_out: np.ndarray  # indices
    gain: Callable[[np.ndarray], float]  # from scores on those records to the utility above guessing
    sets_epochs: bool  # the model is privguard's own for tables, and the user chose none


@dataclass(frozen=True, eq=False)
class Learner(ABC, Generic[R]):
    """Makes and trains models of one design. Only the four abstract methods must be written."""

    family: ClassVar[str]  # its name, which a defense that changes training must have as its `suits`
    recipe_type: ClassVar[type[Recipe]] = Recipe
    bundle_file: ClassVar[str]  # what a bundle calls the model's file; its suffix picks the format
    needs_factory: ClassVar[bool] = False  # whether that file holds only weights, and not the design
    uses_gpu: ClassVar[bool] = False
    built_in: ClassVar[Mapping[str, tuple[Builder, str]]] = {}  # by name, with a line of help

    name: str
    make: Callable[[], Any]  # an untrained model
    sample: Any  # one that is never trained, to look at
    source: Any = None  # the user's factory, whose code is part of the cache's key
    train_fn: Callable[..., Any] | None = None  # the user's own training, in place of a recipe
    inherited: tuple[str, ...] = ()  # starting weights that the audited model has too, and that must be public
    lost_recipe: str | None = None  # what the audited model does not show of its training
    origin: Origin | None = None  # the pretrained model that it starts from

    @classmethod
    @abstractmethod
    def accepts(cls, model: Any) -> bool:
        """Whether the object, trained or not, is of this family."""

    @classmethod
    @abstractmethod
    def like(cls, trained: Any, fresh: "Learner | None") -> tuple[Self, Any]:
        """A learner of models like `trained` that owe nothing to its records, and `trained`, ready for queries.

        `fresh` is the learner that the user named beside it, if any.
        """

    @abstractmethod
    def fit(self, corpus: Corpus, recipe: R, job: Job, advance: Advance) -> Predictor:
        """One model, trained on `job.members`. It calls `advance` with shares that add up to 1."""

    @abstractmethod
    def predictor(self, model: Any, task: Task, columns: np.ndarray | None = None) -> Predictor: ...

    # What its models are

    @classmethod
    def task_name(cls, model: Any) -> str | None:
        """What it predicts, if it shows that."""
        return None

    def for_task(self, task: Task) -> Self:
        """A learner of models for that task, unless they cannot be."""
        return self

    @classmethod
    def is_of(cls, family: str) -> bool:
        """Whether that is its own family, or one that it derives from."""
        return any(vars(kind).get("family") == family for kind in cls.__mro__)

    def following(self, recipe: Recipe) -> Self:
        """A learner whose `make` gives the design of that recipe, where a recipe has a say in it."""
        return self

    def is_linear(self) -> bool:
        """Whether all that it learns is one linear map on fixed features, which its answers then give away."""
        return False

    def has_trees(self) -> bool:
        """Whether it splits on its members' values."""
        return False

    def identity(self, corpus: Corpus) -> tuple[Any, ...]:
        """All that decides what it trains, besides the corpus, the recipe and the job. It keys the cache."""
        return type(self), self.source, self.sample

    # What they take

    @classmethod
    def preprocessor(cls, build: Callable[[Shape], Any], dataset: Dataset, task: Task) -> Preprocessor:
        """How a model of the user's takes the records: as they are if it can. `build` makes it for a shape."""
        return next(array_preprocessors(dataset), Preprocessor(dataset, encoded=True))

    def from_encoder(self, encoded: np.ndarray) -> Features:
        """Its inputs, from what privguard's encoder gave."""
        return encoded.reshape(len(encoded), -1)

    # How they are trained

    def recipe(self, size: int, corpus: Corpus, **chosen: Any) -> R:
        """The undefended recipe for `size` records. `chosen` are the user's options, or None."""
        if given := [name for name, value in chosen.items() if value]:
            raise InputError(f"{flag_name(given[0])} is for torch models, and {self.name} is not one.")
        return cast(R, self.recipe_type(size=size))

    def settled(self, corpus: Corpus, recipe: R, pilot: Pilot) -> R:
        """With the length of training fixed, so that every model trains on all of its records and on no others."""
        return recipe

    def rehearse(self, corpus: Corpus, recipe: R) -> None:
        """Refuse what cannot work, before any real training."""

    def matched(self, trained: Predictor, inputs: Features, persons: np.ndarray) -> Self:
        """With what only the audited model's behaviour on its members shows of its training."""
        return self


class Batched(Learner[R]):
    """A learner that trains many models at once faster than one at a time."""

    @abstractmethod
    def fit_together(self, corpus: Corpus, recipe: R, jobs: Sequence[Job], advance: Advance) -> list[Predictor]: ...

    @abstractmethod
    def stack_height(self, corpus: Corpus, recipe: R, gpu_bytes: int = 0) -> int:
        """How many models `fit_together` should be given at once. `gpu_bytes` are free where it will run on a GPU."""

    @abstractmethod
    def trains_in_threads(self, corpus: Corpus, recipe: R) -> bool:
        """Whether several stacks can train at once in one process."""


class Rebuildable(Learner[R]):
    """A learner whose models' weights are cached, so that a later query needs no new training."""

    @abstractmethod
    def weights(self, predictor: Predictor) -> Arrays | None:
        """What `rebuild` needs, if that is worth keeping."""

    @abstractmethod
    def rebuild(self, corpus: Corpus, recipe: R, job: Job, weights: Arrays) -> Predictor: ...
