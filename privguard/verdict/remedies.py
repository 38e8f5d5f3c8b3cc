"""What can be done about a finding that is not a pass, and the words for it, which spell its flags."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from privguard.report.text import percent, rate

_MOST_GROWTH = 100

Evidence = Literal[
    "references", "trials", "canaries", "records", "non-members", "held-out records", "target updates", "weight updates"
]
Defense = Literal["regularize", "coarsen", "strip", "sigmoid", "round-edges", "forget", "any-defense"]
GuaranteeStep = Literal[
    "dp",
    "dp-again",
    "lower-epsilon",
    "smaller-budget",
    "one-row-per-person",
    "dp-releases",
    "new-series",
    "private-updates",
]
ModelStep = Literal[
    "queries-only",
    "withhold-versions",
    "other-format",
    "mend-training",
    "raise-utility",
    "unlike-others",
    "fixed-steps",
]
RunStep = Literal[
    "all-attacks", "strong-attacks", "first-fpr", "higher-fpr", "higher-fpr-for-pairs", "name-secret", "merge-subgroups"
]
GatheringStep = Literal["gather", "more-time", "too-near", "more-references", "more-hold-out"]
GATHERED: frozenset[object] = frozenset(["gather", "too-near"])
"""A finding with one of these is left open by a want of trials, which further targets give."""
InputStep = Literal["mend-members", "audit-baseline", "give-previous", "mend-cause"]


@dataclass(frozen=True)
class More:
    """Evidence to add."""

    what: Evidence
    growth: float | None = None  # about how many times as much would decide the limit, if that can be told
    members: int = 0  # so far, where it is non-members that are wanted
    non_members: int = 0

    @property
    def is_futile(self) -> bool:
        """Whether the figure is too near its limit for any likely amount."""
        return self.growth is not None and self.growth >= _MOST_GROWTH


@dataclass(frozen=True)
class RunAgain:
    command: str | None = None
    fpr: float | None = None  # that it must measure


@dataclass(frozen=True)
class OtherMetric:
    """Gate on one that was `measured`, or run the `command` again with the one that is wanted."""

    command: str
    measured: tuple[str, ...]


@dataclass(frozen=True)
class SaveUp:
    """Change more records in one release. With so many `records`, references read that `tpr`."""

    records: int | None = None
    tpr: float = 0
    is_enough: bool = False


Remedy = (
    More | SaveUp | RunAgain | OtherMetric | Defense | GuaranteeStep | ModelStep | RunStep | GatheringStep | InputStep
)

# A remedy that is not here goes without saying, once its finding has been read.
_SENTENCES: dict[Remedy, str] = {
    More("references"): "Add more, each trained on half of the records.",
    More("trials"): "Raise --models.",
    More("non-members"): "For a bundle, raise train's --holdout.",
    More("held-out records"): "It takes held-out records.",
    "regularize": "They must be within the limit too, so regularize the model a little more.",
    "coarsen": "Its thresholds name members. Train it with --defense coarsen, and regularize it if need be.",
    "sigmoid": 'The steps of an isotonic calibrator name them too, so use method="sigmoid".',
    "round-edges": (
        "Its bin edges, extremes or quantiles name members. strip removes those of trees; in a Pipeline, use "
        "StandardScaler or bins at round numbers."
    ),
    "forget": "Train it with dp-sgd. goldfish and redact stop some extraction, and leave membership as it is.",
    "dp": "Train it with dp-sgd or dp-trees.",
    "dp-again": "Train it again, with train or with release --max-epsilon.",
    "private-updates": "Update it with dp-sgd.",
    "lower-epsilon": "Lower its epsilon.",
    "one-row-per-person": "Train with --one-row-per-person, and name the person's column with --group.",
    "queries-only": "If it is never shared, add --queries-only.",
    "withhold-versions": "If nobody receives the model's versions, add --queries-only.",
    "other-format": "If it was coarsened, ship it as skops or as a bundle, since this ONNX file does not show it.",
    "mend-training": "Mend its training.",
    "all-attacks": "Leave --attack out.",
    "strong-attacks": "A pass takes learned, or rmia and lira: leave --attack out.",
    "first-fpr": "It must be the first --fpr of a run with enough non-members.",
    "higher-fpr": "A stand-in holds out at most a third of the members, so gate at a higher --fpr.",
    "name-secret": "Give it as --secret.",
    "merge-subgroups": "Merge them, or add records.",
    "mend-members": (
        "Usually the model trained on some of the non-members (validation rows, or a refit on all data), "
        "--members is not its training set, or the records lack a step that was done outside the model."
    ),
    "gather": "Give the limits to audit, which gathers evidence until they are decided.",
    "more-time": "The time ran out. Run it again with a longer --time; the cache keeps what was trained.",
    "too-near": (
        "The true figure is too near the limit to tell. Regularize the model a little more, or train it with DP. "
        "privguard release searches for the mildest change that passes."
    ),
    "more-references": "Use 16 references, with --models 16.",
    "more-hold-out": "Hold more records out, or check that --model or --train-fn gives its real recipe.",
    "audit-baseline": "Audit it again, with no limits.",
    "give-previous": "Audit it again with --previous.",
    "higher-fpr-for-pairs": "There are too few records for this FPR, so gate at a higher --fpr.",
    "dp-releases": (
        "Releases of the same records use a budget up. Plan for their number, as in dp-sgd:epsilon=8:releases=12. Once "
        "it is spent, release no more on these records, or raise the limit."
    ),
    "unlike-others": (
        "They are more exposed than random records. Regularize the model, train it with DP, or change many random "
        "records along with them. If they are of a new kind, give your training as --train-fn to allow for that."
    ),
    "fixed-steps": "Otherwise fit those steps once and freeze them, or save up ten changes for each such number.",
    "new-series": (
        "No later training can take that back. To gate this release alone, leave --previous out of train and audit."
    ),
}
_PLURALS: dict[Evidence, str] = {
    "trials": "trials (--models, or more records)",
    "canaries": "canary trials (--models, or more records)",
    "weight updates": "updates (--weight-updates)",
}


def advice(remedies: Sequence[Remedy]) -> str:
    """Some remedies share a sentence."""
    match remedies:
        case ["queries-only", "strip", "regularize", "dp", *rest]:
            words = "Serve it without sharing the file (--queries-only), strip or regularize it, or train it with DP."
        case ["queries-only", "regularize", "dp", *rest]:
            words = "Serve it without sharing the file (--queries-only), regularize it, or train it with DP."
        case ["regularize", "dp", *rest]:
            words = "Its answers give that away. Regularize it or train it with DP; compare shows what each costs."
        case [SaveUp() as saved, "dp-releases", *rest]:
            words = f"{_sentence(saved)} Or use DP with one budget for all, as in dp-sgd:tpr=10%:releases=12."
        case [RunAgain(command), "all-attacks", *rest]:
            words = f"Run {command} again with no --attack."
        case [first, *rest]:
            words = _sentence(first)
        case _:
            return ""
    return f"{words} {advice(rest)}".strip()


def _sentence(remedy: Remedy) -> str:
    match remedy:
        case More(is_futile=True):
            return "It is so near the limit that more data is unlikely to decide it."
        case More("non-members", float(growth), members, non_members):
            needed = f"{_rounded(non_members * (growth - 1))} more non-members"
            if members < non_members:
                needed += f", and {_rounded(members * (growth - 1))} more members,"
            return f"About {needed} would decide it."
        case More(what, float(growth)):
            return f"About {max(growth, 1.1):.1f} times as many {_PLURALS.get(what, what)} would decide it."
        case SaveUp(None):
            return "Save up changes until there are more of them."
        case SaveUp(records, tpr, True):
            return f"Save up changes until there are {records:,}, with which references read {percent(tpr)}."
        case SaveUp(records, tpr):
            return f"Saving up {records:,} changes still leaves {percent(tpr)}, so regularize the model too."
        case RunAgain(command, fpr):
            return f"Run {command or 'it'} again" + (f" with --fpr {rate(fpr)}." if fpr else ".")
        case OtherMetric(command, measured):
            return f"Name one of {', '.join(measured)}, or run {command} again with this scorer as --metric."
    return _SENTENCES.get(remedy, "")


def _rounded(count: float) -> str:
    """To two significant digits."""
    digits = f"{max(count, 1):.2g}"
    return f"{float(digits):,.0f}"
