"""What the exporters to a boosting library's own file share."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from privguard.bundle.bundle import Bundle
from privguard.data import Dataset, Date, Encoder, Features, Text
from privguard.data.names import listed
from privguard.defenses import Stack
from privguard.errors import InputError, blame
from privguard.frameworks.libraries import Library, library_of
from privguard.models.formats import model_bytes
from privguard.models.learners.estimator_predictors import name_of
from privguard.models.learners.estimators import EstimatorLearner
from privguard.releasing.design import Design
from privguard.releasing.export.base import Exporter, as_answers
from privguard.releasing.export.columns import RawColumn, raw_columns, raw_table, without_missing_category
from privguard.releasing.export.folding import FoldedTrees, can_fold, folded
from privguard.releasing.export.interface import changed_interface, changed_types


class BoosterExporter(Exporter):
    """It writes a model that the library itself trained."""

    library: ClassVar[type[Library]]

    def check(self, design: Design, stack: Stack) -> None:
        self.check_no_output_defense(stack)
        if design.preprocessor.encoded and self._is_its_own(design.learner.sample):
            raise self.refusal(
                f"{design.learner.name} cannot take this table as it is, and its file has no place for privguard's "
                "encoder. Tell the estimator which columns are categories, and leave out or convert any dates"
            )
        self.check_estimator(design.learner.sample)
        if change := changed_interface(self.original, design.corpus.features):
            raise self.refusal(change)

    def check_estimator(self, model: Any) -> None:
        """Fitted or not."""
        if not self._is_its_own(model):
            raise self._foreign(model)
        parameters = model.get_params()
        if any(not isinstance(parameters.get(name), str | None) for name in ("objective", "loss_function")):
            raise self.refusal("its objective is your own code, which the file cannot store")

    def write(self, bundle: Bundle) -> dict[str, bytes]:
        self.check_estimator(bundle.model)  # --train-fn may have returned another
        return {self.file: self.content(bundle)}

    def content(self, bundle: Bundle) -> bytes:
        return model_bytes(bundle.model, self.file)

    def answers(self, path: Path, bundle: Bundle, records: Dataset) -> np.ndarray:
        return as_answers(self.outputs(path, self.inputs(bundle, records), bundle), "probabilities", bundle)

    def inputs(self, bundle: Bundle, records: Dataset) -> Features:
        return bundle.encode(records.features)

    @abstractmethod
    def outputs(self, path: Path, inputs: Features, bundle: Bundle) -> np.ndarray:
        """The probabilities or the predictions, from the library alone."""

    def _is_its_own(self, model: Any) -> bool:
        return isinstance(library_of(model), self.library)

    def _foreign(self, model: Any) -> InputError:
        if not EstimatorLearner.accepts(model):
            return self.refusal("that library did not train it. Use --format onnx")
        if name_of(model) != type(model).__name__:
            return self.refusal("the file has no place for a Pipeline's other steps. Use --format skops")
        return self.refusal(f"{name_of(model)} is not one of that library's models. Use --format skops or onnx")


class FoldingExporter(BoosterExporter):
    """It also writes privguard's own boosted trees, with the encoder folded into their splits."""

    advice = (
        "The library matches categories only as the file spells them, and reads no infinite number as missing. "
        "Write each category in one way, leave such numbers empty, or use --format onnx."
    )

    def expressible(self, encoder: Encoder) -> Encoder:
        return without_missing_category(encoder)

    def check(self, design: Design, stack: Stack) -> None:
        encoder = design.known.encoder
        if encoder is None or not can_fold(design.learner.sample):
            super().check(design, stack)
            return
        self.check_no_output_defense(stack)
        if not encoder.columns:
            raise self.refusal("the file takes tables, and these records are images. Use --format onnx")
        if unread := [column.name for column in encoder.columns if isinstance(column, Date | Text)]:
            raise self.refusal(
                f"the library reads neither dates nor free text, as in {listed(unread)}. Turn such a column into "
                "numbers, or leave it out with --drop"
            )
        columns = self.columns(encoder)
        if change := changed_types(self.original, columns):
            raise self.refusal(change)
        with blame(f"--format {self.name} cannot take these columns"):
            self.folded_content(FoldedTrees(columns, [], 1, "identity"))

    def write(self, bundle: Bundle) -> dict[str, bytes]:
        encoder = bundle.manifest.encoder
        if encoder is None or not can_fold(bundle.model):
            return super().write(bundle)
        return {self.file: self.folded_content(folded(bundle, self.columns(encoder)))}

    def inputs(self, bundle: Bundle, records: Dataset) -> Features:
        encoder = bundle.manifest.encoder
        return raw_table(self.columns(encoder), records) if encoder else super().inputs(bundle, records)

    def columns(self, encoder: Encoder) -> list[RawColumn]:
        return raw_columns(encoder, self.original)

    @abstractmethod
    def folded_content(self, trees: FoldedTrees) -> bytes: ...
