"""Finding and calling the user's own model factory."""

import importlib
import importlib.util
import inspect
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from privguard.errors import InputError, blame, unknown


def import_object(spec: str) -> Any:
    """What `module:name` or `file.py:name` refers to. This runs that module, as any import does."""
    where, _, name = spec.rpartition(":")
    path = Path(where)
    if path.suffix == ".py" and not path.is_file():
        raise InputError(f"Cannot find the file {where}, named in '{spec}'.")
    # The module's neighbours must be importable too, as when it runs as a script.
    folder = str(path.resolve().parent if path.suffix == ".py" else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    with blame(f"Importing {where} failed"):
        if path.suffix == ".py":
            found = importlib.util.spec_from_file_location(f"_privguard_user_{path.stem}", path)
            assert found and found.loader
            module = sys.modules[found.name] = importlib.util.module_from_spec(found)
            found.loader.exec_module(module)
        else:
            module = importlib.import_module(where)
    if not hasattr(module, name):
        raise unknown(f"name in {where}:", name, [key for key in vars(module) if not key.startswith("_")])
    return getattr(module, name)


def find_function(source: Any, option: str) -> Any:
    """`source` is None, a function, or `file.py:name`."""
    found = import_object(source) if isinstance(source, str) and ":" in source else source
    if found is not None and not callable(found):
        raise InputError(f"--{option} must be a function of (model, x, y), or file.py:name of one.")
    return found


def call_factory(factory: Callable[..., Any], name: str, shape: tuple[int, ...], classes: int) -> Any:
    """Call it with whichever of `input_shape`, `in_features` and `num_classes` it takes."""
    offered = {"input_shape": shape, "in_features": math.prod(shape), "num_classes": classes}
    parameters = inspect.signature(factory).parameters
    for key, parameter in parameters.items():
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if key not in offered and parameter.default is parameter.empty and not variadic:
            raise InputError(
                f"The factory {name} requires '{key}'. A factory takes no arguments, or any of "
                "input_shape, in_features and num_classes."
            )
    with blame(f"The factory {name} failed"):
        return factory(**{key: value for key, value in offered.items() if key in parameters})
