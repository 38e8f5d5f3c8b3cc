"""What each column of a table is for: the one a user named, a person, an identifier, or an input."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from privguard.data.limits import MAX_CATEGORIES
from privguard.data.names import listed, match_names, name_key, spelling
from privguard.data.texts import wordiness
from privguard.data.values import MISSING, as_floats, is_text, kind_of, looks_like_dates, typed
from privguard.errors import InputError, unknown

Column = str | int  # a name, or a number from 1
Labels = Column | Sequence[Column] | None

_FEWEST_PEOPLE = 5
_WHO = (
    "patient|pat|pt|person|subject|subj|participant|respondent|individual|user|customer|cust|client|member|"
    "account|employee|student|applicant|borrower|beneficiary|passenger|speaker|author|donor|player|household"
)
_ID = "id|uid|uuid|guid|identifier|key|hash"
_PERSON = re.compile(
    rf"(.* )?(({_WHO}) ?({_ID}|nbr|nr|no|num|number|code|name)|mrn|ssn|e ?mail( address)?)|id ({_WHO})|[pu]id"
)
_BARE_PERSON = re.compile(_WHO)
_IDENTIFIER = re.compile(r"(.* )?(id|uuid|guid|identifier|nbr)|id .*|unnamed \d+|index|row ?(id|number|num)?")


def as_columns(given: Column | Iterable[Column] | None) -> list[Column]:
    if given is None:
        return []
    return [given] if isinstance(given, str | int) else list(given)


def find_column(table: pd.DataFrame, wanted: Column, option: str) -> str:
    """A name wins over a number, for tables whose headers are numbers."""
    [at] = match_names([wanted], table.columns)
    if at is None and (number := spelling(wanted)).isdecimal():
        if not 1 <= int(number) <= table.shape[1]:
            raise InputError(f"{option} {number} is out of range: the columns are 1 to {table.shape[1]}.")
        at = int(number) - 1
    if at is None and option == "--drop" and "," in str(wanted):
        raise InputError(f"There is no column '{wanted}'. To leave out several, repeat --drop for each.")
    if at is None:
        raise unknown(f"{option} column", str(wanted), table.columns)
    return table.columns[at]


def _words(title: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).lower()))


def is_named_like_id(title: str) -> bool:
    return bool(_PERSON.fullmatch(_words(title)) or _IDENTIFIER.fullmatch(_words(title)))


def is_named_like_person(title: str) -> bool:
    return bool(_PERSON.fullmatch(_words(title)) or _BARE_PERSON.fullmatch(_words(title)))


def _fewest_people(title: str) -> int:
    """A bare "student" or "subject" with few values is a category."""
    return 20 if _BARE_PERSON.fullmatch(_words(title)) else _FEWEST_PEOPLE


def person_numbers(column: pd.Series) -> np.ndarray:
    """0, 1, ... in order of first appearance. A row that names nobody is a person of its own."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    keys = pd.Series([name_key(value) for value in values.tolist()], dtype="str")
    people = pd.factorize(keys.mask(keys.isin(MISSING)))[0][codes]
    return pd.factorize(np.where(people < 0, -1 - np.arange(len(people)), people))[0]


def _is_whole(column: pd.Series) -> bool:
    """Text or whole numbers, as identifiers are and measurements are not."""
    return is_text(column) or (column.dtype.kind in "iuf" and not (column.dropna().to_numpy(float) % 1).any())


def _repeating_ids(table: pd.DataFrame, sides: np.ndarray) -> tuple[list[str], list[str]]:
    """The columns that are named for people, and those that are other ids."""
    people = []
    others = []
    for title, column in table.items():
        words = _words(title)
        if not any(form.fullmatch(words) for form in (_PERSON, _BARE_PERSON, _IDENTIFIER)) or not _is_whole(column):
            continue
        known = column[column.notna() & ~column.astype("str").str.lower().isin(MISSING)]
        distinct = known.nunique()
        if is_named_like_person(title):
            if _fewest_people(title) <= distinct < len(known):
                people.append(title)
        # Two files may each number their rows from 1, so these count only if they repeat within one.
        elif distinct >= max(20, 0 if words == "id" else len(table) / 20) and (
            known.groupby(sides[known.index]).nunique().sum() < len(known)
        ):
            others.append(title)
    return people, others


def _keeps_together(groups: np.ndarray, persons: np.ndarray) -> bool:
    return bool(pd.Series(groups).groupby(persons).nunique().max() == 1)


def _undecided(titles: Iterable[str], remedy: str = "delete the others from the data") -> InputError:
    return InputError(
        f"Columns {listed(titles)} each look like the id of a person with several rows. "
        f"Name the person with --group, or {remedy}."
    )


def _coarsest(ids: pd.DataFrame) -> str | None:
    """The column that keeps the rows of each of the others' values together, if there is one."""
    numbers = {title: person_numbers(ids[title]) for title in sorted(ids)}
    whole = (title for title in numbers if all(_keeps_together(numbers[title], one) for one in numbers.values()))
    return next(whole, None)


def _dropped_person(dropped: pd.DataFrame) -> str | None:
    """The coarsest of the columns that are named for people, as a customer is beside their accounts.

    A private model's hold-out follows it, so no odd cell may decide whether a column counts. One that has only just
    enough values to count has too few to train on.
    """
    named = {title: person_numbers(dropped[title]) for title in sorted(filter(is_named_like_person, dropped))}
    ids = [title for title, rows in named.items() if _fewest_people(title) <= rows.max() + 1 < len(dropped)]
    coarsest = _coarsest(dropped[ids])
    if ids and not coarsest:
        raise _undecided(ids)
    return coarsest


def find_person(table: pd.DataFrame, dropped: pd.DataFrame, sides: np.ndarray) -> str | None:
    """The column that looks like a person's id and repeats. `sides` says which source each row came from.

    Keeping a column from the model does not change whose rows they are, so a `dropped` one counts too, unless it
    would split the persons of one that is kept.
    """
    people, others = _repeating_ids(table, sides)
    if title := _dropped_person(dropped):
        groups = person_numbers(dropped[title])
        if all(_keeps_together(groups, person_numbers(table[kept])) for kept in people):
            return title
    if len(people) > 1:
        raise _undecided(people)
    if not people and len(others) > 1:
        raise _undecided(others, "leave columns out with --drop")
    return next(iter(people or others), None) or _coarsest(dropped[_repeating_ids(dropped, sides)[1]])


def splits_persons(column: pd.Series, groups: np.ndarray | None) -> bool:
    """Whether the column looks like a repeating person's id whose rows `groups` does not keep together."""
    if not any(_repeating_ids(column.to_frame(), np.zeros(len(column)))):
        return False
    return groups is None or not _keeps_together(groups, person_numbers(column))


def _role(title: str, column: pd.Series) -> str:
    rows = len(column)
    try:
        distinct = column.nunique()
    except TypeError as error:
        raise InputError(f"Column '{title}' holds lists or other nested values. Flatten it or --drop it.") from error
    kind = kind_of(column)
    if not distinct:
        return "empty"
    if kind == "date":
        return kind
    many = distinct >= 20 and 2 * distinct >= rows
    named = is_named_like_id(title)
    if named and _is_whole(column) and (many or distinct == rows or distinct > max(MAX_CATEGORIES, rows / 20)):
        return "identifier"
    if kind == "category":
        if looks_like_dates(column):
            return "unclear date"
        wordy = column.dropna().head(1000).pipe(wordiness).mean() >= 1
        if many or (wordy and distinct > max(MAX_CATEGORIES, rows / 10)):
            return "free text" if wordy else "identifier"
        return "large category" if distinct > MAX_CATEGORIES else kind
    values = as_floats(column)
    if np.isinf(values).any():
        raise InputError(f"Column '{title}' has infinite values. Empty those cells, or --drop the column.")
    if distinct == rows >= 20 and _is_whole(column) and np.ptp(values) == rows - 1:
        return "identifier"  # a row number under any name
    return "mostly number" if is_text(column) and is_text(typed(column)) else kind


_HEADINGS = {
    "number": "Numbers",
    "mostly number": "Numbers with a few words, which count as missing",
    "date": "Dates",
    "unclear date": "Dates taken as categories, since day and month are unclear (write YYYY-MM-DD)",
    "category": "Categories",
    "large category": f"Categories, cut to the {MAX_CATEGORIES} commonest values",
    "text": "Text, read as its words and their pieces",
    "identifier": "Left out as identifiers",
    "free text": "Left out as free text",
    "empty": "Left out as empty",
}


class Sorted(NamedTuple):
    left_out: tuple[str, ...]  # what built-in models should not see
    text: str | None
    free_text: tuple[str, ...]
    notes: list[str]  # on what became of every column


def sort_columns(table: pd.DataFrame, group: str | None, text: str | None) -> Sorted:
    """Free text often names people, so it is an input only if the user says so, or if there is no other."""
    roles = defaultdict(list)
    for title, column in table.items():
        if title != group:
            roles["text" if title == text else _role(title, column)].append(title)
    free_text = tuple(roles["free text"])
    if len(free_text) == 1 and roles.keys() <= {"free text", "identifier", "empty"}:
        [text] = roles["text"] = roles.pop("free text")
    unseen = {group, *roles["identifier"], *roles["free text"], *roles["empty"]}
    notes = [
        f"{heading} ({len(roles[role]):,}): {listed(roles[role], 40 if len(roles[role]) <= 40 else 5)}"
        for role, heading in _HEADINGS.items()
        if roles[role]
    ]
    if gaps := [f"{title} {count:,}" for title, count in table.isna().sum().items() if count and title not in unseen]:
        notes.append(f"Missing cells: {listed(gaps)}")
    if roles["free text"] and not text:
        notes.append("To learn from a column of free text, name it with --text.")
    return Sorted(tuple(title for title in table if title in unseen), text, free_text, notes)
