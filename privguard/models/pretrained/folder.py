"""What a fine-tuned model's folder may give away besides its weights."""

from pathlib import Path
from typing import Any

from privguard.data import Dataset
from privguard.data.conversations import written_parts
from privguard.data.names import listed
from privguard.errors import InputError
from privguard.models.pretrained.hub import Checkpoint
from privguard.models.pretrained.huggingface import read_tokenizer

_WEIGHTS = ["model*.safetensors*", "pytorch_model*.bin*", "adapter_model.safetensors", "adapter_model.bin"]
_TOKENIZER = ["tokenizer*", "vocab.*", "merges.txt", "*tokens*.json", "*.model", "chat_template.*"]
_NOTES = ["*config.json", "README.md", "training_args.bin", "trainer_state.json", "*_results.json"]
_OF_TOOLS = [".git*", ".cache"]
_SHORTEST_TEXT = 20  # letters; a shorter one may be in any note


def beside_the_weights(folder: Path, tokenizer: Any, base: Checkpoint, members: Dataset) -> str | None:
    """`tokenizer` is the model's own, if it reads texts."""
    files = sorted(folder.iterdir())

    def matching(patterns: list[str]) -> list[Path]:
        return [file for file in files if any(map(file.match, patterns))]

    if others := sorted(set(files) - set(matching([*_WEIGHTS, *_TOKENIZER, *_NOTES, *_OF_TOOLS]))):
        return (
            f"the folder holds more than the model: {listed([file.name for file in others], 3)}. Ship the model alone"
        )
    if sum(bool(matching([pattern])) for pattern in _WEIGHTS) > 1:
        names = listed([file.name for file in matching(_WEIGHTS)], 3)
        return f"the folder holds several sets of weights, and one was audited: {names}. Remove the others"
    if added := _added_tokens(tokenizer, base):
        return f"its tokenizer has {added:,} words that the public one lacks, which may be the members' own"
    texts = [text.encode() for text in written_parts(members)]
    for file in matching(_NOTES):
        content = file.read_bytes()
        if any(len(text) >= _SHORTEST_TEXT and text in content for text in texts):
            return f"{file.name} holds members' texts. Remove it"
    return None


def _added_tokens(tokenizer: Any, base: Checkpoint) -> int:
    if tokenizer is None:
        return 0
    words = tokenizer.get_vocab().keys() - tokenizer.all_special_tokens
    try:
        return len(words - read_tokenizer(base).get_vocab().keys())
    except InputError:  # the base has no tokenizer, so none of the words is known to be public
        return len(words)
