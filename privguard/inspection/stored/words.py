"""Members' words, names and categories among stored strings."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
import pandas as pd

from privguard.inspection.stored.persons import FEW, NEARLY_ALL, Holders, Persons

_WORD = re.compile(r"[^\W_]+")
_ACCENT = re.compile(r"[\u0300-\u036f]")
_LONGEST = 3  # words in an n-gram
_FEWEST_PHRASES = 5  # a setting such as "strict" is some message's rare word by chance

Phrase = tuple[str, ...]


def _words(text: str) -> Phrase:
    """Without case, accents and punctuation, which vectorizers and the writers of feature names change."""
    return tuple(_WORD.findall(_ACCENT.sub("", unicodedata.normalize("NFKD", text.casefold()))))


def _phrases(words: Phrase) -> set[Phrase]:
    """The whole and its n-grams, so that "Ann Lee" is found in "name_Ann Lee", and "lee" in a message."""
    phrases = {words}
    for length in range(1, _LONGEST + 1):
        phrases.update(zip(*(words[start:] for start in range(length)), strict=False))
    return phrases - {()}


class Words:
    """The phrases that a model stores, and the persons who have been seen to have each."""

    def __init__(self, strings: Mapping[str, set[str]], persons: Persons) -> None:
        self.persons = persons
        self.numbers: dict[Phrase, int] = {}
        self.at_place = {}
        for place, texts in strings.items():
            phrases = set().union(*(_phrases(_words(text)) for text in texts))
            self.at_place[place] = [self.numbers.setdefault(phrase, len(self.numbers)) for phrase in phrases]
        self.persons_with: dict[Phrase, set[int]] = defaultdict(set)
        self.whole_cells = np.zeros(len(self.numbers), bool)

    def read_column(self, cells: np.ndarray) -> None:
        codes, texts = pd.factorize(cells)
        groups = np.split(np.argsort(codes), np.cumsum(np.bincount(codes))[:-1])
        for text, records in zip(texts, groups, strict=True):
            words = _words(text)
            self._note(_phrases(words), words, records)

    def read_indicators(self, table: pd.DataFrame) -> None:
        """A column of 0 and 1, as `get_dummies` makes, has its value in its name."""
        for name, column in table.items():
            if isinstance(name, str) and column.dtype.kind in "biuf":
                cells = column.to_numpy(np.float64, na_value=0)
                if ((cells == 0) | (cells == 1)).all():
                    self._note({_words(name)}, _words(name), np.flatnonzero(cells))

    def _note(self, phrases: set[Phrase], whole: Phrase, records: np.ndarray) -> None:
        persons = self.persons.of_record[records].tolist()
        for phrase in phrases & self.numbers.keys():
            self.persons_with[phrase].update(persons)
        if whole in self.numbers:
            self.whole_cells[self.numbers[whole]] = True

    def _some_persons(self, phrase: Phrase) -> list[int]:
        """Those who have it, up to one more than a few.

        A vectorizer joins words across those that it skips, so an n-gram's words may stand anywhere in a record.
        """
        groups = [self.persons_with[phrase]]
        if not self.whole_cells[self.numbers[phrase]]:
            groups = sorted((self.persons_with[word,] for word in phrase), key=len)
        with_all = (person for person in groups[0] if all(person in group for group in groups))
        return list(islice(with_all, FEW + 1))

    def holders(self) -> Iterator[tuple[str, Holders]]:
        """Each place with the persons whom it singles out.

        A public vocabulary singles out non-members as often, and does not count. A list with a whole cell of nearly
        every member counts whoever else is on it.
        """
        seen = {self.numbers[phrase]: self._some_persons(phrase) for phrase in self.persons_with}
        if not any(seen.values()):
            return
        everywhere = self.persons.holders(*np.array([(at, person) for at in seen for person in seen[at]]).T)
        for place, numbers in self.at_place.items():
            if sum(number in seen for number in numbers) < _FEWEST_PHRASES:
                numbers = [number for number in numbers if self.whole_cells[number]]
            stored = np.zeros(len(self.numbers), bool)
            stored[numbers] = True
            holders = everywhere.of(stored)
            roll = len(holders.of(self.whole_cells).members) >= NEARLY_ALL * self.persons.member.sum()
            if roll or holders.mostly_members() or holders.beyond_chance():
                yield place, holders
