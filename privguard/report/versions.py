"""The versions that a report or a bundle was made with."""

from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from platform import python_version

_LIBRARIES = ("privguard", "torch", "opacus", "scikit-learn", "numpy", "scipy")
_OPTIONAL = ("lightgbm", "xgboost", "xgboost-cpu", "catboost", "onnxruntime", "transformers", "timm", "peft")


def versions() -> dict[str, str]:
    found = {"python": python_version()} | {name: version(name) for name in _LIBRARIES}
    for name in _OPTIONAL:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found
