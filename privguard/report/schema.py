"""The contents of report.json. It holds aggregates only, and nothing that varies between equal runs."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Final, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr

from privguard.errors import InputError, unknown
from privguard.paths import shareable_route
from privguard.spec import same_spec
from privguard.stats.estimate import Estimate

FORMAT: Final = 3
DP_CLAIM = "privacy claim"
ERASURE = "erasure"
DECISIVE_CHECKS = (DP_CLAIM, ERASURE)  # whose failure fails a release outright
COARSE_FPR = 0.1  # stands in for the headline FPR where there are too few non-members for that

# The views of a point, as prose names them.
TYPICAL = "typical records"
EXPOSED = "exposed records"
CANARIES = "canaries"
PERSONS = "persons"
FILE = "the file"
FILE_EXPOSED = "exposed records from the file"
FILE_CANARIES = "canaries from the file"
FILE_PERSONS = "persons from the file"

# Those of an attacker who also holds the previous release.
ADDED = "added records"
REMOVED = "removed records"
FROM_FILES = {ADDED: "added records from the files", REMOVED: "removed records from the files"}

# For each population that is attacked through the answers, its view from the file.
FROM_FILE = {TYPICAL: FILE, EXPOSED: FILE_EXPOSED, CANARIES: FILE_CANARIES, PERSONS: FILE_PERSONS}
POPULATION = {view: whom for whom, from_file in (FROM_FILE | FROM_FILES).items() for view in (whom, from_file)}
SHORT_NAMES = {  # those of a point's fields
    TYPICAL: "typical",
    FILE: "file",
    EXPOSED: "exposed",
    FILE_EXPOSED: "file_exposed",
    CANARIES: "canaries",
    FILE_CANARIES: "file_canaries",
    PERSONS: "persons",
    FILE_PERSONS: "file_persons",
}
FILE_FIELDS = {SHORT_NAMES[population]: SHORT_NAMES[view] for population, view in FROM_FILE.items()}


def needs_file(view: str) -> bool:
    return POPULATION[view] != view


def exposed_count(records: int) -> int:
    """How many of that many records are the most exposed: 1% of them, and at least 100."""
    return min(max(math.ceil(0.01 * records), 100), records)


def fpr_key(fpr: float) -> str:
    """How an FPR is spelled as a key: "0.01"."""
    return f"{fpr:.12f}".rstrip("0")


def _within_unit(estimate: Estimate) -> Estimate:
    if estimate.low < 0 or estimate.high > 1:
        raise ValueError("a share must lie between 0 and 1")
    return estimate


Share = Annotated[Estimate, AfterValidator(_within_unit)]


class Node(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, strict=True)


class Curve(Node):
    """A ROC curve, sampled on a logarithmic grid."""

    fpr: list[float]
    tpr: list[float]


class Figures(Node):
    """`tpr` is keyed by FPR. An estimate is null where there is too little data."""

    auc: Share | None
    tpr: dict[str, Share | None]


class Decisions(Node):
    """For an attack that makes a yes-or-no claim, at its own threshold."""

    accuracy: Share | None
    precision: Share | None
    recall: Share | None


class AttackFigures(Figures):
    """One attack, under one plan of queries and with one view of its scores. Its key is only a label."""

    attack: str | None = Field(None, description="its spec, such as lira or rmia:gamma=2")
    repeats: int | Literal["unlimited"] = Field(1, description="how often each query was asked")
    view: str = Field("record", description="record; sum or max of a person's rows; no-twin: only such are accused")
    dilution: float = Field(1, ge=1, description="it was measured on this many times the most exposed records")
    roc: Curve | None = None
    decisions: Decisions | None = None

    def strength(self, fpr: float) -> list[float]:
        """Orders attacks by their TPR at `fpr`, or by their AUC where that FPR is out of reach."""
        return [known.value if known else 0 for known in (self.tpr.get(fpr_key(fpr)), self.auc)]


class Leakage(Figures):
    """The strongest attack's figures, then each attack's. `members` and `non_members` count trials."""

    attacks: dict[str, AttackFigures]
    members: int = 0
    non_members: int = 0
    with_twins: float = Field(0, ge=0, le=1, description="the share of those members with a twin or with other rows")
    kinds: dict[str, Figures] = Field(
        {}, description="each kind of canary, or of record if most have twins; worst first"
    )
    references: Figures | None = Field(None, description="in an audit, the same attacks on its reference models")

    def strongest(self, fpr: float) -> str | None:
        return max(self.attacks, key=lambda label: self.attacks[label].strength(fpr), default=None)

    def attacks_run(self) -> list[str]:
        """Each attack once, however many plans and views it had."""
        return list(dict.fromkeys(figures.attack or label for label, figures in self.attacks.items()))


class Subgroup(Figures):
    name: str
    records: int
    most_exposed: int | None = Field(None, description="how many of the most exposed records are in this subgroup")
    found: Share | None = Field(None, description="members above the threshold that has the headline FPR overall")
    accused: Share | None = Field(None, description="this subgroup's non-members above that same threshold")


class Breakdown(Node):
    """One attack's figures within each value of a column, the most exposed first."""

    column: str
    attack: str
    subgroups: list[Subgroup]
    withheld: int = Field(description="subgroups left out as too small to hide in")


class Exposure(NamedTuple):
    """A subgroup that was measured at the overall threshold."""

    column: str
    name: str
    found: Estimate
    accused: Estimate | None


class Guarantee(Node):
    """(epsilon, delta)-differential privacy for adding or removing one `unit`."""

    epsilon: float = Field(ge=0)
    delta: float
    unit: Literal["record", "person"]
    accountant: str
    ceiling: dict[str, float] = Field(description="by FPR, the TPR that no attack on one unit can exceed")


class Check(Node):
    """A test of the evaluation itself. The gate does not pass a report in which one failed."""

    name: str
    passed: bool
    detail: str


class GroupUtility(Node):
    """Within one value of a --by column. Groups of under 50 held-out units are left out."""

    column: str
    name: str
    records: int
    utility: dict[str, Estimate]


class Guesses(Node):
    """The shares of right guesses at a column, and of the stronger baseline's errors that the model removes."""

    attack: Share = Field(description="on members, with the model")
    imputer: Share = Field(description="on the same members, without it")
    non_members: Share = Field(description="the same attack on non-members")
    gain: Estimate | None


class Secret(Node):
    """Attribute inference on one column."""

    column: str
    values: int = Field(description="how many values, or ranges of them, the attacker chooses among")
    everyone: Guesses | None
    surest: Guesses | None = Field(description="the surest guesses that it is not the commonest value")


class Extracted(Node):
    """The shares of texts of which a language model gives a part back, where references without them do not."""

    members: Share = Field(description="a passage or an identifier")
    non_members: Share | None = Field(description="the same for texts that it did not train on, as a control")
    identifiers: Share | None = Field(description="of members that have an address, a phone number or a long id")
    secrets: Share | None = Field(description="of canaries with a random secret; in an audit, from its references")


class Point(Node):
    defense: str
    accuracy: Share | None
    utility: dict[str, Estimate] = Field({}, description="on held-out records, by the name of scikit-learn's scorer")
    by_group: list[GroupUtility] = []
    epsilon: float | None = Field(ge=0)
    typical: Leakage = Field(description="attacks that only query, on the data's own records")
    exposed: Leakage | None = Field(None, description="the same attacks on the most exposed of those records")
    canaries: Leakage | None
    persons: Leakage | None = None
    file: Leakage | None = Field(
        None, description="whoever holds the file, and so the true answers, on typical records"
    )
    file_exposed: Leakage | None = Field(None, description="the same attacker, on the records most exposed to them")
    file_canaries: Leakage | None = None
    file_persons: Leakage | None = None
    unread: str | None = Field(None, description="why the file is not cleared by what those attacks find")
    train_accuracy: Share | None = None
    gap: Estimate | None = Field(None, description="accuracy on members minus accuracy on non-members")
    guarantee: Guarantee | None = None
    broken: str | None = Field(None, description="why the models are of no use; leakage is then not reported")
    empirical_epsilon: float | None = Field(None, description="a 95% lower bound, from gradient and planted canaries")
    checks: list[Check] = []
    breakdowns: list[Breakdown] = []
    file_breakdowns: list[Breakdown] = []
    secrets: list[Secret] = []
    extraction: Extracted | None = None
    recipe: dict[str, Any] = {}
    model: str | None = Field(None, description="in a search, if it is not the report's")
    dropped: bool = Field(False, description="a search ran only quick attacks on it, so it may leak more")

    def exposures(self, from_file: bool = False) -> list[Exposure]:
        return [
            Exposure(breakdown.column, subgroup.name, subgroup.found, subgroup.accused)
            for breakdown in (self.file_breakdowns if from_file else self.breakdowns)
            for subgroup in breakdown.subgroups
            if subgroup.found
        ]

    def most_exposed(self) -> Exposure | None:
        """The subgroup that bears most of the leak."""
        return max(self.exposures(), key=lambda exposure: exposure.found.value, default=None)

    def view(self, name: str) -> Leakage | None:
        """One cell of the grid, by the name it has in prose."""
        return getattr(self, SHORT_NAMES[name])

    def views(self) -> Iterator[tuple[str, Leakage]]:
        """Each cell of the grid that was measured."""
        return ((name, leakage) for name in SHORT_NAMES if (leakage := self.view(name)))

    def worst_view(self, fpr: float, queries_only: bool = False) -> tuple[str, Estimate] | None:
        """The view that leaks most and its TPR, or None unless every population was measured at that FPR."""
        views = {name: leakage.tpr.get(fpr_key(fpr)) for name, leakage in self.views()}
        if not all(tpr for name, tpr in views.items() if not needs_file(name)):
            return None
        known = [(name, tpr) for name, tpr in views.items() if tpr and not (queries_only and needs_file(name))]
        return max(known, key=lambda view: view[1].value)

    def measured_fpr(self, headline: float) -> float | None:
        """The FPR at which every set was measured: the headline one, or else the coarse one."""
        return next((fpr for fpr in (headline, COARSE_FPR) if self.worst_view(fpr)), None)


class ChangeLeakage(Node):
    """How well the records that changed in one way are told from all the other candidates."""

    own: Leakage = Field(description="those that really changed, in the two releases")
    references: Leakage | None = Field(description="as many random ones, in each pair of references")
    among_their_like: Leakage | None = Field(
        None,
        description="if their kind explains the releases' figure: a part of them, told from the rest in references",
    )

    @property
    def real(self) -> Leakage:
        """The figures that count for the records that really changed."""
        return self.among_their_like or self.own

    def tpr(self, fpr: float) -> Estimate | None:
        """That of the references, which have more trials, unless the releases clearly show more."""
        own = self.real.tpr.get(fpr_key(fpr))
        theirs = self.references.tpr.get(fpr_key(fpr)) if self.references else None
        return theirs if theirs and not (own and own.low > theirs.high) else own


class Change(Node):
    records: int
    answers: ChangeLeakage
    file: ChangeLeakage = Field(description="for whoever holds both files, and so both releases' true answers")


class SavedUp(Node):
    """What pairs of references show if more records change at once, added and removed in the same proportion."""

    records: int
    tpr: Share = Field(description="the highest of those that the policy limits, at its FPR")


class Changes(Node):
    """What this release and the previous one give away together."""

    previous: str
    sha256: str | None = Field(description="of the previous release, if it was read from a file")
    unchanged: int = Field(description="records that both trained on")
    added: Change | None
    removed: Change | None
    erasure: Leakage | None = Field(None, description="the removed against outsiders, in this release alone")
    unread: str | None = Field(None, description="why the two files are not cleared by what the attacks find")
    pairs: int = Field(description="of references, which differ as the releases do")
    look: int = Field(1, ge=1, description="at those pairs; the intervals of later ones are widened")
    out_of_time: bool = False
    saved_up: list[SavedUp] = []

    def views(self) -> Iterator[tuple[str, Change, ChangeLeakage]]:
        for view, change in {ADDED: self.added, REMOVED: self.removed}.items():
            if change:
                yield view, change, change.answers
                yield FROM_FILES[view], change, change.file


class Series(Node):
    """The releases that an attacker may hold. The point's epsilon and guarantee are those of all of them together."""

    releases: int = Field(ge=2, description="with this one")
    alone: Guarantee | None = Field(description="this release's own")
    unnamed: int = Field(0, description="those before it that its bundle does not name")


class Data(Node):
    records: int = Field(description="as read, before any is set aside")
    classes: int = Field(description="0 for regression")
    name: str
    label: str | None = Field(None, description="the column that the model predicts, if it is one")
    sha256: str | None = None
    used: int | None = Field(None, description="after --records")
    set_aside: int | None = None
    canaries: int | None = None
    persons: int | None = None
    majority_share: float | None = Field(None, description="the accuracy of always guessing the commonest class")
    caveats: list[str] = Field([], description="doubts about the records, such as a person's id that was not grouped")

    @property
    def has_persons(self) -> bool:
        """Whether some people have several rows."""
        return bool(self.persons and self.used and self.persons < self.used)


class TextForm(Node):
    """How a language model's records become tokens."""

    loss_on: Literal["replies", "all"] | None = Field(None, description="null: a completion, or a whole conversation")
    letters: Literal["as written", "lower case", "upper case"] = "as written"
    ends: bool = Field(True, description="whether the end-of-text token follows a text that is not cut")
    separator: str = Field("\n", description="between a prompt and its completion, if neither has a space there")
    template: str | None = Field(None, description="the chat template, if it is not the public model's")


class Origin(Node):
    """The pretrained model that a model starts from."""

    name: str
    revision: str = Field(description="the hub's commit, or the hash of a folder")
    tune: Literal["head", "lora", "all"]
    max_tokens: int | None = None
    form: TextForm | None = None  # for a language model


class Artifact(Node):
    """The file that was audited."""

    path: str = Field(description="from the report's folder; only the name, where more would tell the machine's layout")
    sha256: str
    _place: Path = PrivateAttr()

    @property
    def place(self) -> Path:
        """Where the file is on this machine, wherever the report is then saved."""
        return self._place

    def seen_from(self, folder: Path) -> Self:
        """With the `path` that a report in `folder` holds."""
        return self.model_copy(update={"path": shareable_route(self._place, folder) or self._place.name})

    def anchored(self, folder: Path, route: str | None = None) -> Self:
        """Itself, once told the folder from which `route`, or else its `path`, leads to the file."""
        self._place = Path(os.path.normpath(folder.resolve() / (route or self.path)))
        return self


class Report(Node):
    """What every kind of report has."""

    format: Literal[3]
    kind: str
    data: Data
    model: str
    summary: str = Field(description="the answer, in plain words")
    seed: int
    config: dict[str, Any]
    versions: dict[str, str]
    command: str | None = Field(description="repeats the run; null if it was given objects in Python")
    checks: list[Check]
    skipped: dict[str, str] = Field(description="attacks that could not run, with the reason")
    artifact: Artifact | None = None

    def __repr__(self) -> str:
        return f"<privguard {self.kind} report: {self.summary}>"

    def __str__(self) -> str:
        return self.summary


class MembershipReport(Report):
    kind: Literal["compare", "audit"]
    points: list[Point] = Field(min_length=1)
    backbone: Origin | None = None
    task: Literal["classification", "regression", "multilabel", "language-model"] = "classification"
    metric: str = Field("accuracy", description="the headline one among each point's utility")
    guessing: float | None = Field(None, description="that metric for a model that ignores its inputs")
    positive_class: str | None = Field(None, description="of two, the one that recall and precision are about")
    route: Literal["hold-out", "recipe"] = Field(
        "hold-out", description="recipe: leakage is that of a stand-in, trained in the same way on most of the members"
    )
    look: int = Field(
        1, ge=1, description="which look at the evidence this is; the intervals of later ones are widened"
    )
    fpr: float = Field(description="the FPR of the headline figures")
    references: int = Field(description="reference models behind each target")
    further_targets: int = Field(0, description="models that were trained like the references, only to be attacked")
    stopped_early: bool = Field(False, description="it ended at a clear failure, and `skipped` names what had not run")
    out_of_time: bool = Field(False, description="--time ended the gathering of evidence before it decided")
    stores_rows: bool = Field(False, description="whether the file was found to hold members' own rows")
    export: Artifact | None = Field(None, description="the file for production that was made from the audited bundle")
    has_file: bool = Field(True, description="false for saved predictions that came without their model")
    searched: bool = Field(False, description="whether the file's contents were searched for stored records")
    beyond_queries: str | None = Field(None, description="what the audited files give away that no query shows")
    changes: Changes | None = None
    series: Series | None = None
    recommended: str | None = None
    train_command: str | None = Field(None, description="trains the recommended point for release")

    @property
    def untrained_utility(self) -> float:
        """What needs no private record: guessing or, for a language model, the public one."""
        public = self.points[0].utility.get(f"public_{self.metric}")
        return public.value if public else self.guessing or 0.0

    def utility(self, point: Point) -> Estimate | None:
        """By the headline metric."""
        return point.utility.get(self.metric)

    def point(self, defense: str | None = None) -> Point:
        """The point of that defense, or the only one."""
        named = {point.defense: point for point in self.points}
        if defense is None:
            if len(named) > 1:
                raise InputError(f"This report has several points. Pick one with --defense: {', '.join(named)}.")
            return self.points[0]
        if defense in named:  # max_features=1 and max_features=1.0 may both be there
            return named[defense]
        for name, point in named.items():
            if same_spec(name, defense):
                return point
        raise unknown("point", defense, named)
