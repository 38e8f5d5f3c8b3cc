from collections.abc import Iterator
from typing import Any


def contents(model: Any) -> Iterator[tuple[str, Any]]:
    yield from ()
