"""Loading a file in another process first. Native code parses it, and a damaged one may kill the process."""

import re
import subprocess
import sys
from pathlib import Path

from privguard.errors import InputError

_SECONDS = 600


def damaged(path: Path, part: str) -> InputError:
    return InputError(f"{path} is damaged: the indices or sizes in {part} do not fit. Save the model again.")


def try_loading(code: str, path: Path, kind: str, *arguments: str) -> None:
    """`code` gets the path and the `arguments` in sys.argv. `kind` is what the file is meant to be."""
    command = [sys.executable, "-P", "-c", code, str(path), *arguments]
    trial = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_SECONDS)
    if trial.returncode == 1 and (errors := re.findall(r"^[\w.]+Error: .{1,400}", trial.stderr, re.MULTILINE)):
        raise InputError(f"Cannot open {path} as {kind}: {errors[-1]}")
    if trial.returncode:
        raise InputError(f"{path} is damaged: loading its booster crashes. Save the model again.")
