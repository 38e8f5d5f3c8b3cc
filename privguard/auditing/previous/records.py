"""The candidates of two releases: each one's members and the outsiders, with a record that both have listed once."""

from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from privguard.auditing.target import Target
from privguard.bundle.bundle import is_bundle
from privguard.bundle.private_folder import has_split, stored_split
from privguard.data import Dataset, Features, match_names
from privguard.data.identity import label_bits, row_hashes
from privguard.data.load import load_sources
from privguard.data.readers.images import Sizing
from privguard.errors import InputError
from privguard.models.adoption import Sides
from privguard.settings.audit import AuditSettings
from privguard.settings.gated import GatheringSettings
from privguard.verdict.artifact import bundle_folder

OLD, NEW = range(2)


def _bundle_at(model: Any) -> Path | None:
    return bundle_folder(Path(model)) if isinstance(model, str | PathLike) and is_bundle(Path(model)) else None


def previous_members(settings: GatheringSettings) -> Any:
    """Their source, or None if there is no previous release."""
    if settings.previous is None:
        settings.refuse(["previous_members"] * (settings.previous_members is not None), "There is no --previous")
        return None
    if settings.previous_members is not None:
        return settings.previous_members
    if (bundle := _bundle_at(settings.previous)) and has_split(bundle):
        return stored_split(bundle).members
    raise InputError("Give --previous-members, all the records that the previous release trained on.")


@dataclass(eq=False)
class Candidates:
    """Reads them in whatever form a model asks for. The first reading settles which records are the same."""

    target: Target
    sources: list[Any]  # the members first, and the previous members last
    columns: dict[str, Any]  # how a bundle's own records are read
    _loaded: dict[str, Dataset] = field(default_factory=dict)
    _matched: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def of(cls, target: Target, settings: AuditSettings) -> "Candidates":
        members, non_members, columns = settings.members, settings.non_members, {}
        if members is None and (bundle := _bundle_at(settings.target)):
            stored = stored_split(bundle)
            members, non_members, columns = stored.members, stored.non_members, stored.columns
        sources = [source for source in (members, non_members, previous_members(settings)) if source is not None]
        return cls(target, sources, columns)

    def load(self, shrink: Sizing, reading: dict[str, Any]) -> tuple[Dataset, np.ndarray]:
        """With the mask [old or new, record] of each release's members."""
        known = self.target.records
        reading = reading | self.columns | {"group": known.group, "task": known.task}
        key = repr((shrink, reading))
        if key not in self._loaded:
            try:
                dataset, sides = load_sources(self.sources, shrink=shrink, **reading)
            except InputError as error:
                cause = str(error).replace("non-member", "previous member")  # they are read as a second side
                raise InputError(f"--previous-members cannot be read beside --members. {cause}") from None
            # A record that is listed twice must not change what a column is taken for.
            dataset = replace(dataset, left_out=known.left_out, text=known.text, free_text=known.free_text)
            dataset = dataset if known.group else replace(dataset, group=None, groups=None)
            self._matched = self._matched or _match(self._keys(dataset), sides, len(self.sources) - 1)
            self._loaded[key] = dataset.take(self._matched[0])
        assert self._matched
        return self._loaded[key], self._matched[1]

    def _keys(self, dataset: Dataset) -> np.ndarray:
        """[record], from its label, its person and what the model reads of it. An export may number the rows anew."""
        features = dataset.features
        if dataset.is_table:
            places = match_names(self.target.model.dataset.visible.columns, features.columns)
            features = features.iloc[:, [at for at in places if at is not None] or slice(None)]
        labels = dataset.labels.astype(np.float32) if dataset.is_continuous else dataset.labels
        persons = np.zeros(len(dataset), int) if dataset.groups is None else dataset.groups
        parts = pd.MultiIndex.from_arrays([row_hashes(_single(features)), label_bits(labels), persons])
        return np.asarray(parts.factorize()[0])


def _single(features: Features) -> Features:
    """In single floats, since saving a number as text may change its last digit."""
    if isinstance(features, pd.DataFrame):
        return features.astype(dict.fromkeys(features.select_dtypes("float").columns, np.float32))
    return features.astype(np.float32) if features.dtype.kind == "f" else features


def _match(keys: np.ndarray, sides: np.ndarray, previous: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are kept, and which of them [old or new, record] each release has.

    The nth copy of a record among the previous members is its nth copy among the members or, after those, among the
    non-members. So a record that was moved to the hold-out counts as removed.
    """
    is_previous = sides == previous
    copies = pd.Series(keys).groupby([keys, is_previous]).cumcount()
    records = pd.MultiIndex.from_arrays([keys, copies]).factorize()[0]
    rows = np.unique(records, return_index=True)[1]
    return rows, np.stack([np.isin(records[rows], records[is_previous]), sides[rows] == 0])


@dataclass(frozen=True, eq=False)
class SidesOf(Sides):
    """The candidates, as one of the releases divides them."""

    candidates: Candidates
    release: int

    def load(self, shrink: Sizing, reading: dict[str, Any]) -> tuple[Dataset, np.ndarray]:
        dataset, member = self.candidates.load(shrink, reading)
        return dataset, member[self.release]
