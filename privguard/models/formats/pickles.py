"""The refusal to open a file that can run code."""

from pathlib import Path

from privguard.errors import InputError

PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".p", ".sav")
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


def is_pickle(path: Path, head: bytes) -> bool:
    return path.suffix.lower() in PICKLE_SUFFIXES or head.startswith(_STARTS)


def untrusted_pickle(path: Path) -> InputError:
    return InputError(
        f"{path} is a pickle, and loading one runs whatever code is in it. If you trust the file, add "
        "--trust-pickle. Or save the model with skops, safetensors or torch.save(model.state_dict())."
    )
