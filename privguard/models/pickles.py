"""The refusal to open a file that can run code."""

from pathlib import Path

from privguard.errors import InputError


def untrusted_pickle(path: Path) -> InputError:
    return InputError(
        f"{path} is a pickle, and loading one runs whatever code is in it. If you trust the file, add "
        "--trust-pickle. Or save the model with skops, safetensors or torch.save(model.state_dict())."
    )
