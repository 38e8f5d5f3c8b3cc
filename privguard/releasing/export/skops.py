"""A scikit-learn estimator or Pipeline, as skops stores it."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from privguard.bundle.bundle import Bundle
from privguard.data import Dataset
from privguard.data.names import listed
from privguard.defenses import Stack
from privguard.frameworks.contents import parts
from privguard.frameworks.random_maps import SameMap
from privguard.models.formats.skops import load_skops, skops_bytes
from privguard.models.learners.estimators import EstimatorLearner
from privguard.releasing.design import Design
from privguard.releasing.export.base import Exporter, as_answers
from privguard.releasing.export.interface import changed_interface

_NOT_IN_PRODUCTION = ("privguard.", "torch.")


class SkopsExporter(Exporter):
    name = "skops"
    file = "model.skops"

    def check(self, design: Design, stack: Stack) -> None:
        self.check_no_output_defense(stack)
        if not isinstance(design.learner, EstimatorLearner):
            raise self.refusal(f"{design.learner.name} is no scikit-learn estimator. Use --format onnx")
        if design.preprocessor.encoded:
            raise self.refusal(
                f"{design.learner.name} reads the records through privguard's encoder, which is no step of "
                "scikit-learn's. Use --format onnx, or give --model a Pipeline that encodes the table itself"
            )
        if change := changed_interface(self.original, design.corpus.features):
            raise self.refusal(change)
        self._content(design.learner.sample)

    def write(self, bundle: Bundle) -> dict[str, bytes]:
        return {self.file: self._content(bundle.model)}

    def answers(self, path: Path, bundle: Bundle, records: Dataset) -> np.ndarray:
        opened = bundle.learner.predictor(load_skops(path, trusted=True), bundle.predictor.task)
        return as_answers(opened.outputs(bundle.encode(records.features)), opened.kind, bundle)

    def _content(self, estimator: Any) -> bytes:
        import skops.io  # slow to import

        content = skops_bytes(_with_plain_maps(estimator))
        types = skops.io.get_untrusted_types(data=content)
        if needed := [name for name in types if name.startswith(_NOT_IN_PRODUCTION)]:
            raise self.refusal(f"it holds {listed(needed, 3)}, which production would have to import")
        return content


def _with_plain_maps(estimator: Any) -> Any:
    """A copy with scikit-learn's own random feature maps, out of the wrappers that kept them as they were drawn."""
    wrappers = [part for _, part in parts(estimator) if isinstance(part, SameMap)]
    return deepcopy(estimator, {id(part): getattr(part, "map_", part.drawn.estimator) for part in wrappers})
