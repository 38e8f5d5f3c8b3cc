"""`strip`: a copy of a tree model without its training statistics."""

import pickle
from os import PathLike
from pathlib import Path
from typing import Any

from privguard.bundle.bundle import is_bundle
from privguard.errors import InputError, blame
from privguard.models.families import read_model
from privguard.models.libraries import as_estimator, library_of
from privguard.models.skops_file import skops_bytes
from privguard.models.strip import stripped


def strip(model: Any, *, out: str | PathLike[str] | None = None, trust_pickle: bool = False) -> Any:
    """Return a copy of a fitted tree model, or of the one in a file, without its counts, covers and impurities.

    Its leaves are rounded, and its probabilities move by under 0.005. With `out=` it is saved by the suffix: as
    .skops, as LightGBM's .txt, as XGBoost's .json or .ubj, or else as a pickle. No file is replaced.
    """
    if out is not None and Path(out).exists():
        raise InputError(f"{out} exists, and stripping cannot be undone. Name a new file.")
    if isinstance(model, str | PathLike):
        if is_bundle(Path(model)):
            raise InputError(f"{model} is a bundle. Train it again with --defense strip.")
        model = read_model(Path(model), trust_pickle)
    copy = stripped(as_estimator(model))
    if out is not None:
        file = Path(out)
        with blame(f"Cannot write {file}"):
            content = _file_bytes(copy, file.suffix.lower())
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
    return copy


def _file_bytes(model: Any, suffix: str) -> bytes:
    library = library_of(model)
    if library and (content := library.file_bytes(model, suffix)):
        return content
    return skops_bytes(model) if suffix == ".skops" else pickle.dumps(model)
