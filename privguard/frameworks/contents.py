"""Everything that a fitted object stores, found as serialising it would find it."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from itertools import pairwise
from numbers import Real
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.utils.metaestimators import _BaseComposition
from torch import nn

from privguard.errors import InputError
from privguard.frameworks.boosters import xgboost_json

_DEEPEST = 1000  # pickle gives up sooner
_MOST_ATTRIBUTES = 200  # an object with more is used as a dictionary
_SCALARS = (str, bytes, bytearray, Real, np.generic, date)
_SEQUENCES = (list, tuple, set, frozenset, deque)

Children = Iterator[tuple[str, Any]]  # each with its name, or "" where the name could be data


def is_a(part: Any, wanted: Any) -> bool:
    """`isinstance`, which also takes a class's full name, for libraries that need not be installed."""
    if isinstance(wanted, str):
        return any(f"{kind.__module__}.{kind.__name__}" == wanted for kind in type(part).__mro__)
    return isinstance(part, wanted)


def parts(model: Any, is_whole: Callable[[Any], bool] = lambda part: False) -> Iterator[tuple[str, Any]]:
    """Each object inside `model`, once, with its place. An object is yielded before its state is asked for.

    A place is made of the names of attributes and steps. Keys and positions never appear in it.
    A part that `is_whole` is not opened.
    """
    seen: dict[int, Any] = {}  # holds the objects, so that no id is used again
    pending = [("", model, 0)]
    while pending:
        place, part, depth = pending.pop()
        if part is None or id(part) in seen:
            continue
        if depth > _DEEPEST:
            raise InputError(f"The model nests objects more than {_DEEPEST:,} deep, so it cannot be searched.")
        yield place or "model", part
        if isinstance(part, _SCALARS):
            continue
        seen[id(part)] = part
        for name, child in reversed([] if is_whole(part) else list(_children(part))):
            pending.append((".".join(filter(None, (place, name))), child, depth + 1))


def contents(model: Any) -> Iterator[tuple[str, Any]]:
    """(place, value), where a value is a numeric array, a sparse matrix or an object array of strings.

    Scalars at one place come as one vector, and its vectors of one length as one matrix: records kept one by one
    then look like any other table.
    """
    scalars = defaultdict(list)
    vectors = defaultdict(list)
    for place, part in parts(model):
        if isinstance(part, _SCALARS):
            scalars[place].append(part)
            continue
        for value in _plain(part):
            if value.ndim == 1 and not sparse.issparse(value):
                vectors[place, len(value), value.dtype].append(value)
            else:
                yield place, value
    for place, cells in scalars.items():
        yield from ((place, value) for value in _cells(cells))
    for (place, _, _), alike in vectors.items():
        yield place, alike[0] if len(alike) == 1 else np.stack(alike)


def _children(part: Any) -> Children:
    if isinstance(part, type | ModuleType | torch.Tensor) or sparse.issparse(part):
        return
    if isinstance(part, pd.DataFrame):
        yield from _unnamed([part.index, part.columns, part.attrs])
        yield from _unnamed(cells for _, cells in part.items() if cells.dtype.kind == "O")
    elif isinstance(part, pd.Series):
        yield from _unnamed([part.index, part.array])
    elif isinstance(part, pd.Categorical):
        yield "", part.categories  # unused ones too
    elif isinstance(part, pd.Index | pd.api.extensions.ExtensionArray):
        yield "", part.to_numpy()
    elif isinstance(part, np.ndarray):
        yield from _others(part.ravel().tolist() if part.dtype.hasobject else [])
    elif isinstance(part, Mapping):
        yield from _unnamed([list(part), list(part.values()), getattr(part, "__dict__", None) or None])
    elif isinstance(part, _SEQUENCES):
        yield from _others(part)
        yield from _attributes(getattr(part, "__dict__", {}))
    elif isinstance(part, FunctionType):
        yield from _unnamed([part.__defaults__, *(part.__closure__ or ())])
    elif is_a(part, "builtins.cell"):
        with suppress(ValueError):  # an empty one
            yield "", part.cell_contents
    elif isinstance(part, SimpleNamespace | nn.ModuleDict | nn.ParameterDict):
        yield "", vars(part)
    elif isinstance(part, nn.Module):
        attributes = dict(vars(part))
        for registry in ("_parameters", "_buffers", "_modules"):
            attributes |= attributes.pop(registry)
        yield from _attributes(attributes)
    elif is_a(part, "pydantic.main.BaseModel"):
        yield from _attributes(vars(part))
        yield from _unnamed([part.__pydantic_extra__, part.__pydantic_private__])
    elif is_a(part, "xgboost.core.Booster"):
        yield from _xgboost(part)
    elif is_a(part, "lightgbm.basic.Booster"):
        yield from _lightgbm(part)
    else:
        yield from _steps(part)
        yield from _state(part)


def _unnamed(children: Iterable[Any]) -> Children:
    return (("", child) for child in children)


def _others(items: Iterable[Any]) -> Children:
    """What `_cells` leaves out."""
    return _unnamed(item for item in items if not isinstance(item, _SCALARS))


def _attributes(state: dict[Any, Any]) -> Children:
    if len(state) <= _MOST_ATTRIBUTES and all(isinstance(name, str) for name in state):
        yield from state.items()
    else:
        yield "", state


def _steps(part: Any) -> Children:
    """The steps of a Pipeline, a ColumnTransformer and the like, under the names that their author gave them."""
    if isinstance(part, _BaseComposition):
        for steps in vars(part).values():
            if isinstance(steps, list):
                yield from (step[:2] for step in steps if isinstance(step, tuple) and isinstance(step[0], str))


def _state(part: Any) -> Children:
    try:
        reduced = part.__reduce_ex__(4)
    except Exception:  # what cannot be pickled may still be saved in some other way
        yield from _attributes(getattr(part, "__dict__", {}))
        return
    if isinstance(reduced, str):  # saved by name
        return
    _, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    yield from _attributes(state) if isinstance(state, dict) else _unnamed([state])
    yield from _unnamed([arguments, items and list(items), pairs and list(pairs)])


def _xgboost(booster: Any) -> Children:
    """All but the trees, whose nodes hold one threshold each."""
    yield from _attributes({name: value for name, value in vars(booster).items() if name != "handle"})
    document, model = xgboost_json(booster)
    learner = document["learner"]
    yield "feature_names", learner.get("feature_names")
    yield "attributes", learner["attributes"]
    for column in model.get("cats", {}).get("enc", []):
        if "offsets" in column:
            letters = np.array(column["values"]).astype(np.uint8).tobytes()
            for text in (letters, letters.decode(errors="replace")):  # XGBoost 3.2 counts letters, and stores bytes
                yield "categories", [text[start:end] for start, end in pairwise(column["offsets"])]
        else:
            yield "categories", column["values"]


def _lightgbm(booster: Any) -> Children:
    """All but the trees, whose nodes hold one threshold each."""
    unsaved = ("_handle", "train_set", "valid_sets")
    yield from _attributes({name: value for name, value in vars(booster).items() if name not in unsaved})
    yield "feature_names", booster.feature_name()
    for feature in booster.dump_model(num_iteration=1)["feature_infos"].values():
        yield "feature_infos", feature["values"]


def _plain(part: Any) -> Iterator[Any]:
    """The numbers and strings that the part holds itself."""
    if sparse.issparse(part):
        yield part
    elif isinstance(part, torch.Tensor):
        yield from _tensor(part)
    elif isinstance(part, pd.DataFrame):
        yield from _table([cells.to_numpy() for _, cells in part.items()])
    elif isinstance(part, _SEQUENCES):
        yield from _cells(part)
    elif isinstance(part, np.ndarray) and part.size:
        yield from _array(np.atleast_1d(np.asarray(part)))


def _tensor(tensor: torch.Tensor) -> Iterator[Any]:
    if nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return
    tensor = tensor.detach().cpu()
    if tensor.is_quantized or tensor.dtype == torch.bfloat16:
        tensor = tensor.dequantize()
    if tensor.layout != torch.strided and tensor.ndim == 2:
        cells = tensor.to_sparse_coo().coalesce()
        yield sparse.coo_array((cells.values().numpy(), tuple(cells.indices().numpy())), shape=tuple(tensor.shape))
    else:
        yield from _plain(tensor.to_dense().numpy())


def _array(array: np.ndarray) -> Iterator[np.ndarray]:
    if array.dtype.names:
        fields = [array[name].reshape(array.size, -1) for name in array.dtype.names]
        yield from _table([column for field in fields for column in field.T])
    elif array.dtype.kind in "biuf":
        yield array
    elif array.dtype.kind == "M":
        yield array.astype("datetime64[s]").astype(np.int64)
    elif array.ndim == 1:
        yield from _cells(array.tolist())
    else:
        yield from _table(list(array.reshape(len(array), -1).T))


def _table(columns: list[np.ndarray]) -> Iterator[np.ndarray]:
    """The numeric columns as one matrix, and those of text as another. Integers also come alone, and so stay exact."""
    numeric = []
    text = []
    for column in columns:
        if pd.api.types.infer_dtype(column) == "string":
            text.append(np.where(pd.isna(column), "", column.astype(object)))
            continue
        for value in _array(column):
            whole_column = len(value) == len(column) and value.dtype != object
            if whole_column:
                numeric.append(value)
            if not whole_column or value.dtype.kind in "iu":
                yield value
    yield from (np.column_stack(alike) for alike in (numeric, text) if alike)


def _cells(items: Iterable[Any]) -> Iterator[np.ndarray]:
    """The numbers among the items, the dates (as seconds since 1970) and the strings."""
    numbers: list[Any] = []
    dates = []
    strings = []
    for item in items:
        if isinstance(item, str):
            strings.append(item)
        elif isinstance(item, bytes | bytearray):
            strings.append(item.decode(errors="replace"))
        elif isinstance(item, Real | np.bool_):
            numbers.append(item)
        elif isinstance(item, date | np.datetime64):
            dates.append(item)
    if numbers:
        array = np.array(numbers)
        yield array.astype(np.float64) if array.dtype == object else array
    if dates:
        yield from _array(pd.to_datetime(dates, utc=True).tz_localize(None).to_numpy())
    if strings:
        yield np.array(strings, dtype=object)
