"""Measure what a model leaks about its training data, compare defenses, and gate releases."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from privguard.api.audit import audit
    from privguard.api.audit_updates import audit_updates
    from privguard.api.compare import compare
    from privguard.api.gate import gate
    from privguard.api.plot import plot
    from privguard.api.release import release
    from privguard.api.strip import strip
    from privguard.api.train import train
    from privguard.bundle.bundle import load
    from privguard.errors import InputError
    from privguard.rendering.results import read_report

__all__ = [
    "InputError",
    "audit",
    "audit_updates",
    "compare",
    "gate",
    "load",
    "plot",
    "read_report",
    "release",
    "strip",
    "train",
]
# Imported on first use, so that `--help`, `gate` and `plot` never wait for torch.
_HOMES = {name: f"api.{name}" for name in __all__}
_HOMES |= {"InputError": "errors", "load": "bundle.bundle", "read_report": "rendering.results"}


if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'privguard' has no attribute '{name}'")
        return getattr(import_module(f"privguard.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
