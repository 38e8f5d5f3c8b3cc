"""`privguard init`"""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

from typer import Argument, echo

from privguard.errors import InputError, blame


def init(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="Where to write them; here by default.", show_default=False)
    ] = Path(),
) -> None:
    """Write a commented config and policy to start from.

    Example: privguard init && privguard compare --config privguard.toml
    """
    names = ("privguard.toml", "policy.toml")
    if existing := [str(folder / name) for name in names if (folder / name).exists()]:
        raise InputError(f"{existing[0]} is there already, so nothing was written. Move it, or name another folder.")
    with blame(f"Cannot write to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            (folder / name).write_bytes((files("privguard.cli") / "templates" / name).read_bytes())
            echo(f"Wrote {folder / name}")
