"""`privguard cache`"""

from pathlib import Path
from typing import Annotated

from typer import Option, echo


def cache(
    clear: Annotated[bool, Option("--clear", help="Delete every cached answer.")] = False,
    cache_dir: Annotated[Path | None, Option(metavar="DIR", help="The cache's folder, if you chose another.")] = None,
) -> None:
    """Show the size of the cache of finished models, or clear it. It is derived from your data.

    Example: privguard cache --clear
    """
    from privguard.training.run.cache import Cache

    store = Cache.at(cache_dir)
    files = store.files()
    models = len({file.name[:64] for file in files})
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    size = f"{models:,} models, {megabytes:,.1f} MB"
    if clear:
        store.clear()
        echo(f"{store.folder}: removed {size}")
    else:
        echo(f"{store.folder}: {size}")
