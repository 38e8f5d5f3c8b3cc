"""The file of the trees that `dp-trees` trains."""

from pathlib import Path
from typing import Any

import safetensors.numpy

from privguard.errors import InputError
from privguard.models.adoption import AuditedModel
from privguard.models.formats.base import Format
from privguard.models.learners.random_trees import TreesLearner
from privguard.models.pretrained.features import Extraction
from privguard.settings.audit import AuditSettings
from privguard.training.dp.trees import Trees


class TreesFile(Format):
    suffixes = (".safetensors",)

    def opens(self, path: Path, head: bytes) -> bool:
        return path.name == TreesLearner.bundle_file

    def read(self, path: Path, trusted: bool) -> Any:
        return Trees(**safetensors.numpy.load_file(path))

    def write(self, model: Any, suffix: str) -> bytes | None:
        return safetensors.numpy.save(vars(model)) if self.owns(model) else None

    def owns(self, model: Any) -> bool:
        return isinstance(model, Trees)

    def adopt(self, model: Any, settings: AuditSettings, extraction: Extraction) -> AuditedModel:
        raise InputError("These trees read what their bundle's encoder gives them. Audit the whole bundle.")
