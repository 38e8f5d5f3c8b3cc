"""`privguard strip`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo


def strip(
    model: Annotated[Path, Argument(metavar="MODEL", help="A fitted tree, forest or booster, alone or in a Pipeline.")],
    out: Annotated[Path, Option(metavar="FILE", help="A new file: .skops, .pkl, or a booster's own kind.")],
    factor: Annotated[
        float, Option(metavar="N", help="Round the leaves N times as coarsely, from 1 to 100.", show_default=False)
    ] = 1,
    trust_pickle: Annotated[bool, Option("--trust-pickle", help="Open a file that can run code.")] = False,
) -> None:
    """Copy a tree model without its exact training statistics, which give its members away.

    Example: privguard strip model.skops --out stripped.skops
    """
    from privguard.api.strip import strip

    strip(model, out=out, factor=factor, trust_pickle=trust_pickle)
    echo(f"Wrote {out}. Its answers leak as before, so audit it before release.")
