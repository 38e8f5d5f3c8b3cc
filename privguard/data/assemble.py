"""Several sources joined into a Dataset with one class list, one set of columns and one set of people."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import issparse, vstack

from privguard.data.columns import (
    Column,
    Labels,
    as_columns,
    find_column,
    find_person,
    person_numbers,
    sort_columns,
    splits_persons,
)
from privguard.data.conversations import flattened, text_columns, with_texts
from privguard.data.dataset import CLASSIFICATION, LANGUAGE_MODEL, MULTILABEL, REGRESSION, TASK_NAMES, Dataset, Features
from privguard.data.kinds import MULTI_OUTPUT_REGRESSOR, KindError
from privguard.data.labels import has_label, index_classes, indicators, is_one_hot, label_numbers, looks_continuous
from privguard.data.names import listed, match_names, name_key, spelling
from privguard.data.readers.source import Source
from privguard.data.texts import with_text
from privguard.data.values import is_text, typed, typed_table
from privguard.errors import InputError, unknown


def assemble(
    sources: Sequence[Source],
    label: Labels,
    group: Column | None,
    drop: Column | Iterable[Column],
    decimal: str | None,
    task: str | None,
    text: Column | None = None,
    prompt: Column | None = None,
) -> tuple[Dataset, np.ndarray]:
    """The dataset, and for each record the position of its source. With no `task`, the labels decide."""
    if task not in (None, *TASK_NAMES):
        raise unknown("task", str(task), TASK_NAMES)
    labels, drop = as_columns(label), as_columns(drop)
    tables = [isinstance(source.features, pd.DataFrame) for source in sources]
    if task == LANGUAGE_MODEL and (labels or not all(tables) or sources[0].labels is not None):
        raise InputError("A language model trains on a table of texts, and on no label. Name the texts with --text.")
    if prompt is not None and task != LANGUAGE_MODEL:
        raise InputError("--prompt is for a language model. Give --task language-model.")
    if all(tables):
        return _from_tables(sources, labels, group, drop, decimal, task, text, prompt)
    if any(tables):
        raise InputError("Of the members and the non-members, only one is a table. Give both in one form.")
    names_label = len(labels) > 1 or (labels and name_key(labels[0]) != "y" and not sources[0].has_keys)
    if names_label or drop or group is not None or text is not None:
        raise InputError(f"--label, --text, --group and --drop name columns of a table; {_name(sources)} is not one.")
    return _dataset(sources, _joined_arrays(sources), [], decimal, task)


def _name(sources: Sequence[Source]) -> str:
    return " + ".join(dict.fromkeys(source.name for source in sources))


def _dataset(
    sources: Sequence[Source], features: Features, titles: list[str], decimal: str | None, task: str | None
) -> tuple[Dataset, np.ndarray]:
    name = _name(sources)
    sides = np.repeat(np.arange(len(sources)), [source.features.shape[0] for source in sources])
    published = sources[0].classes if sources[0].classes == sources[-1].classes else ()
    spelled = _joined_labels(sources)
    if spelled.ndim == 2 and not titles and task != MULTILABEL and is_one_hot(spelled.to_numpy()):
        spelled = pd.Series(spelled.to_numpy().argmax(axis=1))
    task = _task(spelled, task)
    label = titles[0] if len(titles) == 1 else None
    what = f"The label '{label}'" if label else f"The label of {name}"
    classes: tuple[str, ...] = ()
    notes: list[str] = []
    if task == LANGUAGE_MODEL:
        labels = np.zeros(len(spelled), np.int64)
    elif task == MULTILABEL:
        labels = indicators(spelled)
        classes = published = tuple(spelled.columns)  # the names of columns are public
    elif task == REGRESSION:
        labels = label_numbers(spelled, what, decimal)
    else:
        labels, classes, notes = index_classes(spelled, what, published)
    if task == CLASSIFICATION and len(sources) == 2 and not np.intersect1d(labels[sides == 0], labels[sides == 1]).size:
        raise InputError(
            f"The members and the non-members have no class in common ({listed(classes)}). "
            "Spell the labels alike in both."
        )
    notes = [*dict.fromkeys(note for source in sources for note in source.notes), *notes]
    dataset = Dataset(name, features, labels, classes, label, task, public_classes=bool(published), notes=tuple(notes))
    return replace(dataset, given=sources[0].given), sides


def _joined_labels(sources: Sequence[Source]) -> pd.Series | pd.DataFrame:
    each = [source.labels for source in sources]
    names = [list(getattr(labels, "columns", [])) for labels in each]
    if sorted(names[0]) != sorted(names[-1]):
        raise InputError("The members and the non-members have different columns of labels. Give both the same.")
    return pd.concat(each, ignore_index=True)


def _task(spelled: pd.Series | pd.DataFrame, given: str | None) -> str:
    """An untrained classifier may be fitted to one label or to several, so the labels say which."""
    if spelled.ndim == 2:
        if given == REGRESSION:
            raise KindError("A model that does not predict just one number for each record", MULTI_OUTPUT_REGRESSOR)
        return MULTILABEL
    if given == MULTILABEL:
        raise InputError(
            "The task is multilabel, and there is one label. Repeat --label, or give y as [record, label]."
        )
    return given or (REGRESSION if looks_continuous(spelled) else CLASSIFICATION)


def _from_tables(
    sources: Sequence[Source],
    labels: list[Column],
    group: Column | None,
    drop: list[Column],
    decimal: str | None,
    task: str | None,
    text: Column | None,
    prompt: Column | None,
) -> tuple[Dataset, np.ndarray]:
    # Numbers count the columns of the first source as it stands, before any is removed.
    first, last = sources[0].features, sources[-1].features
    unlabelled = [source.features for source in sources if source.labels is None]
    if labels and not unlabelled:
        raise InputError("Give the labels once: as y, or as the column that `label` names.")
    titles = list(dict.fromkeys(find_column(unlabelled[0], label, "--label") for label in labels))
    group = None if group is None else find_column(first, group, "--group")
    text = None if text is None else find_column(first, text, "--text")
    dropped = [
        find_column(last if here is None and there is not None else first, column, "--drop")
        for column, here, there in zip(drop, *(match_names(drop, side.columns) for side in (first, last)), strict=True)
    ]
    if both := [title for title in titles if title in (group, *dropped)]:
        raise InputError(f"Column '{both[0]}' is the label, so it cannot also be in --group or --drop.")

    prompt = None if prompt is None else find_column(first, prompt, "--prompt")
    if task == LANGUAGE_MODEL:
        text, prompt = text_columns(first.drop(columns=dropped, errors="ignore"), text, prompt, group)
        sources = list(map(_as_texts, sources))
    if text is not None and text in (*titles, group, *dropped):
        raise InputError(f"Column '{text}' is the text, so it cannot also be in --label, --group or --drop.")
    sources = [_labelled(source, titles) for source in sources]
    sources, removed = _without(sources, [title for title in dropped if title != group])
    table, cells = _joined_tables(sources, _name(sources), decimal)
    dataset, sides = _dataset(sources, table, titles, decimal, task)
    caveats = []
    if group is None and (group := find_person(table, removed, sides)):
        caveats.append(
            f"'{group}' looks like a person's id and repeats. "
            "If it is not, name the person with --group, or delete the column from the data."
        )
    written = removed if group in removed else table if cells is None else cells
    groups = None if group is None else person_numbers(written[group])
    # The user's choice stands, but one that lets a person's rows be split is said aloud.
    suspects = [first[title] for title in dropped if title in first and group is None]
    suspects += [part[title] for part in (table, removed) for title in part if groups is not None and title != group]
    caveats += [
        f"'{column.name}' looks like a person's id, and its rows may be split, which can hide leakage. "
        "If it is one, give it as --group."
        for column in suspects
        if splits_persons(column, groups)
    ]
    table = table.drop(columns=group) if group in dropped and group in table else table
    left_out, text, free_text, described = sort_columns(table[[text]] if dataset.is_language else table, group, text)
    if not table.shape[1]:
        raise InputError(f"{dataset.name} has no column to learn from beside the label.")
    notes = [*dataset.notes, *caveats]
    described = [f"Texts: {listed(filter(None, (prompt, text)))}"] if dataset.is_language else described
    notes += described + ([f"Dropped: {listed(dropped)}"] if dropped else [])
    dataset = replace(dataset, encoder_notes=tuple(described), cells=None if cells is None else cells[table.columns])
    dataset = replace(dataset, features=table, left_out=left_out, free_text=free_text, group=group, groups=groups)
    dataset = replace(dataset, notes=tuple(notes), caveats=tuple(caveats), dropped=tuple(dropped))
    if text and dataset.is_language:
        return with_texts(dataset, text, prompt), sides
    return with_text(dataset, text, alone=False) if text else dataset, sides


def _as_texts(source: Source) -> Source:
    return replace(source, features=flattened(source.features), labels=pd.Series(0, range(len(source.features))))


def _labelled(source: Source, labels: list[str]) -> Source:
    """The labels taken out of the table, along with rows that lack one."""
    table = source.features
    if not len(table):
        raise InputError(f"{source.name} has no records.")
    if source.labels is None:
        if not labels:
            raise InputError(
                f"Name the label column of {source.name} with --label, by name or by number from 1. "
                f"Its columns: {listed(table.columns, 30)}."
            )
        titles = [find_column(table, label, "--label") for label in labels]
        known = np.all([has_label(table[title]) for title in titles], axis=0)
        if not known.any():
            raise InputError(_no_labels(source.name, titles))
        if not known.all():
            note = f"{source.name}: left out {np.sum(~known):,} of {len(known):,} rows for having no label."
            source, table = replace(source, notes=(*source.notes, note)), table[known].reset_index(drop=True)
        spelled = table[titles].set_axis(labels, axis=1) if len(titles) > 1 else table[titles[0]]
        source, table = replace(source, labels=spelled), table.drop(columns=titles)
    return replace(source, features=table)


def _no_labels(name: str, titles: list[str]) -> str:
    if len(titles) > 1:
        return f"No row of {name} has all of the labels {listed(titles)}. If an empty cell means no, write 0 there."
    return f"Column '{titles[0]}' of {name} holds no labels. Name another with --label."


def _without(sources: Sequence[Source], dropped: list[str]) -> tuple[list[Source], pd.DataFrame]:
    """The sources less the dropped columns, and those of them that every source has."""
    kept, removed = [], []
    for source in sources:
        table = source.features
        places = zip(dropped, match_names(dropped, table.columns), strict=True)
        titles = {table.columns[at]: title for title, at in places if at is not None}
        kept.append(replace(source, features=table.drop(columns=list(titles))))
        removed.append(table[list(titles)].rename(columns=titles))
    return kept, pd.concat(removed, join="inner", ignore_index=True)


def _joined_arrays(sources: Sequence[Source]) -> Features:
    arrays = [source.features for source in sources]
    first, last = arrays[0], arrays[-1]
    if first.shape[1:] != last.shape[1:]:
        raise InputError(
            f"A member has shape {first.shape[1:]} and a non-member {last.shape[1:]}. Give both in one shape."
        )
    if first.ndim == 4 and first.dtype != last.dtype:
        raise InputError(
            f"The members' pixels are {first.dtype} and the non-members' {last.dtype}. Scale both in one way."
        )
    if issparse(first) != issparse(last):
        raise InputError("Of the members and the non-members, only one is a sparse matrix. Give both in one form.")
    if len(arrays) == 1:
        return first
    return vstack(arrays, format="csr") if issparse(first) else np.concatenate(arrays)


def _joined_tables(
    sources: Sequence[Source], name: str, decimal: str | None
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The typed table, and its cells as text if a source has no types."""
    first, *rest = tables = [source.features for source in sources]
    for side, other in enumerate(rest, 1):
        places = match_names(first.columns, other.columns)
        lacking = [title for title, at in zip(first.columns, places, strict=True) if at is None]
        extra = other.columns.delete([at for at in places if at is not None])
        if lacking or len(extra) or first.shape[1] != other.shape[1]:
            raise InputError(
                f"The columns differ. Only the members have: {listed(lacking) or 'none'}. "
                f"Only the non-members have: {listed(extra) or 'none'}. Give both the same columns."
            )
        tables[side] = other.iloc[:, places].set_axis(first.columns, axis=1)
    # Types are decided on both sides at once: a type that told the sides apart would pass for leakage.
    if all(source.untyped for source in sources):
        cells = pd.concat(tables, ignore_index=True)
        return typed_table(cells, name, decimal), cells
    cells = None
    if any(source.untyped for source in sources):
        cells = pd.concat([table.astype("str").where(table.notna()) for table in tables], ignore_index=True)
    tables = [
        typed_table(table, source.name, decimal) if source.untyped else table
        for source, table in zip(sources, tables, strict=True)
    ]
    joined = pd.concat(tables, ignore_index=True)
    for title in joined:
        if len({is_text(table[title]) for table in tables}) > 1:
            joined[title] = typed(joined[title].astype(object).map(spelling, na_action="ignore"))
    return joined, cells
