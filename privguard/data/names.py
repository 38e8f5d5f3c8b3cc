"""When two spellings of a header, a class or a category mean the same thing."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

_DECIMAL = re.compile(r"(-?)0*([0-9]+)(?:\.([0-9]*?)0*)?")
# Other names this short are codes, in which case carries meaning: letters a and A, genotypes Aa and AA.
_SHORT_WORDS = {"y", "n", "t", "f", "m", "no", "ja", "si", "ok", "up"}


def spelling(value: object) -> str:
    """The value as text without stray spaces; a whole number has no decimal point."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return str(value).strip()


def name_key(value: object) -> str:
    """Equal across letter case, spaces, underscores and a final full stop, and for 1, 1.0 and "1" alike."""
    text = " ".join(unicodedata.normalize("NFKC", spelling(value)).casefold().replace("_", " ").split())
    text = text.removesuffix(".") or text
    if number := _DECIMAL.fullmatch(text):
        sign, whole, fraction = number.groups()
        return f"{sign}{whole}.{fraction}" if fraction else sign + whole
    return text


def match_names(wanted: Iterable[object], available: Iterable[object]) -> list[int | None]:
    """Where each wanted name is in `available`: by its exact spelling, else by a key that only one has."""
    spellings = [spelling(name) for name in available]
    exact = {name: index for index, name in enumerate(spellings)}
    keys = [name_key(name) for name in spellings]
    uses = Counter(keys)
    loose = {key: index for index, key in enumerate(keys) if uses[key] == 1}
    return [exact[name] if name in exact else loose.get(name_key(name)) for name in map(spelling, wanted)]


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Each spelling mapped to the commonest one of the same name, without a full stop if there is one."""
    families = defaultdict(list)
    for name in sorted(counts, key=lambda name: (name.endswith("."), -counts[name], name)):
        families[name_key(name)].append(name)
    clashes = {key for key, names in families.items() if len(names) > 1 and key.isalpha()}
    codes = all(len(key) <= 2 for key in clashes) and not clashes <= _SHORT_WORDS
    usual = {}
    for key, names in families.items():
        first: dict[str, str] = {}
        for name in names:
            usual[name] = first.setdefault(name.removesuffix(".") if codes and key in clashes else key, name)
    return usual


def typed_names(names: Sequence[str]) -> np.ndarray:
    """As integers if they all are."""
    whole = all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in names)
    return np.array([int(name) for name in names] if whole else names)


def listed(names: Iterable[object], most: int = 8) -> str:
    """Names for a message, cut short when there are many."""
    items = [str(name) for name in names]
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
