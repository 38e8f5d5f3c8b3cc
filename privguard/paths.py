"""Naming the user's files in what is shared, without telling where they lie on this machine."""

import os
import re
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

_PRETRAINED = re.compile(r"(hf|timm):(.+)")


def shareable(name: str | PathLike[str]) -> str:
    """A path below the working folder, made relative to it; any other by its last part.

    It takes a model's name too: `/home/ann/net.py:make` becomes `net.py:make`, and `mlp` stays as it is.
    """
    if isinstance(name, str) and (pretrained := _PRETRAINED.fullmatch(name)):
        return f"{pretrained[1]}:{shareable(pretrained[2])}"
    path = Path(os.path.normpath(name))
    if not _starts_outside(path):
        return path.as_posix()
    here = Path.cwd()
    path = Path(os.path.normpath(here / path))
    at_root = here == here.parent  # from there, a relative path tells as much as an absolute one
    if path.is_relative_to(here) and not at_root:
        return path.relative_to(here).as_posix()
    return path.name


def shareable_route(place: Path, folder: Path) -> str | None:
    """The path from `folder` to `place`, or None if it would name a folder that `shareable` leaves out."""
    start = folder.resolve()
    if start.anchor != place.anchor:
        return None
    route = Path(os.path.relpath(place, start))
    named = [part for part in route.parts if part != ".."]
    return route.as_posix() if len(named) <= len(Path(shareable(place)).parts) else None


def without_folders(message: str, paths: Iterable[Path]) -> str:
    """A message that may quote `paths` or their neighbours, less the folders that lead to them."""
    folders = {str(folder) for path in paths if _starts_outside(path) for folder in path.parents if folder.name}
    for folder in sorted(folders, key=len, reverse=True):
        message = message.replace(folder + os.sep, "")
    return message


def _starts_outside(path: Path) -> bool:
    return bool(path.anchor) or ".." in path.parts
