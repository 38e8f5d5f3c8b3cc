"""The shape of an exporter: one kind of file that production loads, with neither privguard nor torch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from privguard.bundle.bundle import Bundle
from privguard.data import Dataset
from privguard.defenses import Stack
from privguard.releasing.design import Design


@dataclass(frozen=True, eq=False)
class Exporter(ABC):
    """`original` is the model that the export replaces, if its file had this format. Only its interface may be read."""

    name: ClassVar[str]  # for --format
    file: ClassVar[str]  # what it is called under export/

    original: Any = None

    @abstractmethod
    def check(self, design: Design, stack: Stack) -> None:
        """Refuse a model that the format cannot hold, before it is trained."""

    @abstractmethod
    def write(self, bundle: Bundle) -> dict[str, bytes]:
        """By their paths under export/. It sees no record, so it can hold nothing that the bundle does not."""

    @abstractmethod
    def answers(self, path: Path, bundle: Bundle, records: Dataset) -> np.ndarray:
        """As production would get them from that file and the raw columns, in the form of the bundle's own."""
