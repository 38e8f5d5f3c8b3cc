"""The shape of a format: one kind of file in which a trained model is stored."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch

from privguard.errors import InputError
from privguard.models.adoption import AuditedModel, adopt
from privguard.models.learners.estimators import EstimatorLearner
from privguard.models.learners.networks import NetworkLearner
from privguard.models.model_spec import ModelSpec
from privguard.models.original import Original, OriginalEstimator
from privguard.models.pretrained.features import Extraction
from privguard.settings.audit import AuditSettings


class Format(ABC):
    """One whose files give a model of one of the families needs only `opens` and `read`."""

    suffixes: tuple[str, ...] = ()  # those that `write` may know

    @abstractmethod
    def opens(self, path: Path, head: bytes) -> bool:
        """Whether the file or the folder is in this format. `head` is a file's first bytes."""

    @abstractmethod
    def read(self, path: Path, trusted: bool) -> Any:
        """The trained model. Damage is refused, and nothing in the file may run unless it is `trusted`."""

    def write(self, model: Any, suffix: str) -> bytes | None:
        """A file that `read` opens, or None if it cannot store that model under that one of its `suffixes`."""
        return None

    def original(self, path: Path, trained: Any) -> Original:
        """What `read` gave, as the pattern for new models."""
        if EstimatorLearner.accepts(trained):
            return OriginalEstimator.of(path, trained)
        if not isinstance(trained, torch.nn.Module):
            raise InputError(
                f"{path} holds weights alone, and no recipe. Give the function that builds their module, as "
                "--model file.py:factory, with --format onnx."
            )
        untrained = NetworkLearner.like(trained, None)[0]
        spec = ModelSpec(untrained.name, lambda shape, outputs: untrained.make())
        return Original(path, spec, "onnx", lost="how it was trained")

    def owns(self, model: Any) -> bool:
        """Whether it is `adopt` here that takes this object in, and not the object's family alone."""
        return False

    def adopt(self, model: Any, settings: AuditSettings, extraction: Extraction) -> AuditedModel:
        """With its records, and a learner of references. `extraction` runs any pretrained backbone."""
        return adopt(model, settings)
