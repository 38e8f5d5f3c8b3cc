"""Tests of the audit itself. Each guards against a fault that would make a leaky model look safe, or the reverse.

Each needs both a clear size and a small tail, so that an ordinary random split trips none.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from privguard.attacks.membership import Answers, References
from privguard.attacks.membership.moments import masked_mean
from privguard.report.schema import Check
from privguard.report.text import percent
from privguard.stats.estimate import Estimate
from privguard.stats.leakage import Trials
from privguard.stats.proportions import clopper_pearson
from privguard.stats.roc import Roc

_TAIL = 0.0005
_MOST_RECORDS, _MOST_FEATURES = 20_000, 200
_REMEDY = (
    "Check that the records are prepared as they were for training, that --members is the training set, that the "
    "classes are in the model's order (--classes), and that the references are trained as the target was."
)


def _sample(records: np.ndarray, most: int = _MOST_RECORDS) -> np.ndarray:
    rows = np.flatnonzero(records)
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def outputs(broken: str | None) -> Check:
    detail = f"The target is broken: {broken}." if broken else "The target's answers are finite and vary."
    return Check(name="outputs", passed=not broken, detail=detail)


def shared_records(twins: np.ndarray, member: np.ndarray) -> Check:
    """Data with repeats has twins on both sides by chance, as often as one member has a twin among the others."""
    counts = np.bincount(twins[member], minlength=twins.max() + 1)
    shared, outsiders = int((counts[twins[~member]] > 0).sum()), int((~member).sum())
    natural = clopper_pearson(int((counts[twins[member]] > 1).sum()), int(member.sum()), _TAIL)[1]
    passed = clopper_pearson(shared, outsiders, _TAIL)[0] <= natural * 1.25
    detail = f"{shared:,} of {outsiders:,} non-members are identical to a member."
    detail += " Repeats within the data explain that." * bool(passed and shared)
    detail += " That is more than repeats within the data explain. Split the data so that no record is in both." * (
        not passed
    )
    return Check(name="records in both sets", passed=passed, detail=detail if shared else "No record is in both sets.")


def shared_people(groups: np.ndarray, member: np.ndarray) -> Check:
    shared = len(np.intersect1d(groups[member], groups[~member]))
    detail = (
        f"{shared:,} people have rows in both sets. Split the data by person."
        if shared
        else "No person is in both sets."
    )
    return Check(name="people in both sets", passed=not shared, detail=detail)


def same_distribution(
    encode: Callable[[np.ndarray], np.ndarray], labels: np.ndarray, member: np.ndarray, units: np.ndarray
) -> Check:
    """An attack with no model: can the records alone tell the two sets apart? `encode` takes indices."""
    rows = np.union1d(_sample(member, _MOST_RECORDS // 2), _sample(~member, _MOST_RECORDS // 2))
    rng, features = np.random.default_rng(0), encode(rows)
    table = features.reshape(len(rows), -1)
    if table.shape[1] > _MOST_FEATURES:
        sketch = table @ rng.standard_normal((table.shape[1], _MOST_FEATURES), np.float32)
        table = np.column_stack([sketch, table.mean(axis=1), table.std(axis=1)])
    table, truth = np.column_stack([table, labels[rows]]), member[rows]
    half, scores = (rng.random(units.max() + 1) < 0.5)[units[rows]], np.zeros(len(rows))
    for side in (half, ~half):
        if truth[side].any() and not truth[side].all() and not side.all():
            trees = HistGradientBoostingClassifier(
                max_iter=30, max_leaf_nodes=8, learning_rate=0.2, early_stopping=False, random_state=0
            )
            with threadpool_limits(1, "openmp"):
                scores[~side] = rankdata(trees.fit(table[side], truth[side]).decision_function(table[~side])) / (
                    (~side).sum() + 1
                )
    auc = Trials(scores[None], truth[None], units[rows]).auc(_TAIL)
    passed = auc.low <= 0.52
    detail = f"With no model, the records alone tell members from non-members with AUC {auc.value:.3f}"
    detail += (
        ", which is near chance."
        if passed
        else ". The attacks would measure that difference. Draw both sets from one source at random."
    )
    return Check(name="same distribution", passed=passed, detail=detail)


def not_swapped(scores: list[np.ndarray], member: np.ndarray, units: np.ndarray, scored: np.ndarray) -> Check:
    """Scores that rise with confidence should not be higher for the records said to be outside."""
    rows = _sample(scored, 10 * _MOST_RECORDS)
    aucs = [Trials(own[None, rows], member[None, rows], units[rows]).auc(_TAIL) for own in scores]
    lowest = min(aucs, key=lambda auc: auc.high)
    passed = lowest.high >= 0.5
    swapped = (
        f"The model fits the non-members better than the members (AUC {lowest.value:.3f}). Are the two sets swapped?"
    )
    return Check(
        name="sets not swapped", passed=passed, detail="The model fits members at least as well." if passed else swapped
    )


def _auc(scores: np.ndarray, truth: np.ndarray, units: np.ndarray) -> Estimate:
    return Trials(scores[None], truth[None], units).auc(_TAIL)


def _confidence_faults(phi: np.ndarray, truth: np.ndarray, references: References, units: np.ndarray) -> Iterator[str]:
    theirs, inside = references.phi, references.member
    if any(np.array_equal(own, phi) for own in theirs) or (len(theirs) > 1 and not np.ptp(theirs, axis=0).any()):
        yield "their answers do not depend on their training records"
    if inside.any() and not inside.all():
        gap, expected = _auc(phi, truth, units), Roc.of(theirs, inside).auc - 0.5
        if gap.low - 0.5 > 1.5 * expected + 0.01 or gap.high - 0.5 < expected / 3 - 0.01:
            yield f"the loss attack reads AUC {gap.value:.3f} on the target and {0.5 + expected:.3f} on them"
        surer = Roc.of(np.r_[phi[truth], theirs[inside]], np.arange(truth.sum() + inside.sum()) < truth.sum()).auc
        if abs(surer - 0.5) > 0.25 + 1 / np.sqrt(truth.sum()):
            yield f"the target is surer of its members than they are of theirs {percent(surer)} of the time"


def _accuracy_faults(target: Answers, truth: np.ndarray, references: References) -> Iterator[str]:
    """A target that is shown other inputs than it trained on errs more than references that trained on these."""
    wrong = target.logits.argmax(axis=1) != target.labels
    theirs = np.stack([model.logits.argmax(axis=1) != model.labels for model in references.models])
    for side, own, inside, factor, slack in (
        ("members", truth, references.member, 4, 0.02),
        ("non-members", ~truth, ~references.member, 1, 0.03),
    ):
        if (inside & own).any():
            usual = theirs[inside & own].mean()
            if clopper_pearson(wrong[own].sum(), own.sum(), _TAIL)[0] > factor * usual + slack:
                yield (
                    f"the target gets {percent(wrong[own].mean())} of its {side} wrong, "
                    f"and they get {percent(usual)} of theirs"
                )


def _calibration_faults(phi: np.ndarray, truth: np.ndarray, references: References, units: np.ndarray) -> Iterator[str]:
    """The first reference plays the target, and the real one is held to what the others find in it."""
    others, first, inside = (references.without_pair(references.pair[0]), references.phi[0], references.member[0])
    if not len(others) or min((~truth).sum(), inside.sum(), (~inside).sum()) < 100:
        return
    usual = masked_mean(others.phi, ~others.member, others.phi.mean(axis=0))
    measured, expected = (_correlation(phi[~truth], usual[~truth]), _correlation(first[~inside], usual[~inside]))
    if measured < expected - 0.1 - 3 / np.sqrt((~truth).sum()):
        yield (
            f"they rank hard and easy records unlike it (correlation {measured:.2f}, "
            f"and {expected:.2f} among themselves)"
        )
    found, due = _auc(phi - usual, truth, units), Roc.of(first - usual, inside).auc - 0.5
    if found.high - 0.5 < 0.45 * due - 0.01:
        yield f"a calibrated attack reads AUC {found.value:.3f} on the target and {0.5 + due:.3f} on one of them"


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(rankdata(first), rankdata(second))[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def alike_references(
    target: Answers, references: References, member: np.ndarray, units: np.ndarray, scored: np.ndarray
) -> Check:
    """References see fewer records than the target did, so some difference is normal, and is allowed for."""
    rows = _sample(scored)
    target, references, truth, units = target.take(rows), references.take(rows), member[rows], units[rows]
    faults = [
        *_confidence_faults(target.phi, truth, references, units),
        *_accuracy_faults(target, truth, references),
        *_calibration_faults(target.phi, truth, references, units),
    ]
    alike = "They are as accurate, as confident and as overfitted as it is, and find the same records hard."
    detail = f"The references behave unlike the target: {'; '.join(faults)}. {_REMEDY}" if faults else alike
    return Check(name="references like the target", passed=not faults, detail=detail)
