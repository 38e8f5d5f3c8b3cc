"""The shape of an exporter: one kind of file that production loads, with neither privguard nor torch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from privguard.bundle.bundle import Bundle
from privguard.data import Dataset, Encoder
from privguard.defenses import Stack
from privguard.errors import InputError
from privguard.releasing.design import Design
from privguard.releasing.export.agreement import asked_about, disagreement
from privguard.tasks import ScoreKind


@dataclass(frozen=True, eq=False)
class Exporter(ABC):
    """`original` is the model that the export replaces, if its file had this format. Only its interface may be read."""

    name: ClassVar[str]  # for --format
    file: ClassVar[str]  # what it is called under export/
    advice: ClassVar[str] = ""  # for a file whose answers are not the bundle's

    original: Any = None

    def expressible(self, encoder: Encoder) -> Encoder:
        """The encoder to train behind, without the distinctions that the format cannot make."""
        return encoder

    @abstractmethod
    def check(self, design: Design, stack: Stack) -> None:
        """Refuse a model that the format cannot hold, before it is trained."""

    @abstractmethod
    def write(self, bundle: Bundle) -> dict[str, bytes]:
        """By their paths under export/. It sees no record, so it can hold nothing that the bundle does not."""

    @abstractmethod
    def answers(self, path: Path, bundle: Bundle, records: Dataset) -> np.ndarray:
        """As production would get them from that file and the raw columns.

        They have the form of the bundle's `predict_proba`, or of its `predict` in regression.
        """

    def fault(self, path: Path, bundle: Bundle, records: Dataset) -> str | None:
        """How that file's answers on these records differ from the bundle's, if they do."""
        records = asked_about(bundle, records)
        return disagreement(self.answers(path, bundle, records), bundle, records, self.tolerance(bundle))

    def tolerance(self, bundle: Bundle) -> float:
        """By how much a probability may differ from the bundle's, or a prediction in deviations of the label."""
        return 1e-4

    def refusal(self, reason: str) -> InputError:
        return InputError(f"--format {self.name} cannot hold this model: {reason}.")

    def check_no_output_defense(self, stack: Stack) -> None:
        if stack.outputs:
            raise self.refusal(f"{stack.outputs[0].name} changes the answers, and has no place in the file")


def as_answers(outputs: np.ndarray, kind: ScoreKind, bundle: Bundle) -> np.ndarray:
    """What a file gave, with a column for each of the bundle's classes."""
    task = bundle.predictor.task
    outputs = np.asarray(outputs, np.float64)
    if bundle.manifest.label_scale or (kind == "probabilities" and not task.class_count):
        return outputs
    return task.answers(task.scores(outputs, kind, bundle.predictor.columns), kind)


def output_names(bundle: Bundle) -> list[str]:
    """The class or the label that each of the file's outputs stands for. Regression has none."""
    manifest = bundle.manifest
    return [manifest.classes[at] for at in manifest.outputs] if manifest.classes else []
