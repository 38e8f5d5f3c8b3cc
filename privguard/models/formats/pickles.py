"""Pickles, which can run code, and so open only if the user trusts them."""

import pickle
from pathlib import Path
from typing import Any

import joblib

from privguard.errors import InputError
from privguard.models.formats.base import Format

# A pickle's own, and those of joblib's compressions.
_STARTS = (
    b"\x80",
    b"\x78\x01",
    b"\x78\x5e",
    b"\x78\x9c",
    b"\x78\xda",
    b"\x1f\x8b",
    b"BZh",
    b"\xfd7zXZ",
    b"\x5d\x00",
    b"\x04\x22\x4d\x18",
)


class Pickle(Format):
    suffixes = (".pkl", ".pickle", ".joblib", ".p", ".sav")

    def opens(self, path: Path, head: bytes) -> bool:
        return path.suffix.lower() in self.suffixes or head.startswith(_STARTS)

    def read(self, path: Path, trusted: bool) -> Any:
        if not trusted:
            raise untrusted_pickle(path)
        return joblib.load(path)

    def write(self, model: Any, suffix: str) -> bytes:
        return pickle.dumps(model)


def untrusted_pickle(path: Path) -> InputError:
    return InputError(
        f"{path} is a pickle, and loading one runs whatever code is in it. If you trust the file, add "
        "--trust-pickle. Or save the model with skops, safetensors or torch.save(model.state_dict())."
    )
