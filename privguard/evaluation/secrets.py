"""Whether a model helps to infer a column of its members, beyond an imputer and beyond non-members."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from privguard.attacks.attributes import calibrate, impute
from privguard.data import Dataset, match_names, name_key
from privguard.data.columns import Column
from privguard.data.encoding.sketch import as_numbers, sample
from privguard.data.values import as_floats, is_text
from privguard.errors import InputError
from privguard.evaluation.subgroups import named_column, subgroups
from privguard.game.game import Game
from privguard.queries import Replies, Swapped
from privguard.report.schema import Guesses, Secret
from privguard.stats.estimate import Estimate
from privguard.stats.jackknife import Jackknife, jackknife_estimate
from privguard.stats.proportions import proportion

_MOST_RECORDS = 6000  # on each side
_MOST_TRIED = 32  # values of the column
_SUREST = 0.05  # of the records
_IMPLIED = 0.1  # an imputer's errors, as a share of those of always guessing the commonest value
_LEAST_ROOM = 0.05  # where a baseline errs less, the gain is counted as a share of this


@dataclass(frozen=True, eq=False)
class SecretColumn:
    """Arrays are over the query's rows. The attacker *tries* values, and *guesses* a category or a range."""

    name: str
    query: Swapped
    tried: np.ndarray  # the tried value that is the record's own, or nearest to it; -1 for a rare category
    guess_of: np.ndarray  # [tried value]
    truth: np.ndarray  # the right guess
    prior: np.ndarray  # [row, tried value]

    @classmethod
    def prepare(cls, column: Column, records: Dataset, input_columns: Sequence[str], game: Game) -> "SecretColumn":
        """`input_columns` names the column of `records` that each of the model's inputs comes from."""
        if name_key(column) in map(name_key, records.label_columns):
            raise InputError("--secret names one of the model's inputs, not the label.")
        cells = named_column(records.features, column, "--secret")
        places = _places(str(cells.name), input_columns, records.features.columns)
        if len(game.member) < 3:
            raise InputError("--secret takes reference models. Raise --models.")
        rows = np.union1d(*(sample(game.typical & side, _MOST_RECORDS) for side in (game.member[0], ~game.member[0])))
        guesses = subgroups(cells).codes[rows]
        donors, tried = _tried_values(cells.iloc[rows], guesses)
        if len(np.unique(guesses[donors])) < 2:
            raise InputError(f"--secret {cells.name} has only one value.")
        others = replace(records, left_out=(*{*records.left_out, cells.name},)).take(rows)
        known = np.column_stack([*([as_numbers(others)] if others.visible.shape[1] else []), others.labels])
        prior = impute(known, np.where(tried < 0, len(donors), tried), len(donors) + 1, game.units[rows])[:, :-1]
        _check_not_implied(str(cells.name), guesses, guesses[donors][prior.argmax(axis=1)])
        query = Swapped(places, tuple(rows[donors].tolist()), tuple(rows.tolist()))
        return cls(str(cells.name), query, tried, guesses[donors], guesses, prior)

    def grade(self, game: Game, replies: Sequence[Replies]) -> Secret:
        """On the first pair of models, or the given one. An output defense is taken to be undone."""
        rows = np.array(self.query.rows)
        signals = np.stack([reply[self.query]["signal"] for reply in replies])
        member, playing = game.member[:, rows], game.pair == game.pair[0]
        posterior = calibrate(signals[~playing], member[~playing], self.prior, self.tried)
        attack = np.stack([self._by_guess(posterior(signal)) for signal in signals[playing]])
        imputer = np.broadcast_to(self._by_guess(self.prior), attack.shape)
        trials = _Trials(self.truth, member[playing], game.units[rows])
        is_rare = np.arange(attack.shape[-1]) != np.bincount(self.truth).argmax()
        return Secret(
            column=self.name,
            values=len(np.unique(self.guess_of)),
            everyone=trials.guesses(attack, imputer, share=1),
            surest=trials.guesses(attack * is_rare, imputer * is_rare, share=_SUREST),
        )

    def _by_guess(self, chances: np.ndarray) -> np.ndarray:
        by_guess = chances @ (self.guess_of[:, None] == np.arange(self.truth.max() + 1))
        return by_guess / by_guess.sum(axis=1, keepdims=True)


def _places(name: str, input_columns: Sequence[str], table_columns: pd.Index) -> tuple[int, ...]:
    if len(input_columns) == len(table_columns) and set(match_names(input_columns, table_columns)) == {None}:
        input_columns = list(table_columns)  # the model knows its columns by position
    places = tuple(place for place, at in enumerate(match_names(input_columns, [name])) if at is not None)
    if not places:
        raise InputError(f"The model does not take the column {name}, so --secret cannot try its values.")
    return places


def _check_not_implied(name: str, truth: np.ndarray, imputed: np.ndarray) -> None:
    """An imputer that is always right leaves no gain to find, which would look like privacy."""
    if (imputed != truth).mean() < _IMPLIED * (1 - np.bincount(truth).max() / len(truth)):
        raise InputError(
            f"The other columns give {name} away with no model, as when it is one of a set of one-hot columns. "
            "Encode it inside a Pipeline, and name the column that it came from as --secret."
        )


def _tried_values(cells: pd.Series, guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A record that has each tried value, and each record's own among those."""
    numbers = guesses.astype(float) if is_text(cells) else as_floats(cells)
    distinct, first, codes, counts = np.unique(numbers, return_index=True, return_inverse=True, return_counts=True)
    if is_text(cells) or len(distinct) <= _MOST_TRIED:
        kept = np.argsort(-counts, kind="stable")[:_MOST_TRIED]
        return first[kept], pd.Index(kept).get_indexer(codes)
    kept = np.unique(np.quantile(codes, (np.arange(_MOST_TRIED) + 0.5) / _MOST_TRIED, method="nearest"))
    elsewhere = guesses[:, None] != guesses[first[kept]]
    return first[kept], (np.abs(codes[:, None] - kept) + len(distinct) * elsewhere).argmin(axis=1)


@dataclass(frozen=True, eq=False)
class _Trials:
    truth: np.ndarray  # [row]
    member: np.ndarray  # [model, row]
    units: np.ndarray  # [row]

    def guesses(self, attack: np.ndarray, imputer: np.ndarray, share: float) -> Guesses | None:
        """From the chances [model, row, guess], on the `share` of each side that the guesser is surest of."""
        jackknife = Jackknife.of(np.tile(self.units, len(self.member)))
        estimates, replicated = [], []
        for side in (self.member, ~self.member):
            for chances in (attack, imputer):
                right = chances.argmax(axis=-1) == self.truth
                counted = _surest(chances.max(axis=-1), side, share)
                estimates.append(proportion(right, counted, self.units))
                replicated.append(jackknife.mean(right.ravel().astype(float), counted.ravel()))
        on_members, without_model, on_outsiders, _ = estimates
        if not (on_members and without_model and on_outsiders):
            return None
        found, imputed, found_outside, imputed_outside = replicated
        ordinary = found_outside - imputed_outside  # what the model knows of everyone
        baseline = imputed + ordinary if ordinary[0] > 0 else imputed
        gain = jackknife_estimate((found - baseline) / np.maximum(1 - baseline, _LEAST_ROOM))
        gain = gain and Estimate.around(gain.value, gain.low, min(gain.high, 1))
        return Guesses(attack=on_members, imputer=without_model, non_members=on_outsiders, gain=gain)


def _surest(confidence: np.ndarray, side: np.ndarray, share: float) -> np.ndarray:
    return side & (confidence >= np.quantile(confidence[side], 1 - share)) if side.any() else side
