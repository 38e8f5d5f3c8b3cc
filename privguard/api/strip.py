"""`strip`: a copy of a tree model without its training statistics."""

from os import PathLike
from pathlib import Path
from typing import Any

from privguard.bundle.bundle import is_bundle
from privguard.errors import InputError, blame
from privguard.frameworks.libraries import as_estimator
from privguard.models.formats import model_bytes, read_model
from privguard.models.trees.strip import MOST_FACTOR, stripped


def strip(model: Any, *, out: str | PathLike[str] | None = None, factor: float = 1, trust_pickle: bool = False) -> Any:
    """Make a copy of a fitted tree model without its exact training statistics.

    Its counts and covers get noise and its leaves are rounded. Probabilities move by under 0.005, and a regressor's
    predictions by under 2% of their standard deviation.

    Args:
        model: A fitted tree model, or the path of a file that holds one.
        out: A new file to save the copy in. Its suffix picks the format: .skops, a pickle such as .pkl, or the
            library's own. No file is replaced.
        factor: Round the leaves this many times as coarsely, from 1 to 100. That hides more, and moves answers more.
        trust_pickle: Open a file that can run code.

    Returns:
        The stripped copy.

    Example:
        >>> privguard.strip("model.txt", out="stripped.txt")
    """
    if not 1 <= factor <= MOST_FACTOR:
        raise InputError(f"--factor must lie between 1 and {MOST_FACTOR}.")
    if out is not None and Path(out).exists():
        raise InputError(f"{out} exists, and stripping cannot be undone. Name a new file.")
    if isinstance(model, str | PathLike):
        if is_bundle(Path(model)):
            raise InputError(f"{model} is a bundle. Train it again with --defense strip.")
        model = read_model(Path(model), trust_pickle)
    copy = stripped(as_estimator(model), factor)
    if out is not None:
        file = Path(out)
        with blame(f"Cannot write {file}"):
            content = model_bytes(copy, str(file))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
    return copy
