"""`strip`: a copy of a tree model without its training statistics."""

import pickle
from os import PathLike
from pathlib import Path
from typing import Any

from privguard.bundle.bundle import is_bundle
from privguard.errors import InputError, blame
from privguard.frameworks.libraries import as_estimator, library_of
from privguard.models.families import read_model
from privguard.models.formats.pickles import PICKLE_SUFFIXES
from privguard.models.formats.skops import skops_bytes
from privguard.models.trees.strip import stripped

_BOOSTERS_SUFFIXES = (".txt", ".lgb", ".model", ".json", ".ubj")


def strip(model: Any, *, out: str | PathLike[str] | None = None, trust_pickle: bool = False) -> Any:
    """Return a copy of a fitted tree model, or of the one in a file, without its exact training statistics.

    Its counts and covers get noise and its leaves are rounded. Probabilities move by under 0.005, and a regressor's
    predictions by under 2% of their standard deviation. With `out=` it is saved by the suffix: as .skops, as a pickle
    such as .pkl, or in its library's own format. No file is replaced.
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
            content = _file_bytes(copy, file)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
    return copy


def _file_bytes(model: Any, file: Path) -> bytes:
    suffix = file.suffix.lower()
    if suffix == ".skops":
        return skops_bytes(model)
    if suffix in PICKLE_SUFFIXES:
        return pickle.dumps(model)
    library = library_of(model)
    if library and (content := library.file_bytes(model, suffix)):
        return content
    own = [name for name in _BOOSTERS_SUFFIXES if library and library.file_bytes(model, name)]
    raise InputError(
        f"The suffix of {file} names no format that a {type(model).__name__} can be saved in. End it in "
        f"{', '.join([*own, '.skops'])}; or for a pickle, in {', '.join(PICKLE_SUFFIXES)}."
    )
