"""What an attacker holds. Nothing here tells which records were in the target's updates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from privguard.attacks.updates.view import View

FLOOR = -700.0  # stands for the log of an answer of exactly zero


@dataclass(frozen=True, eq=False)
class Delta:
    """Log-probabilities before an update and their change, both [update, query, class]."""

    before: torch.Tensor
    change: torch.Tensor  # kept apart, since a float32 sum would round a small change away

    @classmethod
    def join(cls, parts: Sequence["Delta"]) -> "Delta":
        return cls(torch.cat([part.before for part in parts]), torch.cat([part.change for part in parts]))

    def __getitem__(self, index: Any) -> "Delta":
        return Delta(self.before[index], self.change[index])

    def probabilities(self) -> torch.Tensor:
        """After minus before, as in the paper."""
        larger = self.before + self.change.clamp(min=0)
        return larger.exp_().mul_(self.change.abs().neg_().expm1_()).copysign_(self.change)

    def logits(self) -> torch.Tensor:
        """The change of log-probabilities, centred per query. Answers of zero are left out."""
        return self._centred(self.change)

    def logits_before(self) -> torch.Tensor:
        return self._centred(self.before)

    def _centred(self, values: torch.Tensor) -> torch.Tensor:
        if self.before.amin() + self.change.amin().clamp(max=0) > FLOOR + 1:
            return values - values.mean(-1, keepdim=True)
        known = (self.before > FLOOR + 1) & (self.before + self.change > FLOOR + 1)
        values = values * known
        return (values - values.sum(-1, keepdim=True) / known.sum(-1, keepdim=True).clamp(min=1)) * known


@dataclass(frozen=True, eq=False)
class Clues:
    """What was read from each update's change of the weights."""

    records: torch.Tensor  # [update, record, feature], the surest first
    misfits: torch.Tensor  # [update, record]; lower is surer
    classes: torch.Tensor  # [update, class, clue]
    suspects: torch.Tensor  # [update, suspect, clue]
    tokens: torch.Tensor  # [update, token]: how far each row of an embedding moved, if there is one

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, updates: slice) -> "Clues":
        return Clues(**{name: values[updates] for name, values in vars(self).items()})


@dataclass(frozen=True, eq=False)
class Kernel:
    """A model of the attacker's that is like the one updated, and the suspects to show it: `rows` of `inputs`."""

    view: View
    inputs: torch.Tensor
    rows: np.ndarray  # [update, suspect]

    def __getitem__(self, updates: slice) -> "Kernel":
        return replace(self, rows=self.rows[updates])

    def records(self) -> torch.Tensor:
        return self.inputs[self.rows]


@dataclass(frozen=True, eq=False)
class Seen:
    """The answers around each update: on each set of probes, and on the records suspected of being in it."""

    probes: Mapping[str, Delta]
    suspects: Delta
    suspect_labels: torch.Tensor  # [update, suspect]
    weights: Clues | None = None  # of the first updates, for the attacks on weights alone
    kernel: Kernel | None = None

    def __getitem__(self, updates: slice) -> "Seen":
        return Seen(
            {name: delta[updates] for name, delta in self.probes.items()},
            self.suspects[updates],
            self.suspect_labels[updates],
            self.weights and self.weights[updates],
            self.kernel and self.kernel[updates],
        )


@dataclass(frozen=True, eq=False)
class Records:
    """Labelled records, flattened to [record, feature]."""

    x: torch.Tensor
    y: torch.Tensor
    classes: int
    tokens: torch.Tensor | None = None  # [record, place], if the model looks them up in an embedding


@dataclass(frozen=True, eq=False)
class Contents:
    """What was in each update: `rows` [update, size] of `records`, and `member` [update, suspect].

    In a shadow update, the record with the highest loss comes first.
    """

    records: Records
    rows: torch.Tensor
    member: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, updates: slice) -> "Contents":
        return replace(self, rows=self.rows[updates], member=self.member[updates])

    @property
    def size(self) -> int:
        return self.rows.shape[1]

    def x(self) -> torch.Tensor:
        """[update, size, feature]"""
        return self.records.x[self.rows]

    def shares(self) -> torch.Tensor:
        """Each update's label distribution, [update, class]."""
        return functional.embedding_bag(self.rows, torch.eye(self.records.classes).to(self.records.x)[self.records.y])

    def mean_record(self) -> torch.Tensor:
        """[update, feature]"""
        return functional.embedding_bag(self.rows, self.records.x)


@dataclass(frozen=True, eq=False)
class Attacker:
    """The attacker's own records, and what was learned from them alone and so serves against any defense."""

    records: Records
    seed: int
    input: str = "auto"
    vocabulary: int = 0  # the rows of that embedding
    memo: dict[Any, Any] = field(default_factory=dict)

    def prior(self) -> torch.Tensor:
        """Class shares, with no class ruled out."""
        counts = self.records.y.bincount(minlength=self.records.classes) + 0.5
        return counts / counts.sum()


@dataclass(frozen=True, eq=False)
class Shadows:
    """Shadow updates to learn from, and those of a held-out model on held-out records to choose by."""

    attacker: Attacker
    seen: Seen
    contents: Contents
    held_seen: Seen
    held_contents: Contents
    memo: dict[Any, Any] = field(default_factory=dict)
