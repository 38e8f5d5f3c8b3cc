"""Regular expressions that match text as `match_names` does."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from privguard.data.names import name_key, spelling

_GAP = r"[\s\p{Z}_]"
_SPACE = r"[\s\p{Z}]*"
NUMBER = r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?\s*"


def patterns(names: Sequence[object]) -> list[str]:
    """One for each name. Names that differ only in letter case or the like must be spelled exactly."""
    keys = Counter(map(name_key, names))
    spellings = Counter(map(spelling, names))

    def pattern(name: object) -> str:
        if spellings[spelling(name)] > 1:
            return re.escape(str(name))
        exact = _SPACE + re.escape(spelling(name)) + _SPACE
        return exact if keys[name_key(name)] > 1 else f"(?i){exact}|{_loose(name_key(name))}"

    return list(map(pattern, names))


def _loose(key: str) -> str:
    if number := re.fullmatch(r"(-?)([0-9]+)(\.[0-9]+)?", key):
        sign, whole, fraction = number.groups()
        words = f"{sign}0*{whole}" + (f"{re.escape(fraction)}0*" if fraction else r"(\.0*)?")
    else:
        words = f"{_GAP}+".join(map(re.escape, key.split()))
    return rf"{_GAP}*{words}\.?{_GAP}*"


def any_of(words: Iterable[str]) -> str:
    """In any letter case, and with any spaces around it."""
    return f"(?i){_SPACE}({'|'.join(map(re.escape, sorted(words)))}){_SPACE}"
