"""Saved outputs of a model from any framework, and of its reference models."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from privguard.data.labels import is_one_hot, label_numbers
from privguard.data.names import listed, match_names, name_key, spelling
from privguard.data.readers.saved_scores import Kind, check_alike_precision, read_scores
from privguard.data.readers.tables import read_table
from privguard.errors import InputError, blame

_COLUMN = re.compile(
    r"(?:ref(?:erence)?_?(?P<model>\d+)_)?"
    r"(?:(?P<member>member)|(?P<number>prediction)|(?P<kind>probability|prob|p|logit)_(?P<name>.+))",
    re.I,
)
_ONE_HOT = re.compile(r"labels?[\s_]+(.+)", re.I)
_TRUTHS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


@dataclass(frozen=True, eq=False)
class Outputs:
    values: np.ndarray  # [model, record, class]
    kinds: Sequence[Kind]  # by model; a regressor's predictions count as logits
    member: np.ndarray  # [model, record]


@dataclass(frozen=True, eq=False)
class Predictions:
    labels: np.ndarray
    classes: tuple[str, ...]  # none in regression
    target: Outputs  # of one model
    references: Outputs | None
    extras: pd.DataFrame  # the other per-record columns, for --group and --by


def read_predictions(path: Path, header: int | None = None, decimal: str | None = None) -> Predictions:
    found = (
        _from_npz(path)
        if path.suffix.lower() == ".npz"
        else _from_table(read_table(path, header=header, decimal=decimal), path)
    )
    shape = len(found.labels), len(found.classes) or 1
    shapes = [shape, (shape[0], 1)] if shape[1] == 2 else [shape]
    for who, outputs in (("target", found.target), ("reference", found.references)):
        if outputs and (outputs.values.shape[1:] not in shapes or outputs.member.shape != outputs.values.shape[:2]):
            raise InputError(
                f"In {path}, "
                f"the {who} outputs have shape {outputs.values.shape[who == 'target' :]} and their membership "
                f"{outputs.member.shape[who == 'target' :]}, for {shape[0]:,} labels and {shape[1]} outputs."
            )
    if found.references and not (found.references.values < np.inf).all():  # minus infinity is the log of a zero
        raise InputError(f"In {path}, some reference outputs are missing or not finite.")
    if found.target.member.all() or not found.target.member.any():
        raise InputError(f"{path} must hold both members and non-members.")
    return _with_true_kinds(found, path) if found.classes else found


def _with_true_kinds(found: Predictions, path: Path) -> Predictions:
    def read(outputs: Outputs, whose: str) -> Outputs:
        models = zip(outputs.values, outputs.kinds, strict=True)
        each = [read_scores(values, kind, found.labels, f"In {path}, {whose} {kind}") for values, kind in models]
        return Outputs(np.stack([values for values, _ in each]), [kind for _, kind in each], outputs.member)

    target = read(found.target, "the target's")
    if found.references is None:
        return replace(found, target=target)
    references = read(found.references, "a reference's")
    check_alike_precision(*(zip(side.values, side.kinds, strict=True) for side in (target, references)))
    return replace(found, target=target, references=references)


def _truths(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype == bool:
        return values
    codes, distinct = pd.factorize(values.ravel(), use_na_sentinel=False)
    if odd := [value for value in distinct if name_key(value) not in _TRUTHS]:
        raise InputError(f"{name} must hold 1 or 0, true or false, and it holds {listed(odd, 3)}.")
    return np.array([_TRUTHS[name_key(value)] for value in distinct], bool)[codes].reshape(values.shape)


def _outputs(values: np.ndarray, kind: str, member: np.ndarray, name: str) -> Outputs:
    """`values` are [model, record, class], or [model, record] or [model, record, 1] for the second of two classes."""
    with blame(f"{name} must be numbers"):
        values = values if values.dtype.kind == "f" else values.astype(np.float64)
    if values.ndim not in (2, 3) or not values.size:
        raise InputError(f"{name} must have one row per record and one column per class.")
    named: Kind = "probabilities" if kind == "probabilities" else "logits"
    return Outputs(values.reshape(*values.shape[:2], -1), [named] * len(values), member)


def _numbers(labels: pd.Series, path: Path) -> np.ndarray:
    """Classes would be read as numbers without a word, and an attack on predicted classes is weak."""
    if labels.nunique() <= 2:
        raise InputError(f"In {path}, the labels are classes. Give probabilities or logits, not predictions.")
    return label_numbers(labels, f"In {path}, the label", None)


def _from_npz(path: Path) -> Predictions:
    with blame(f"Cannot read {path}"), np.load(path) as file:
        arrays = {name.lower(): file[name] for name in file.files}

    is_regression = "predictions" in arrays and not {"logits", "probabilities"} & arrays.keys()

    def outputs(prefix: str) -> Outputs:
        kind = "logits" if f"{prefix}logits" in arrays else "probabilities"
        kind = "predictions" if is_regression else kind
        for name in ("labels", f"{prefix}member", prefix + kind):
            if name not in arrays:
                wanted = f"{name} or {prefix}logits" if name.endswith("probabilities") else name
                raise InputError(f"{path} has no array named {wanted}. It has: {listed(arrays)}.")
        values, member = arrays[prefix + kind], _truths(arrays[f"{prefix}member"], f"{prefix}member")
        if not prefix:
            values, member = values[None], member[None]
        return _outputs(values, kind, member, prefix + kind)

    target, labels = outputs(""), arrays["labels"]
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if labels.ndim == 2 and not is_regression and is_one_hot(labels):
        labels = labels.argmax(axis=1)
    references = outputs("reference_") if any(name.startswith("reference") for name in arrays) else None
    extras = pd.DataFrame({name: array for name, array in arrays.items() if array.shape == labels.shape[:1]})
    if is_regression:
        return Predictions(_numbers(pd.Series(labels.ravel()), path), (), target, references, extras)
    classes = max(target.values.shape[2], 2)
    if labels.ndim != 1 or labels.dtype.kind not in "biuf" or not np.isin(labels, np.arange(classes)).all():
        raise InputError(f"In {path}, labels must be one-hot, or one class index per record, from 0 to {classes - 1}.")
    return Predictions(labels.astype(np.int64), tuple(map(str, range(classes))), target, references, extras)


def _labels(table: pd.DataFrame, path: Path) -> pd.Series | None:
    """From the column `label`, or from one-hot columns `label_CLASS`."""
    for at in match_names(["label", "labels"], table.columns):
        if at is not None:
            return table.iloc[:, at]
    classes = {title: found[1] for title in table if (found := _ONE_HOT.fullmatch(str(title)))}
    if len(classes) < 2:
        return None
    marks = np.column_stack([_truths(table[title].to_numpy(), f"Column '{title}'") for title in classes])
    if (marks.sum(axis=1) != 1).any():
        raise InputError(f"In {path}, each record must have a 1 in exactly one of {listed(classes)}.")
    return pd.Series(np.array(list(classes.values()))[marks.argmax(axis=1)])


def _from_table(table: pd.DataFrame, path: Path) -> Predictions:
    scores: dict[str | None, dict[str, pd.Series]] = {}
    members: dict[str | None, np.ndarray] = {}
    numbers: dict[str | None, pd.Series] = {}
    kinds = set()
    for title, column in table.items():
        found = _COLUMN.fullmatch(re.sub(r"\s+", "_", str(title)))
        if found and found["member"]:
            members[found["model"]] = _truths(column.to_numpy(), f"Column '{title}'")
        elif found and found["number"]:
            numbers[found["model"]] = column
        elif found:
            scores.setdefault(found["model"], {})[found["name"]] = column
            kinds.add((found["model"] is None, found["kind"].lower() == "logit"))
        elif re.match(r"ref(erence)?_?\d", str(title), re.I):
            raise InputError(
                f"Cannot place the column '{title}' of {path}. Name it like reference_1_probability_CLASS."
            )
    label = _labels(table, path)
    if label is not None and not scores and None in numbers and members.keys() == numbers.keys():
        return _regression(_numbers(label, path), numbers, members, table)
    if label is None or None not in members or None not in scores:
        raise InputError(
            f"{path} needs the columns label, member, and probability_CLASS or logit_CLASS for each class, "
            "or for regression each model's prediction. "
            f"It has: {listed(table.columns)}."
        )
    if members.keys() != scores.keys() or len(kinds) > 1 + (len(members) > 1):
        raise InputError(f"In {path}, each model needs its member column, and either probabilities or logits alone.")
    codes, values = pd.factorize(label, use_na_sentinel=False)
    given, named = (
        sorted(scores[None], key=lambda name: (len(name), name_key(name))),
        [re.sub(r"\s+", "_", spelling(value)) for value in values],
    )
    classes = given
    if len(given) == 1:  # the score of the second of two classes
        classes = [*[name for name, at in zip(named, match_names(named, given), strict=True) if at is None][:1], *given]
    places = match_names(named, classes)
    if None in places or len(classes) < 2:
        odd = listed(name for name, at in zip(named, places, strict=True) if at is None) or "one class only"
        raise InputError(
            f"In {path}, the labels ({odd}) do not match the classes of the score columns ({listed(given)})."
        )

    def outputs(models: list[str | None]) -> Outputs:
        stacked = []
        for model in models:
            values, order = list(scores[model].values()), match_names(given, scores[model])
            if None in order:
                raise InputError(f"In {path}, reference {model} lacks a score column for some class.")
            stacked.append(np.column_stack([values[at] for at in order if at is not None]))
        kind = "logits" if (models == [None], True) in kinds else "probabilities"
        return _outputs(np.stack(stacked), kind, np.stack([members[model] for model in models]), "The scores")

    others = [model for model in members if model is not None]
    return Predictions(
        np.array(places)[codes], tuple(classes), outputs([None]), outputs(list(others)) if others else None, table
    )


def _regression(
    labels: np.ndarray, numbers: dict[str | None, pd.Series], members: dict[str | None, np.ndarray], table: pd.DataFrame
) -> Predictions:
    def outputs(models: Sequence[str | None]) -> Outputs:
        values, member = (np.stack([by_model[model] for model in models]) for by_model in (numbers, members))
        return _outputs(values, "predictions", member, "The predictions")

    others = [model for model in members if model is not None]
    return Predictions(labels, (), outputs([None]), outputs(others) if others else None, table)
