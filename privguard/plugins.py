"""Attacks and defenses that other packages register through entry points."""

from collections import UserDict
from collections.abc import Iterable
from functools import cached_property
from importlib.metadata import entry_points
from typing import TypeVar

from privguard.errors import InputError, blame
from privguard.spec import Part

P = TypeVar("P", bound=Part)


class Registry(UserDict[str, type[P]]):
    """The built-in parts and those of an entry point group, by name. None can replace another.

    Plugins load at first use. At import, one that holds both an attack and a defense would meet itself half loaded.
    """

    def __init__(self, group: str, base: type[P], built_in: Iterable[type[P]]) -> None:
        self._group = group
        self._base = base
        self._built_in = built_in

    @cached_property
    def data(self) -> dict[str, type[P]]:  # type: ignore[override]
        parts = {part.name: part for part in self._built_in}
        for entry in sorted(entry_points(group=self._group), key=lambda entry: entry.name):
            with blame(f"The plugin {entry.value} cannot be loaded"):
                part = entry.load()
            if not (isinstance(part, type) and issubclass(part, self._base) and hasattr(part, "name")):
                raise InputError(f"The plugin {entry.value} must be a subclass of {self._base.__name__} with a name.")
            if part.name in parts:
                raise InputError(f"The plugin {entry.value} takes the name '{part.name}', which is in use.")
            parts[part.name] = part
        return parts
