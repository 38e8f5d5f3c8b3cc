"""torch's Datasets and DataLoaders. Each is read once, so a random transform is frozen at one draw."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from operator import length_hint
from typing import Any

import numpy as np

from privguard.data.columns import Column
from privguard.data.kinds import NO_LABELS
from privguard.data.limits import check_size
from privguard.data.names import listed
from privguard.data.readers.arrays import array_source, to_numpy
from privguard.data.readers.source import Source
from privguard.errors import InputError

_LABEL_KEYS = ("label", "labels", "target", "targets", "y")
_INPUT_KEYS = ("x", "input", "inputs", "features", "data", "image", "images", "pixel_values")
_BATCH = 256


def torch_source(data: Any, label: Column | None = None) -> Source:
    """Items are (x, y) pairs or dicts, in which `label` may name the label's key."""
    is_loader = hasattr(data, "collate_fn") and hasattr(data, "dataset")
    name = type(data.dataset if is_loader else data).__name__
    pairs = _unbatched(data, name, label) if is_loader else (_pair(item, name, label) for item in _items(data))
    xs, ys = [], []
    for x, y in pairs:
        xs.append(x)
        ys.append(y)
        if len(xs) % _BATCH == 1:  # asking for the free memory takes longer than reading an item
            check_size(name, max(len(xs), length_hint(data)), *x.shape)
    return replace(array_source(name, xs, ys), has_keys=True)


def _items(dataset: Any) -> Iterable[Any]:
    """By position, because a map-style dataset need not raise IndexError at its end."""
    return dataset if hasattr(dataset, "__iter__") else map(dataset.__getitem__, range(len(dataset)))


def _pair(item: Any, name: str, label: Column | None) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(item, Mapping):
        label_key = _one_key(item, _LABEL_KEYS if label is None else [label], name, "the label. Name it with label=")
        others = [key for key in item if key != label_key]
        input_key = _one_key(item, others if len(others) == 1 else _INPUT_KEYS, name, "the one input. Call it x")
        item = item[input_key], item[label_key]
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise InputError(f"The items of {name} are not (x, y) pairs or dicts. Wrap it so that they are. {NO_LABELS}")
    return to_numpy(item[0], name), to_numpy(item[1], name)


def _one_key(item: Mapping[Any, Any], wanted: Iterable[Any], name: str, what: str) -> Any:
    found = [key for key in wanted if key in item]
    if len(found) != 1:
        raise InputError(f"The items of {name} have the keys {listed(item)}, and it is unclear which is {what}.")
    return found[0]


def _unbatched(loader: Any, name: str, label: Column | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for batch in _batches(loader):
        yield from zip(*_pair(batch, name, label), strict=True)


def _batches(loader: Any) -> Iterable[Any]:
    """Each record that the loader can draw, once and in order. One pass of its own may skip some and repeat others."""
    from torch.utils.data import DataLoader, IterableDataset

    if loader.batch_sampler is None:  # the dataset makes the batches
        return loader
    order = None if isinstance(loader.dataset, IterableDataset) else _drawable(loader)
    return DataLoader(loader.dataset, _BATCH, sampler=order, collate_fn=loader.collate_fn)


def _drawable(loader: Any) -> list[int]:
    sampler = getattr(loader.batch_sampler, "sampler", loader.batch_sampler)
    if hasattr(sampler, "weights"):
        return np.flatnonzero(sampler.weights).tolist()
    if any(hasattr(sampler, mark) for mark in ("data_source", "num_replicas", "sample_rate")):
        return list(range(len(loader.dataset)))
    return np.unique(np.hstack(list(sampler))).tolist()
