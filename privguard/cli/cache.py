"""`privguard cache`"""

from typing import Annotated

from typer import Option, echo

from privguard.cli import options as o


def cache(
    clear: Annotated[bool, Option("--clear", help="Delete every cached answer.")] = False, cache_dir: o.CacheDir = None
) -> None:
    """Show the size of the cache of finished models, or clear it. It is derived from your data.

    Example: privguard cache --clear
    """
    from privguard.training.run.cache import Cache

    store = Cache.at(cache_dir)
    files = store.files()
    size = (
        f"{len({file.name[:64] for file in files}):,} models, "
        f"{sum(file.stat().st_size for file in files) / 1e6:,.1f} MB"
    )
    if clear:
        store.clear()
    echo(f"{store.folder}: {'removed ' * clear}{size}")
