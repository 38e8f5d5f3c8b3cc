"""Libraries that only some users need."""

from importlib import import_module
from types import ModuleType

from privguard.errors import InputError

_EXTRAS = {"pyreadstat": "spss"}  # the others have their library's name
_EXTRAS |= dict.fromkeys(["onnxmltools", "onnxruntime", "skl2onnx"], "onnx")
_EXTRAS |= dict.fromkeys(["huggingface_hub", "peft", "timm", "transformers"], "pretrained")


def require(library: str, purpose: str) -> ModuleType:
    try:
        return import_module(library)
    except ImportError:
        extra = _EXTRAS.get(library, library)
        raise InputError(f"{purpose} takes {library}. Install it: pip install 'privguard[{extra}]'") from None
