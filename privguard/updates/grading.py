"""Grading an attack's guesses against the truth and against its baselines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from privguard.attacks.updates.base import (
    STRANGERS,
    DecodingAttack,
    Fitted,
    RecordAttack,
    UpdateAttack,
    is_recovered,
    matched,
)
from privguard.attacks.updates.evidence import Attacker, Contents, Seen
from privguard.data import Categorical, Encoder
from privguard.report.schema import Figures, fpr_key
from privguard.report.updates import ColumnRecovery, Comparison, UpdateFigures
from privguard.settings.rates import STANDARD_FPRS
from privguard.stats.estimate import TAIL, Estimate
from privguard.stats.leakage import Trials
from privguard.stats.updates import Updates

CONTROL = "another update's delta"
_GUESSED_VALUES = 2**23  # held at once
_SHOWN = 12  # updates


@dataclass(frozen=True, eq=False)
class Truth:
    """The updates' contents, and the units of their records and of their suspects, [update, ...]."""

    contents: Contents
    units: np.ndarray
    suspect_units: np.ndarray


@dataclass(frozen=True, eq=False)
class Graded:
    """`examples` is private: real records and what was matched to them, each [update, size, feature]."""

    figures: UpdateFigures
    examples: dict[str, np.ndarray]
    on_shadow: float = -math.inf  # the larger gain on the held-out shadow


def grade(
    attack: UpdateAttack,
    fitted: Fitted,
    seen: Seen,
    truth: Truth,
    attacker: Attacker,
    encoder: Encoder | None,
    strangers: torch.Tensor | None = None,
) -> Graded:
    """With the `encoder` of a table, reconstructions are graded column by column too. With `strangers`, one by one."""
    if not isinstance(attack, DecodingAttack):
        return Graded(_membership(fitted.guess(seen).cpu().numpy(), truth), {})
    columns = encoder.columns if encoder and isinstance(attack, RecordAttack) else []
    contents = truth.contents
    values = len(contents) * contents.size * max(contents.records.x.shape[1], 2 * STRANGERS)
    parts: dict[str, list[torch.Tensor]] = {}
    missed: dict[str, list[torch.Tensor]] = {}
    examples: dict[str, np.ndarray] = {}
    for rows in np.array_split(np.arange(len(contents)), min(1 + values // _GUESSED_VALUES, len(contents) // 4)):
        chunk = slice(rows[0], rows[-1] + 1)
        held, guessed = contents[chunk], fitted.guess(seen[chunk])
        guesses = {"attack": guessed, **attack.baselines(attacker, held), CONTROL: guessed.roll(1, 0)}
        for name, guess in guesses.items():
            errors = attack.errors(guess, held)[:, None]
            if isinstance(attack, RecordAttack) and (columns or strangers is not None):
                guess = matched(guess, held.x())
            if encoder and columns:
                errors = torch.cat([errors, _column_errors(guess, held.x(), encoder)], 1)
            if isinstance(attack, RecordAttack) and strangers is not None:
                missed.setdefault(name, []).append(1 - is_recovered(guess, held.x(), strangers).float().mean(dim=1))
            parts.setdefault(name, []).append(errors)
        if isinstance(attack, RecordAttack) and not examples:
            real = held[:_SHOWN].x()
            shown = {"real": real} | {name: matched(guess[:_SHOWN], real) for name, guess in guesses.items()}
            examples = {name: records.cpu().numpy() for name, records in shown.items()}
    updates = Updates(truth.units)
    baselines = {name: torch.cat(chunks).double().cpu().numpy() for name, chunks in parts.items()}
    mine = baselines.pop("attack")
    figures = _figures(
        attack.metric, updates, mine[:, 0], {name: baseline[:, 0] for name, baseline in baselines.items()}
    )
    if missed:
        figures = figures.model_copy(update=_recovery(updates, missed))
    recovered = [
        _column(
            column.name,
            isinstance(column, Categorical),
            updates,
            mine[:, at],
            [baseline[:, at] for baseline in baselines.values()],
            len(columns),
        )
        for at, column in enumerate(columns, 1)
    ]
    return Graded(figures.model_copy(update={"columns": recovered}), examples)


def _recovery(updates: Updates, missed: dict[str, list[torch.Tensor]]) -> dict[str, Estimate | None]:
    baselines = {name: torch.cat(chunks).double().cpu().numpy() for name, chunks in missed.items()}
    mine = baselines.pop("attack")
    return {
        "recovered": updates.share(1 - mine),
        "recovered_baseline": updates.share(1 - min(baselines.values(), key=np.mean)),
        "recovered_gain": updates.least_gain(mine, list(baselines.values())),
    }


def _figures(metric: str, updates: Updates, errors: np.ndarray, baselines: dict[str, np.ndarray]) -> UpdateFigures:
    measure = updates.accuracy if metric == "accuracy" else updates.mean
    compared = {
        name: Comparison(
            baseline=measure(baseline),
            difference=updates.difference(errors, baseline),
            gain=updates.gain(errors, baseline),
        )
        for name, baseline in baselines.items()
    }
    strongest = min(baselines, key=lambda name: baselines[name].mean())
    return UpdateFigures(
        metric=metric,
        attack=measure(errors),
        baseline=compared[strongest].baseline,
        gain=updates.least_gain(errors, list(baselines.values())),
        difference=compared[strongest].difference,
        strongest_baseline=strongest,
        baselines=compared,
    )


def _column_errors(guesses: torch.Tensor, real: torch.Tensor, encoder: Encoder) -> torch.Tensor:
    """[update, column]"""
    widths, errors = [column.width for column in encoder.columns], []
    for column, guess, value in zip(encoder.columns, guesses.split(widths, -1), real.split(widths, -1), strict=True):
        wrong = guess.argmax(-1) != value.argmax(-1)
        errors.append(wrong.float() if isinstance(column, Categorical) else (guess - value)[..., 0].square())
    return torch.stack(errors, -1).mean(1)


def _column(
    name: str, categorical: bool, updates: Updates, errors: np.ndarray, baselines: Sequence[np.ndarray], columns: int
) -> ColumnRecovery:
    return ColumnRecovery(
        column=name,
        metric="error rate" if categorical else "mse",
        attack=updates.mean(errors),
        baseline=updates.mean(min(baselines, key=lambda baseline: baseline.mean())),
        gain=updates.least_gain(errors, baselines, TAIL / columns),
    )


def _membership(scores: np.ndarray, truth: Truth) -> UpdateFigures:
    """Members and non-members are drawn from one pool, so with no answers the AUC is exactly one half."""
    trials = Trials(scores.reshape(1, -1), truth.contents.member.reshape(1, -1), truth.suspect_units.ravel())
    auc, chance = trials.auc(), Estimate.around(0.5, 0.5, 0.5)
    difference, gain = (
        Estimate.around(*(factor * (end - 0.5) for end in (auc.value, auc.low, auc.high))) for factor in (1, 2)
    )
    return UpdateFigures(
        metric="auc",
        attack=auc,
        baseline=chance,
        gain=gain,
        difference=difference,
        strongest_baseline="chance",
        baselines={"chance": Comparison(baseline=chance, difference=difference, gain=gain)},
        leakage=Figures(auc=auc, tpr={fpr_key(fpr): trials.tpr(fpr) for fpr in STANDARD_FPRS}),
    )
