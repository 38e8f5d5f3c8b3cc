"""The files of Keras and TensorFlow. They are known only so that they can be refused by name."""

from pathlib import Path
from typing import Any

from privguard.data.kinds import ASSESSED
from privguard.errors import InputError
from privguard.models.formats.base import Format

_HDF5 = b"\x89HDF"
_IN_A_FOLDER = ("saved_model.pb", "model.weights.h5")


class Keras(Format):
    def opens(self, path: Path, head: bytes) -> bool:
        if path.is_dir():
            return any((path / name).is_file() for name in _IN_A_FOLDER)
        return path.suffix.lower() in (".keras", ".pb", ".tflite") or head.startswith(_HDF5)

    def read(self, path: Path, trusted: bool) -> Any:
        raise InputError(
            f"{path} is a model of Keras or TensorFlow, whose files privguard cannot open. {ASSESSED} "
            "If it is one of those, give its outputs as --predictions."
        )
