"""What `--model` names: a way to make untrained models, once the records' shape is known."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch

from privguard.data import Dataset
from privguard.data.encoding.preprocessor import Preprocessor, array_preprocessors
from privguard.data.readers.images import Framing
from privguard.errors import InputError, unknown
from privguard.models.base import Learner, Shape
from privguard.models.factories import call_factory, import_object
from privguard.models.learners import built_in_models, family_of
from privguard.paths import shareable
from privguard.tasks import Task
from privguard.training.modules import seeded


def is_pretrained(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("hf:", "timm:"))


@dataclass(frozen=True, eq=False)
class ModelSpec:
    is_pretrained: ClassVar[bool] = False

    name: str
    build: Callable[[Shape, int], Any]  # from a record's shape and the number of outputs
    factory: Any = None  # the user's
    built_in: bool = False
    framing: Framing | None = None  # how photos are brought to the size that it takes

    @classmethod
    def of(cls, source: Any, hidden: int = 128) -> "ModelSpec":
        """`source` is a built-in name, `module:factory`, `file.py:factory`, a factory, or an untrained model."""
        if isinstance(source, ModelSpec):
            return source
        if isinstance(source, torch.nn.Module):
            raise InputError(
                "Pass a function that builds the module, not the module: each model needs fresh weights. "
                "A trained one goes to audit, or to audit_updates as base=."
            )
        if isinstance(source, str) and ":" not in source:
            return cls._built_in(source, hidden)
        if is_pretrained(source):
            raise InputError(f"{source} is a pretrained model, which cannot be used here.")
        found = import_object(source) if isinstance(source, str) else source
        name = shareable(source) if isinstance(source, str) else getattr(found, "__name__", type(found).__name__)
        if family_of(found) and not callable(found):
            return cls(name, lambda shape, outputs: found)
        if not callable(found):
            raise InputError(f"{name} is neither a factory nor an estimator.")
        # A factory may hand out one shared backbone each time, which would carry members from model to model.
        return cls(name, lambda shape, outputs: deepcopy(call_factory(found, name, shape, outputs)), found)

    @property
    def is_ours(self) -> bool:
        """Whether privguard designs the model's outputs, which then suit any task."""
        return self.built_in or self.is_pretrained

    @classmethod
    def _built_in(cls, name: str, hidden: int) -> "ModelSpec":
        models = built_in_models()
        if name.lower() not in models and Path(name).is_file():
            raise InputError(f"{name} is a file, and here --model must make untrained models. Give file.py:factory.")
        if name.lower() not in models:
            raise unknown("model", name, [*models, "hf:NAME", "timm:NAME", "file.py:factory"])
        builder, _ = models[name.lower()]
        return cls(name.lower(), lambda shape, outputs: builder(shape, outputs, hidden), built_in=True)

    def task_name(self) -> str | None:
        """A factory may not work for the shape that it is tried with here. The label then decides."""
        sample = None
        with suppress(InputError), seeded(0, torch.device("cpu")):
            sample = None if self.is_ours else self.build((1,), 2)
        return family.task_name(sample) if (family := family_of(sample)) else None

    def learner(self, shape: Shape, outputs: int) -> Learner:
        make = partial(self.build, tuple(shape), outputs)
        with seeded(0, torch.device("cpu")):
            sample = make()
        family = family_of(sample)
        if family is None:
            raise InputError(f"{self.name} gave a {type(sample).__name__}, not a torch module or an estimator.")
        return family(self.name, make, sample, self.factory)

    def preprocessor(self, dataset: Dataset, task: Task) -> Preprocessor:
        """A built-in model takes encoded records. One of the user's takes them as they are, if it can."""
        if self.built_in:
            return Preprocessor(dataset, encoded=True)
        family = self.family(dataset, task)
        return family.preprocessor(lambda shape: self.learner(shape, task.outputs).sample, dataset, task)

    def family(self, dataset: Dataset, task: Task) -> type[Learner]:
        """A factory must be called to see what it makes, and may work for only one of the records' shapes."""
        shapes = [preprocessor.layout.shape for preprocessor in array_preprocessors(dataset) if preprocessor.layout]
        failures = []
        for shape in shapes or [dataset.features.shape[1:]]:
            try:
                return type(self.learner(shape, task.outputs))
            except InputError as error:
                failures.append(error)
        raise failures[0]
