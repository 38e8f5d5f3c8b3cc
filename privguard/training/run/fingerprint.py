"""Hashing a user's model by what is in memory: its code, the values that the code reads, and its settings.

Files are not trusted to say what ran, since one can change after it was imported. `pickle` reads the values, and this
module reads the code, which no library does well enough. `joblib.hash` and `dask.tokenize` know an importable function
only by its name. cloudpickle misses what a function imports in its body, and writes a user's class or a tensor
differently in each process.
"""

import dis
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path, PurePath
from types import (
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import torch

# These and the standard library are known by name and version. All other code is read.
_LIBRARIES = {"torch", "torchvision", "sklearn", "numpy", "scipy", "pandas", "xgboost", "lightgbm", "catboost"}
_BOOKKEEPING = re.compile(
    r"__(dict|weakref|module|annotations|slotnames|builtins|loader|spec|file|cached|path|warningregistry)__|_abc_impl"
)
_READS_OUTSIDE = re.compile(r"environ|getenv|argv|open|load|loadtxt|genfromtxt|fromfile|read_\w+|import_module")
_FINDS_BY_NAME = {"globals", "eval", "exec", "__import__"}
_LOADS_GLOBAL = {"LOAD_GLOBAL", "LOAD_NAME"}
_PLAIN = {type(None), bool, int, float, str, bytes, tuple, list, dict}
_PROTOCOL = 4


class _Unreadable(Exception):
    """The model depends on something that may change unseen, such as a file or compiled code."""


def fingerprint(*things: Any) -> str | None:
    """SHA-256 of `things`, or None if some part of them cannot be read and so must not be cached."""
    hasher = _Hasher()
    try:
        hasher.dump(things)
    except Exception:  # an object may refuse to be pickled with any error
        return None
    return hasher.digest.hexdigest()


class _Hasher(pickle.Pickler):
    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self._seen: dict[int, tuple[int, Any]] = {}
        super().__init__(SimpleNamespace(write=self.digest.update), _PROTOCOL)
        self.fast = True  # or the bytes would depend on which equal strings are one object

    def persistent_id(self, thing: Any) -> Any:
        """What pickle writes in place of `thing`, or None for the thing itself."""
        if type(thing) in _PLAIN:
            return None
        if type(thing) in (set, frozenset):
            return sorted(thing, key=repr)
        if id(thing) in self._seen:
            return self._seen[id(thing)][0]
        self._seen[id(thing)] = len(self._seen), thing  # kept, so that its id is not reused
        return _contents(thing)


def _library(module: str) -> str | None:
    """Its name and version, or None if its code must be read."""
    root = module.partition(".")[0]
    if root in _LIBRARIES or root == "privguard" or _is_standard(root):
        return f"{module} {getattr(sys.modules.get(root), '__version__', '')}"
    return None


def _is_standard(root: str) -> bool:
    """A user's `wave.py` can take the place of the standard library's."""
    file = getattr(sys.modules.get(root), "__file__", None) or ""
    is_users = file.endswith(".py") and not Path(file).is_relative_to(Path(os.__file__).parent)
    return root in sys.stdlib_module_names and not is_users


def _contents(thing: Any) -> Any:
    if isinstance(thing, PurePath | MethodDescriptorType | WrapperDescriptorType):
        raise _Unreadable
    if isinstance(thing, ModuleType):
        return _library(thing.__name__) or _members(thing)
    if isinstance(thing, type):
        return thing.__qualname__, _library(thing.__module__) or (type(thing), thing.__bases__, _members(thing))
    if isinstance(thing, FunctionType):
        return _function(thing)
    if isinstance(thing, CodeType):
        arguments = thing.co_argcount, thing.co_kwonlyargcount, thing.co_varnames, thing.co_flags
        return arguments, thing.co_code, thing.co_consts, thing.co_names, thing.co_exceptiontable
    if isinstance(thing, MethodType):
        return thing.__func__, thing.__self__
    if isinstance(thing, staticmethod | classmethod):
        return type(thing), thing.__func__
    if isinstance(thing, property):
        return thing.fget, thing.fset
    if isinstance(thing, MappingProxyType):
        return dict(thing)
    if isinstance(thing, torch.Tensor):  # its pickle holds its address
        content = thing.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
        return type(thing), thing.dtype, tuple(thing.shape), thing.requires_grad, content
    if isinstance(thing, torch.nn.Module):  # one with a parametrization refuses to be pickled
        return type(thing), vars(thing)
    return None if _library(getattr(thing, "__module__", None) or "builtins") else _instance(thing)


def _members(holder: ModuleType | type) -> dict[str, Any]:
    return {name: value for name, value in vars(holder).items() if not _BOOKKEEPING.fullmatch(name)}


def _instance(thing: Any) -> Any:
    """What pickle would save of a user's object, and the attributes that its `__getstate__` may leave out."""
    saved = thing.__reduce_ex__(_PROTOCOL)
    if isinstance(saved, str):  # only its name
        raise _Unreadable
    items = [list(iterator or ()) for iterator in saved[3:5]]
    return type(thing), getattr(thing, "__dict__", None), saved[:3], items


def _function(function: FunctionType) -> Any:
    """Its code, and the values that it reads. A library's function may be a decorator that holds the user's."""
    code = function.__code__
    if _READS_OUTSIDE.fullmatch(function.__name__):
        raise _Unreadable
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    if library := _library(function.__globals__["__name__"]):
        return library, code.co_qualname, closure
    defaults = function.__defaults__, function.__kwdefaults__
    return code, closure, defaults, vars(function), list(_values_read(code, function.__globals__))


def _values_read(code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    """The globals that the code reads, and what it imports."""
    if any(map(_READS_OUTSIDE.fullmatch, code.co_names)):
        raise _Unreadable
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            dots, names = steps[at - 2].argval, steps[at - 1].argval
            yield _imported(resolve_name("." * dots + step.argval, namespace.get("__package__")), names)
        elif step.opname in _LOADS_GLOBAL and step.argval in namespace:
            yield step.argval, namespace[step.argval]
        elif step.opname in _LOADS_GLOBAL and step.argval in _FINDS_BY_NAME:
            raise _Unreadable
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _values_read(constant, namespace)


def _imported(module: str, names: tuple[str, ...] | None) -> list[Any]:
    """What `import module` or `from module import names` gives. This fails if it has not been imported yet."""
    if _library(module):
        return []
    if names:
        return [getattr(sys.modules[module], name) for name in names]
    return [sys.modules[module.partition(".")[0]], sys.modules[module]]
