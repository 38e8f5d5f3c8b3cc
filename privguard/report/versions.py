"""The versions that a report or a bundle was made with."""

from importlib.metadata import version
from platform import python_version

_LIBRARIES = ("privguard", "torch", "opacus", "scikit-learn", "numpy", "scipy")


def versions() -> dict[str, str]:
    return {"python": python_version()} | {name: version(name) for name in _LIBRARIES}
