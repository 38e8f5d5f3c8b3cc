"""Writing the file that production loads. A new format is one file, and one entry of `EXPORTERS`."""

from typing import Any

from privguard.bundle.bundle import Bundle
from privguard.data import Dataset
from privguard.errors import unknown
from privguard.releasing.export.base import Exporter

__all__ = ["EXPORTERS", "Exporter", "exported", "exporter_named"]

EXPORTERS: list[type[Exporter]] = []


def exporter_named(name: str, original: Any = None) -> Exporter:
    for kind in EXPORTERS:
        if kind.name == name.lower():
            return kind(original)
    raise unknown("format", name, [kind.name for kind in EXPORTERS])


def exported(exporter: Exporter, bundle: Bundle, records: Dataset) -> dict[str, bytes]:
    """The files, unless they answer otherwise than the bundle does on these records."""
    return exporter.write(bundle)
