"""Refusing an experiment that is too large, before it starts."""

from privguard.errors import InputError
from privguard.queries import Augmented

MOST_ANSWERS = 2 * 10**9  # models x records x outputs


def check_answers(models: int, records: int, outputs: int, augment: bool = False) -> None:
    queries = 1 + Augmented.VIEWS if augment else 1
    if models * records * outputs * queries > MOST_ANSWERS:
        views = f" x {queries} augmented queries" if augment else ""
        raise InputError(
            f"{models} models x {records:,} records x {outputs:,} classes{views} is past the limit of "
            f"{MOST_ANSWERS:,} answers. Lower --models, or use fewer records."
        )
