"""One target, attacked and graded: its point in the report, the checks on it, and who is exposed."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from privguard.attacks.membership import References
from privguard.data import Dataset, Features
from privguard.data.columns import find_column
from privguard.data.encoder import categories
from privguard.data.values import as_floats, is_text
from privguard.errors import InputError
from privguard.experiment import checks
from privguard.experiment.answer_key import Truth, brokenness
from privguard.experiment.claims import check_claim
from privguard.experiment.suite import Scores, Service, Suite, query_plans
from privguard.report.schema import Check, Guarantee, Point
from privguard.report.text import as_csv
from privguard.settings.audit import AuditSettings
from privguard.settings.run import Column
from privguard.stats.proportions import difference, proportion

_FEWEST_RECORDS = 20  # on each side
_MOST_VALUES, _BINS = 12, 5  # a numeric column with more values is cut into quantiles


@dataclass(frozen=True, eq=False)
class Evidence:
    """Everything that an audit gathered. Arrays run over the records, members and non-members alike."""

    name: str
    dataset: Dataset
    member: np.ndarray
    units: np.ndarray
    target: Service
    references: list[Service]
    reference_member: np.ndarray  # [reference, record]
    pair: np.ndarray  # [reference]
    suite: Suite
    checks: list[Check]  # those on the records, which need no answers
    by: list[pd.Series]
    guarantee: Guarantee | None = None
    recipe: dict[str, Any] = field(default_factory=dict)
    beyond_queries: str | None = None

    def observe(self, repeats: float) -> References:
        answers = [reference.observe(self.dataset.labels, self.suite, repeats) for reference in self.references]
        return References(answers, self.reference_member, self.pair, np.zeros_like(self.member))


def check_sides(member: np.ndarray) -> None:
    if min(member.sum(), (~member).sum()) < _FEWEST_RECORDS:
        raise InputError(
            f"Too few records: {member.sum():,} members and {(~member).sum():,} non-members. An audit takes "
            f"{_FEWEST_RECORDS} of each, and 300 non-members to measure at 1% FPR."
        )


def named_column(table: Features, column: Column, option: str) -> pd.Series:
    """A number counts the columns from 1, without the label."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"{option} names a column, and these records are not a table.")
    return table[find_column(table, column, option)]


def _subgroups(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    if is_text(column) or column.nunique() <= _MOST_VALUES:
        codes, names = categories(column)
        distinct, merged = np.unique([name or "(missing)" for name in names], return_inverse=True)
        return merged[codes], list(map(str, distinct))
    values, is_date = as_floats(column), column.dtype.kind == "M"
    # The cuts are rounded, so that none is one person's value.
    cuts = np.nanquantile(values, np.arange(1, _BINS) / _BINS)
    step = 10 ** np.floor(np.log10(max(np.ptp(cuts), 1e-12) / 4))
    cuts = np.unique(np.round(cuts / step) * step)
    shown = [str(np.datetime64(int(cut), "D")) if is_date else f"{cut:g}" for cut in cuts]
    names = [f"under {shown[0]}", *(f"{a} to under {b}" for a, b in pairwise(shown)), f"{shown[-1]} and over"]
    return np.where(np.isnan(values), len(names), np.searchsorted(cuts, values, side="right")), [*names, "(missing)"]


def _risk_table(evidence: Evidence, scores: np.ndarray, outside: np.ndarray, fpr: float) -> bytes:
    """Members, the most exposed first. A row's `fpr` is the share of non-members that score at least as high."""
    rivals, rows = np.sort(scores[outside]), np.flatnonzero(evidence.member)
    rows = rows[np.argsort(-scores[rows], kind="stable")]
    share = (len(rivals) - np.searchsorted(rivals, scores[rows]) + 1) / (len(rivals) + 1)
    dataset = evidence.dataset
    table = {
        "record": rows + 1,
        "label": np.array(dataset.classes)[dataset.labels[rows]],
        "score": scores[rows].round(6),
    }
    table |= {"fpr": share.round(6), "exposed": share <= fpr}
    named = [*([named_column(dataset.features, dataset.group, "--group")] if dataset.group else []), *evidence.by]
    table |= {f"column {column.name}": column.to_numpy()[rows] for column in named}
    return as_csv(list(table), zip(*(column.tolist() for column in table.values()), strict=True))


def grade(evidence: Evidence, settings: AuditSettings) -> tuple[Point, list[Check], bytes | None]:
    """The point, the checks, and the per-record risk table as CSV."""
    dataset, member, units, suite = evidence.dataset, evidence.member, evidence.units, evidence.suite
    truth, stack, fpr = (Truth(member[None], units, settings.fprs), evidence.target.stack, settings.headline_fpr)
    # A non-member with a twin in training, or another row of the same person, is a member in all but name.
    outside = ~member & ~np.isin(units, units[member])
    scored = member | outside
    broken = brokenness([evidence.target.raw["logits"]])
    found = [checks.outputs(broken), *evidence.checks]
    found += [] if dataset.groups is None else [checks.shared_people(dataset.groups, member)]
    if not broken and not outside.any():
        broken = "every non-member is identical to a member, or is the same person as one"
    once = None if broken else evidence.target.observe(dataset.labels, suite)
    correct = (once.logits if once else evidence.target.raw["logits"]).argmax(axis=1)[None] == dataset.labels
    point = Point(
        defense=str(stack),
        accuracy=proportion(correct, outside[None], units),
        train_accuracy=proportion(correct, member[None], units),
        gap=difference(correct, member[None], outside[None], units),
        epsilon=evidence.guarantee.epsilon if evidence.guarantee else None,
        guarantee=evidence.guarantee,
        typical=truth.unmeasured(),
        canaries=None,
        broken=broken,
        recipe=evidence.recipe,
    )
    if once is None:
        return point, found, None

    scores: Scores = {}
    for suffix, repeats in query_plans(stack).items():
        seen = once if repeats == 1 else evidence.target.observe(dataset.labels, suite, repeats)
        references = evidence.observe(repeats)
        scores |= {name + suffix: own for name, own in suite.score([seen], references).items()}
    rising = [seen.phi]
    if len(references):
        rising.append(seen.phi - references.phi.mean(axis=0))
        found.append(checks.alike_references(seen, references, member, units, scored))
    found.append(checks.not_swapped(rising, member, units, scored))

    typical = truth.leakage(scores, scored)
    best = typical.strongest(fpr) or next(iter(scores))
    columns = [
        ("class", (dataset.labels, dataset.classes)),
        *((str(column.name), _subgroups(column)) for column in evidence.by),
    ]
    alone = scored & (np.bincount(units)[units] == 1)
    claims = [check_claim(evidence.guarantee, [truth.leakage(scores, alone)], None)] if evidence.guarantee else []
    measured = {
        "typical": typical,
        "persons": truth.per_person(scores, scored, dataset.groups),
        "breakdowns": [
            truth.breakdown(name, best, scores[best], scored, *subgroups, fpr) for name, subgroups in columns
        ],
        "checks": [*suite.checks(), *claims],
    }
    return point.model_copy(update=measured), found, _risk_table(evidence, scores[best][0], outside, fpr)
