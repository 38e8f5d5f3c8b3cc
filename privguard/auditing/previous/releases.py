"""Two releases, opened on the same candidates."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from privguard.auditing.previous.records import NEW, OLD, Candidates, SidesOf
from privguard.auditing.target import Target, open_target
from privguard.data import match_names
from privguard.data.identity import joined
from privguard.data.names import listed
from privguard.errors import InputError
from privguard.paths import shareable
from privguard.progress import Progress
from privguard.settings.audit import AuditSettings
from privguard.training.recipe import RECIPE_OPTIONS
from privguard.verdict.artifact import describe_artifact

_OF_THE_MODEL = (*RECIPE_OPTIONS, "model", "hidden", "augment", "train_fn", "tune", "max_tokens", "loss_on")


@dataclass(frozen=True, eq=False)
class Releases:
    old: Target
    new: Target
    settings: tuple[AuditSettings, AuditSettings]  # for each
    name: str  # of the old one
    sha256: str | None

    @classmethod
    def open(cls, target: Target, settings: AuditSettings) -> Self:
        """`target` is the new one, on its own members and non-members."""
        candidates = Candidates.of(target, settings)

        def opened(given: AuditSettings, model: Any, release: int) -> Target:
            sides = SidesOf(candidates, release)
            changed = {"target": model, "members": sides, "non_members": sides}
            return open_target(given.model_copy(update=changed), Progress(shown=False))

        new = opened(settings, settings.target, NEW)
        old, its_settings = _previous(lambda given: opened(given, settings.previous, OLD), new, settings)
        _check_alike(old, new)
        if not isinstance(settings.previous, str | PathLike):
            return cls(old, new, (its_settings, settings), old.name, None)
        sha256 = describe_artifact(Path(settings.previous)).sha256
        return cls(old, new, (its_settings, settings), shareable(settings.previous), sha256)

    @property
    def both(self) -> tuple[Target, Target]:
        return self.old, self.new

    @cached_property
    def member(self) -> np.ndarray:
        """[old or new, record]"""
        return np.stack([self.old.member, self.new.member])

    @cached_property
    def persons(self) -> np.ndarray:
        """A number [record]. Without a column that names them, each record is a person."""
        groups = self.new.records.groups
        return np.arange(len(self.new.member)) if groups is None else groups

    @cached_property
    def units(self) -> np.ndarray:
        """A number [record], shared by twins and by one person's rows."""
        return joined(self.new.twins, self.new.records.groups)


def _previous(
    opened: Callable[[AuditSettings], Target], new: Target, settings: AuditSettings
) -> tuple[Target, AuditSettings]:
    """The options on how the new release was trained hold for the previous one too, unless it is of another kind."""
    plain = settings.of_valid(settings.given(AuditSettings, *_OF_THE_MODEL))
    try:
        old = opened(settings)
    except InputError as error:
        with suppress(InputError):
            return opened(plain), plain
        raise InputError(f"The previous release cannot be compared with this one. {error}") from None
    is_alike = old.model.learner.family == new.model.learner.family
    if is_alike or old.model.learner.is_of("networks"):
        return old, settings
    return opened(plain), plain


def changed(member: np.ndarray) -> np.ndarray:
    """From masks [..., old or new, record] to masks [..., added or removed, record]."""
    return np.asarray(member[..., ::-1, :] & ~member)


def _classes(target: Target) -> list[str]:
    classes, outputs = target.model.dataset.classes, target.model.predictor.columns
    return list(classes) if outputs is None or not classes else [classes[at] for at in outputs]


def _check_alike(old: Target, new: Target) -> None:
    """A private bundle's noise may leave a column out, so its own list of them does not count."""
    names = {"classes": (_classes(old), _classes(new))}
    is_private = any(one.bundle and one.bundle.manifest.recipe.privacy for one in (old, new))
    if old.model.columns and new.model.columns and not is_private:
        names["columns"] = list(dict.fromkeys(old.model.columns)), list(dict.fromkeys(new.model.columns))
    for what, (before, after) in names.items():
        only = [
            [name for name, at in zip(own, match_names(own, other), strict=True) if at is None]
            for own, other in ((before, after), (after, before))
        ]
        if any(only):
            raise InputError(
                f"The two releases have different {what}. Only the previous one has: {listed(only[0]) or 'none'}. "
                f"Only this one has: {listed(only[1]) or 'none'}. Audit this one without --previous."
            )
