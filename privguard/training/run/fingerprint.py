"""Hashing a user's model by what is in memory: its code, the values that the code reads, and its settings.

Files are not trusted to say what ran, since one can change after it was imported.
"""

import dis
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator

# These are known by name and version. All other code is read.
_LIBRARIES = {"torch", "torchvision", "sklearn", "numpy", "scipy", "pandas", "xgboost", "lightgbm", "privguard"}
_BOOKKEEPING = {"__dict__", "__weakref__", "__module__", "__annotations__", "__slotnames__", "_abc_impl"}
_READS_OUTSIDE = {"environ", "getenv", "open", "read_text", "read_bytes", "read_csv", "load", "loadtxt", "argv"}
_MOST_PARTS = 200_000


class _Opaque(Exception):
    """Some part of the model cannot be read."""


def fingerprint(*things: Any) -> str | None:
    """SHA-256 of `things`, or None if some part of them cannot be read and so must not be cached."""
    digest = hashlib.sha256()
    try:
        for count, part in enumerate(_parts(things, {})):
            if count > _MOST_PARTS:
                return None
            data = part if isinstance(part, bytes) else part.encode(errors="backslashreplace")
            digest.update(len(data).to_bytes(8) + data)
    except (_Opaque, RecursionError):
        return None
    return digest.hexdigest()


def _library(module: str | None) -> str | None:
    root = (module or "builtins").partition(".")[0]
    if root in _LIBRARIES or (root in sys.stdlib_module_names and root != "__main__"):
        return f"{module} {getattr(sys.modules.get(root), '__version__', '')}"
    return None


def _parts(thing: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[str | bytes]:
    if thing is None or isinstance(
        thing, int | float | str | bytes | range | slice | np.generic | np.dtype | torch.dtype
    ):
        yield repr(thing)
    elif isinstance(thing, PurePath):
        raise _Opaque  # the file behind it may change
    elif isinstance(thing, torch.Tensor):
        yield f"{thing.dtype} {thing.shape} {thing.requires_grad}"
        yield thing.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
    elif isinstance(thing, np.ndarray):
        yield f"{thing.dtype} {thing.shape}"
        yield from _parts(thing.tolist(), seen) if thing.dtype == object else [thing.tobytes()]
    elif isinstance(thing, set | frozenset):
        yield from _parts(sorted(thing, key=repr), seen)
    elif isinstance(thing, list | tuple | Mapping):
        yield f"{type(thing).__name__} {len(thing)}"
        for item in thing.items() if isinstance(thing, Mapping) else thing:
            yield from _parts(item, seen)
    elif id(thing) in seen:
        yield f"again {seen[id(thing)][0]}"
    else:
        seen[id(thing)] = len(seen), thing  # kept, so that its id is not reused
        yield from _parts(_contents(thing), seen)


def _contents(thing: Any) -> Any:
    if isinstance(thing, ModuleType):
        return _library(thing.__name__) or {name: value for name, value in vars(thing).items() if name[:2] != "__"}
    if isinstance(thing, partial):
        return thing.func, thing.args, thing.keywords
    if isinstance(thing, MethodType):
        return thing.__func__, thing.__self__
    if isinstance(thing, staticmethod | classmethod):
        return thing.__func__
    if isinstance(thing, property):
        return thing.fget
    if isinstance(thing, CodeType):
        return thing.co_code, thing.co_consts, thing.co_names
    if isinstance(thing, type | FunctionType | BuiltinFunctionType | np.ufunc):
        if library := _library(getattr(thing, "__module__", "numpy")):
            return library, getattr(thing, "__qualname__", thing.__name__)
        if isinstance(thing, FunctionType):
            return _function(thing)
        if isinstance(thing, type):
            return thing.__bases__, {name: value for name, value in vars(thing).items() if name not in _BOOKKEEPING}
    if isinstance(thing, FrozenEstimator):  # what it learned is used as it is
        return type(thing.estimator), vars(thing.estimator)
    if hasattr(thing, "get_params") and not isinstance(thing, torch.nn.Module):
        return type(thing), thing.get_params(deep=False)
    if isinstance(thing, torch.nn.Module) or (hasattr(thing, "__dict__") and not _library(type(thing).__module__)):
        return type(thing), vars(thing)
    if type(thing).__module__.startswith("sklearn") and hasattr(thing, "__dict__"):
        return type(thing), vars(thing)
    raise _Opaque


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _function(function: FunctionType) -> Any:
    """Its code, and the values and modules that it reads."""
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    for step in _instructions(function.__code__):
        if step.opname == "IMPORT_NAME" and not _library(step.argval):
            if step.argval not in sys.modules:
                raise _Opaque
            values.append(sys.modules[step.argval])
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__:
            values.append(function.__globals__[step.argval])
        elif step.opname.startswith("LOAD_") and isinstance(step.argval, str) and step.argval in _READS_OUTSIDE:
            raise _Opaque
    source = ""
    with suppress(OSError, SyntaxError):
        source = inspect.getsource(function)
    return source, function.__code__, function.__defaults__, function.__kwdefaults__, values
