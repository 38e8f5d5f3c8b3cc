"""What the audited files give away with no attack on the model: records and values that they hold."""

from collections import Counter
from itertools import chain
from typing import NamedTuple

import numpy as np

from privguard.auditing.target import Target
from privguard.errors import blame
from privguard.frameworks.contents import contents
from privguard.inspection.stored.stored_records import Disclosure, stored_records
from privguard.models import Predictor

_MOST_PLACES = 3
_GROWTH = 2  # the model has up to half as many records again as its stand-in
_MOST_SURPLUS = 200  # values in one place
_LOGS = ("evals_result", "params", "_Booster.best_score")  # a booster's scores and settings
_ONNX = "graph."  # a stand-in has no such places, and a graph is held against its recipe when it is opened


class Held(NamedTuple):
    """Why a model's files may not be shared, whatever the attacks find. It names places, and never a value."""

    why: str | None = None
    has_rows: bool = False  # members' own


def held_records(target: Target) -> Held:
    if target.records.is_language:  # its weights are no rows, and the rest of its folder was read when it was opened
        return Held()
    found = [disclosure for disclosure in _search(target, target.units) if disclosure.blocks]
    if not found:
        return Held()
    why = "the file holds " + " and ".join(map(_in_words, found[:_MOST_PLACES]))
    return Held(why, any(disclosure.kind == "rows" for disclosure in found))


def surplus(real: Predictor, stand_in: Predictor) -> str | None:
    """With no non-members, rows and words cannot be told from chance. What the recipe does not make is suspect."""
    made = _sizes(stand_in)
    for place, size in _sizes(real).most_common():
        if place.startswith(_ONNX):
            continue
        if size > _GROWTH * made[place] + _MOST_SURPLUS and not any(word in place for word in _LOGS):
            return f"the file holds {size:,} values (in {place}) that training it again does not put there"
    return None


def _sizes(predictor: Predictor) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for place, value in predictor.contents():
        sizes[place] += value.size
    return sizes


def _search(target: Target, units: np.ndarray) -> list[Disclosure]:
    predictor, inputs = target.model.predictor, target.model.inputs
    held = predictor.contents()
    views = predictor.views(inputs)
    if target.bundle:
        beside = {"encoder": target.bundle.manifest.encoder, "defense": dict(target.bundle.states)}
        held = chain(held, ((name, value) for name, part in beside.items() for _, value in contents(part)))
    if target.records.is_table and inputs is not target.records.features:
        views = chain(views, [target.records.features])
    with blame(f"Searching {target.name} for stored records failed"):
        return stored_records(held, views, target.member, units)


def _in_words(finding: Disclosure) -> str:
    what = "the rows of" if finding.kind == "rows" else "values that single out"
    return f"{what} {finding.members:,} members (in {finding.place})"
