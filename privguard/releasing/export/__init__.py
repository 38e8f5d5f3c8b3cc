"""Writing the file that production loads. A new format is one file, and one entry of `EXPORTERS`."""

from typing import Any

from privguard.bundle.bundle import Bundle
from privguard.data import Dataset
from privguard.errors import InputError, blame, unknown
from privguard.files import scratch_folder
from privguard.releasing.export.agreement import undefended
from privguard.releasing.export.base import Exporter, output_names
from privguard.releasing.export.catboost import CatBoostExporter
from privguard.releasing.export.huggingface import HuggingFaceExporter
from privguard.releasing.export.lightgbm import LightGbmExporter
from privguard.releasing.export.onnx import OnnxExporter
from privguard.releasing.export.skops import SkopsExporter
from privguard.releasing.export.xgboost import XgBoostExporter

__all__ = ["EXPORTERS", "Exporter", "exported", "exporter_named", "output_names"]

EXPORTERS: list[type[Exporter]] = [
    LightGbmExporter,
    XgBoostExporter,
    CatBoostExporter,
    OnnxExporter,
    SkopsExporter,
    HuggingFaceExporter,
]


def exporter_named(name: str, original: Any = None) -> Exporter:
    for kind in EXPORTERS:
        if kind.name == name.lower():
            return kind(original)
    raise unknown("format", name, [kind.name for kind in EXPORTERS])


def exported(exporter: Exporter, bundle: Bundle, records: Dataset) -> dict[str, bytes]:
    """The files, unless they answer otherwise than the bundle does on these records."""
    refused = f"The {exporter.name} export was refused"
    if not len(records):
        raise InputError(f"{refused}: there are no held-out records to try it on.")
    if bundle.stack.outputs:  # a defense would hide a fault in the model behind it
        exported(exporter, undefended(bundle), records)
    files = exporter.write(bundle)
    with scratch_folder() as folder, blame(f"{refused}, since it fails on the held-out records"):
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)
        fault = exporter.fault(folder / exporter.file, bundle, records)
    if fault:
        raise InputError(f"{refused}: {fault}. {exporter.advice}".strip())
    return files
