"""A boosting library's own files. They are known by their first bytes, whatever their names."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from privguard.frameworks.libraries import Library, library_of
from privguard.models.formats.base import Format


@dataclass
class BoosterFile(Format):
    suffixes = (".txt", ".lgb", ".model", ".json", ".ubj", ".cbm")

    library: Library

    def opens(self, path: Path, head: bytes) -> bool:
        return self.library.wrote(head)

    def read(self, path: Path, trusted: bool) -> Any:
        return self.library.read(path)

    def write(self, model: Any, suffix: str) -> bytes | None:
        return self.library.file_bytes(model, suffix) if library_of(model) is self.library else None
