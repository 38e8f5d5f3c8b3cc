"""Telling the user which of a run's files go to production."""

from pathlib import Path

from privguard.bundle.bundle import Bundle
from privguard.data.names import listed
from privguard.files import BUNDLE, EXPORT
from privguard.releasing.export import output_names


def shipped_path(bundle: Bundle, folder: Path) -> Path:
    export = bundle.manifest.export
    return folder / EXPORT / export.path if export else folder / BUNDLE


def outputs_in_words(bundle: Bundle) -> str:
    """For a file that may only number them."""
    names = output_names(bundle) if bundle.manifest.export else []
    return f" Its outputs are, in order: {listed(names, 20)}." if names else ""
