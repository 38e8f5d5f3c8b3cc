"""What a model of the transformers library is for, as its folder says."""

import json
from pathlib import Path

from privguard.data.kinds import KindError
from privguard.errors import blame

_CLASSIFYING = {"SEQUENCE_CLASSIFICATION", "IMAGE_CLASSIFICATION"}
_OF_ADAPTERS = {
    "CAUSAL_LM": "CAUSAL_LM",
    "SEQ_2_SEQ_LM": "SEQ_TO_SEQ_CAUSAL_LM",
    "TOKEN_CLS": "TOKEN_CLASSIFICATION",
    "QUESTION_ANS": "QUESTION_ANSWERING",
}
_NO_HEAD = "NO_HEAD"
_DECODE = "To generate text, fine-tune a model that only decodes, as GPT-2 and Llama do."


def _uses_of(config: Path) -> list[str]:
    """`config` is a model's or an adapter's."""
    with blame(f"Cannot read {config}"):
        stored = json.loads(config.read_bytes())
        adapted = (stored.get("auto_mapping") or {}).get("base_model_class")
        uses = [use for name in stored.get("architectures") or [adapted] for use in _uses(name)]
        if (task := stored.get("task_type")) in _OF_ADAPTERS:
            uses.append(_OF_ADAPTERS[task])
    return uses


def is_causal(config: Path) -> bool:
    uses = _uses_of(config)
    return "CAUSAL_LM" in uses and not _CLASSIFYING.intersection(uses)


def check_head(config: Path) -> None:
    """A token classifier's weights may fit a classifier of whole texts."""
    uses = _uses_of(config)
    if not uses or _CLASSIFYING.intersection(uses):
        return
    if _NO_HEAD in uses:
        raise KindError("This model", "an embedding model, and not a whole classifier")
    words = uses[-1].lower().replace("_", " ").replace(" lm", " language modelling")
    if "seq to seq" in words:
        raise KindError("This model", "an encoder-decoder, for sequence-to-sequence language modelling", _DECODE)
    raise KindError("This model", f"a model for {words}")


def _uses(architecture: str | None) -> list[str]:
    """Those under which the library lists it, the most general first. It lists no class of the user's own."""
    from transformers.models.auto import modeling_auto

    return [
        title.removeprefix("MODEL_").removesuffix("MAPPING_NAMES").removeprefix("FOR_").strip("_") or _NO_HEAD
        for title, by_type in vars(modeling_auto).items()
        if title.startswith("MODEL_") and title.endswith("MAPPING_NAMES")
        if any(architecture in (names if isinstance(names, tuple) else (names,)) for names in by_type.values())
    ]
