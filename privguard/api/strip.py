"""`strip`: a copy of a tree model without its training statistics."""

import pickle
from os import PathLike
from pathlib import Path
from typing import Any

from privguard.bundle.bundle import is_bundle
from privguard.errors import InputError, blame
from privguard.models.families import read_model
from privguard.models.skops_file import skops_bytes
from privguard.models.strip import stripped


def strip(model: Any, *, out: str | PathLike[str] | None = None, trust_pickle: bool = False) -> Any:
    """Return a copy of a fitted tree model, or of the one in a file, without its counts, covers and impurities.

    Its leaves are rounded, and its probabilities move by under 0.005. With `out=` it is saved as a .skops file or,
    under any other suffix, as a pickle that joblib opens too. No file is replaced.
    """
    if out is not None and Path(out).exists():
        raise InputError(f"{out} exists, and stripping cannot be undone. Name a new file.")
    if isinstance(model, str | PathLike):
        if is_bundle(Path(model)):
            raise InputError(f"{model} is a bundle. Train it again with --defense strip.")
        model = read_model(Path(model), trust_pickle)
    copy = stripped(model)
    if out is not None:
        file = Path(out)
        with blame(f"Cannot write {file}"):
            content = skops_bytes(copy) if file.suffix.lower() == ".skops" else pickle.dumps(copy)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
    return copy
