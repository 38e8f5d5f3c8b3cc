"""Whether an exported file gives its bundle's answers."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from privguard.bundle.bundle import Bundle
from privguard.data import Dataset, Features
from privguard.frameworks.ensembles.base import SINGLE

_ROUNDING = 4 * SINGLE  # of a number that a library holds as a float32
_AT_THRESHOLDS = 0.001  # the share of the records that such rounding may move across a split
_AT_JUMPS = 0.01  # and across a jump in a defense's answers, as from one rounded probability to the next
_FEW = 2  # records, which is allowed whatever the share
_DRAWS = 10_000  # of a random defense
_UNLIKELY = 1e-9


def undefended(bundle: Bundle) -> Bundle:
    """With no output defense."""
    return replace(bundle, manifest=bundle.manifest.model_copy(update={"defense": "none"}), states={})


def asked_about(bundle: Bundle, records: Dataset) -> Dataset:
    """A random defense shows its distribution only over many answers, so the records are repeated for it."""
    return records.take(np.resize(np.arange(len(records)), _DRAWS)) if _is_random(bundle) else records


def disagreement(answers: np.ndarray, bundle: Bundle, records: Dataset, tolerance: float) -> str | None:
    """How the file's `answers` differ from the bundle's, if they do."""
    expected = _answers(bundle, records.features)
    if answers.size != expected.size or not np.isfinite(answers).all():
        return f"it does not give each record {expected.shape[1]} finite outputs"
    answers = answers.reshape(expected.shape)
    tolerance *= bundle.manifest.label_scale.spread if bundle.manifest.label_scale else 1
    if _is_random(bundle):
        plain = _answers(undefended(bundle), records.features)
        is_alike = _are_distributed_alike(answers - plain, expected - plain, tolerance)
        return None if is_alike else f"its random answers are not distributed as those of {bundle.stack} are"
    off = np.flatnonzero(~_are_close(answers, expected, tolerance)).tolist()
    are_few = len(off) <= max(_FEW, len(records) * (_AT_JUMPS if bundle.stack.outputs else _AT_THRESHOLDS))
    at_thresholds = (_is_at_a_threshold(answers[at], bundle, records, at, tolerance) for at in off)
    if are_few and (bundle.stack.outputs or all(at_thresholds)):
        return None
    return (
        f"it answers otherwise than the bundle for {len(off):,} of {len(records):,} held-out records, "
        f"by up to {np.abs(answers - expected).max():.2g}"
    )


def _answers(bundle: Bundle, rows: Features) -> np.ndarray:
    """[record, output]"""
    return bundle.predict(rows)[:, None] if bundle.manifest.label_scale else bundle.predict_proba(rows)


def _are_close(answers: np.ndarray, expected: np.ndarray, tolerance: float) -> np.ndarray:
    return np.isclose(answers, expected, rtol=_ROUNDING, atol=tolerance).all(axis=-1)


def _is_random(bundle: Bundle) -> bool:
    rng = np.random.default_rng(0)
    answers = rng.dirichlet(np.ones(bundle.predictor.task.outputs), 100)
    first, second = (bundle.stack.answer(answers, rng, bundle.states) for _ in range(2))
    return not np.array_equal(first, second)


def _are_distributed_alike(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> bool:
    """Each is [draw, output]. Neither may lie below the other anywhere, by more than the tolerance and chance."""
    tests = [ks_2samp(low + tolerance, high, "greater", "asymp") for low, high in ((ours, theirs), (theirs, ours))]
    return all((test.pvalue > _UNLIKELY).all() for test in tests)


def _is_at_a_threshold(answer: np.ndarray, bundle: Bundle, records: Dataset, row: int, tolerance: float) -> bool:
    """Whether the bundle gives that answer too, once one of the record's numbers is rounded another way."""
    if records.is_images or records.is_sparse:
        return False
    table = pd.DataFrame(records.features)
    steps = _ROUNDING * table.select_dtypes("number", exclude="timedelta").abs().mean()
    nearby = [table.iloc[[row]]]
    for name, step in steps.items():
        value = table[name].iloc[row]
        for sign in (-1, 1):
            nearby.append(table.iloc[[row]].copy())
            nearby[-1][name] = value + sign * max(step, _ROUNDING * abs(value))
    rows = pd.concat(nearby)
    return bool(_are_close(answer, _answers(bundle, rows if records.is_table else rows.to_numpy()), tolerance).any())
