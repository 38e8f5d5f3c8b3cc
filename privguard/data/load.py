"""Any source, or a pair of them, as a Dataset."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from privguard.data.assemble import assemble
from privguard.data.columns import Column, Labels, as_columns, is_named_like_id
from privguard.data.dataset import LANGUAGE_MODEL, MULTILABEL, Dataset
from privguard.data.kinds import NO_LABELS
from privguard.data.names import listed
from privguard.data.readers.arrays import array_source, npz_source, spelled_labels
from privguard.data.readers.builtin import DATASETS, builtin_source
from privguard.data.readers.images import Framing, Sizing, image_sources
from privguard.data.readers.source import Source
from privguard.data.readers.tables import frame_source, table_source
from privguard.data.readers.torch_data import torch_source
from privguard.data.texts import several_texts
from privguard.errors import InputError, blame, unknown


def load_dataset(
    source: Any,
    y: Any = None,
    *,
    label: Labels = None,
    group: Column | None = None,
    drop: Column | Iterable[Column] = (),
    data_dir: str | Path | None = None,
    records: int | None = None,
    seed: int = 0,
    header: int | None = None,
    decimal: str | None = None,
    task: str | None = None,
    text: Column | None = None,
    prompt: Column | None = None,
    own_model: bool = False,
    framing: Framing | None = None,
) -> Dataset:
    """Read a dataset's name, a table, an .npz, an image folder, arrays, a DataFrame or a torch Dataset.

    Columns go by name or by number from 1, and `label` may list several.

    `records` takes a random subset, of whole persons if there are
    any. `header` and `decimal` settle ambiguous files, as in `read_table`. With `own_model` the records are for a
    model of the user's, which may read what the built-in ones do not, and gets photos at their full size
    unless it has a `framing`.
    """
    if records is not None and records < 2:
        raise InputError(f"--records must be at least 2, not {records}.")
    found = _read(
        _as_lines(source, task) if y is None else (source, y), label, data_dir, header, shrink=framing or not own_model
    )
    dataset, _ = assemble([found], label, group, drop, decimal, task, text, prompt)
    if not own_model:
        check_encodable(dataset)
    return _described(dataset if records is None else _subset(dataset, records, seed))


def load_split(members: Any, non_members: Any, **reading: Any) -> tuple[Dataset, np.ndarray]:
    """Both sources as one Dataset, members first, and the mask [record] of the members."""
    dataset, sides = load_sources([members] if non_members is None else [members, non_members], **reading)
    return dataset, sides == 0


def load_sources(
    sources: Sequence[Any],
    *,
    label: Labels = None,
    group: Column | None = None,
    drop: Column | Iterable[Column] = (),
    data_dir: str | Path | None = None,
    header: int | None = None,
    decimal: str | None = None,
    task: str | None = None,
    text: Column | None = None,
    prompt: Column | None = None,
    shrink: Sizing = True,
) -> tuple[Dataset, np.ndarray]:
    """As one Dataset, with the position [record] of each record's source. `shrink` is for photos."""
    if all(map(_is_folder, sources)):
        found: Sequence[Source] = image_sources([Path(side).expanduser() for side in sources], shrink)
    else:
        found = [_read(_as_lines(side, task), label, data_dir, header, shrink) for side in sources]
    dataset, sides = assemble(found, label, group, drop, decimal, task, text, prompt)
    return _described(dataset), sides


def check_encodable(dataset: Dataset) -> None:
    if not dataset.visible.shape[1] and len(dataset.free_text) > 1:
        raise several_texts(dataset.free_text)
    if not dataset.visible.shape[1] and all(map(is_named_like_id, {*dataset.left_out} - {dataset.group})):
        raise InputError(
            f"{dataset.name} has no column to learn from but ids ({listed(dataset.left_out)}), which privguard does "
            "not encode. Give a --model that does, such as a Pipeline that starts with a OneHotEncoder."
        )
    if not dataset.visible.shape[1]:
        raise InputError(
            f"{dataset.name} has no column to learn from beside the label. "
            f"Left out as identifiers, free text or empty: {listed(dataset.left_out)}. If one is a text to "
            "learn from, name it with --text."
        )


def _is_builtin(source: Any) -> bool:
    # A folder named MNIST is where torchvision keeps it, so the name wins; ./mnist means the folder.
    return isinstance(source, str) and source.lower() in DATASETS


def _is_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and not _is_builtin(source) and Path(source).expanduser().is_dir()


def _as_lines(source: Any, task: str | None) -> Any:
    """For a language model, each line of a .txt file is a text."""
    if not (task == LANGUAGE_MODEL and isinstance(source, str | Path) and Path(source).suffix.lower() == ".txt"):
        return source
    with blame(f"Cannot read {source}"):
        return [line for line in Path(source).expanduser().read_text("utf-8-sig").split("\n") if line.strip()]


def _read(source: Any, label: Labels, data_dir: str | Path | None, header: int | None, shrink: Sizing) -> Source:
    if _is_builtin(source):
        return builtin_source(source.lower(), data_dir)
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.is_dir():
            return image_sources([path], shrink)[0]
        if not path.exists() and str(source) == path.stem:
            raise unknown("dataset or file", path.stem, DATASETS)
        if path.suffix.lower() == ".npz" and path.exists():
            return npz_source(path)
        return table_source(path, header, list(map(str, as_columns(label))))
    if isinstance(source, list | pd.Series) and len(source) and all(isinstance(one, str) for one in source):
        return frame_source("texts", pd.DataFrame({"text": list(source)}))
    if isinstance(source, pd.DataFrame):
        return frame_source("table", source)
    if isinstance(source, tuple) and len(source) == 2:
        x, y = source
        if isinstance(x, str | os.PathLike):
            raise InputError(f"y goes with arrays and DataFrames. {x} holds its own labels.")
        if isinstance(x, pd.Series | list | tuple) and len(x) and all(isinstance(one, str) for one in x):
            x = pd.DataFrame({"text": list(x)})
        if isinstance(x, pd.DataFrame):
            return frame_source("table", x, spelled_labels(y, len(x)))
        return array_source("array", x, y)
    if hasattr(source, "shape"):
        raise InputError(f"An array needs its labels: give y, or the pair (X, y). {NO_LABELS}")
    if hasattr(source, "__iter__") or (hasattr(source, "__getitem__") and hasattr(source, "__len__")):
        return torch_source(source, next(iter(as_columns(label)), None))
    raise InputError(
        f"Cannot read data from {type(source).__name__}. Give a path, (X, y), a DataFrame or a torch Dataset."
    )


def _subset(dataset: Dataset, records: int, seed: int) -> Dataset:
    """At most `records` records, in their original order, with no person split."""
    if records >= len(dataset):
        return dataset
    people = np.arange(len(dataset)) if dataset.groups is None else dataset.groups
    sizes = np.bincount(people)
    order = np.random.default_rng(seed).permutation(len(sizes))
    subset = dataset.take(np.flatnonzero(np.isin(people, order[np.cumsum(sizes[order]) <= records])))
    if len(np.unique(subset.labels)) < 2 and not dataset.is_language:
        raise InputError(f"--records {records} leaves fewer than two classes. Ask for more.")
    return subset if subset.groups is None else replace(subset, groups=pd.factorize(subset.groups)[0])


def _described(dataset: Dataset) -> Dataset:
    """With the notes on size, classes and people put first."""
    count = f"{len(dataset):,}"
    if len(dataset) < dataset.records_read:
        count = f"a random {count} of {dataset.records_read:,}"
    shape = " x ".join(f"{size:,}" for size in dataset.features.shape[1:])
    notes = [
        f"{dataset.name}: {count} " + (f"images of {shape}" if dataset.is_images else f"records, {shape} features"),
        *_label_notes(dataset),
    ]
    if dataset.groups is not None:
        notes.append(f"Grouped by '{dataset.group}': {dataset.groups.max() + 1:,} people, each kept together")
    return replace(dataset, notes=(*notes, *dataset.notes))


def _label_notes(dataset: Dataset) -> list[str]:
    if dataset.is_language:
        return []
    named = f"Label '{dataset.label}', " if dataset.label else ""
    if dataset.is_continuous:
        return [f"{named}numbers from {dataset.labels.min():g} to {dataset.labels.max():g}, so this is regression"]
    if dataset.task == MULTILABEL:
        by_label = zip(dataset.classes, dataset.labels.sum(axis=0), strict=True)
        shown = listed((f"{name} ({count:,})" for name, count in by_label), 10)
        return [f"{len(dataset.classes):,} labels, with the records that have each: {shown}"]
    counts = np.bincount(dataset.labels, minlength=len(dataset.classes))
    shown = listed((f"{name} ({size:,})" for name, size in zip(dataset.classes, counts, strict=True)), 10)
    notes = [f"{named}{len(counts):,} classes: {shown}"]
    if rare := [name for name, size in zip(dataset.classes, counts, strict=True) if size < 10]:
        notes.append(f"Classes with under 10 records: {listed(rare)}")
    return notes
