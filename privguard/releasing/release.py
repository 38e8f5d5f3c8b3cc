"""One release, from the choice of a candidate to the files of the one that passes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from privguard.auditing.report import PRIVATE_TABLES
from privguard.bundle.bundle import Bundle, bundle_files
from privguard.bundle.holdout import first_rows
from privguard.bundle.plain_statistics import check_class_names
from privguard.data import Dataset, units
from privguard.data.dataset import LANGUAGE_MODEL
from privguard.defenses import Stack, parse_defenses
from privguard.errors import InputError
from privguard.experiment.compare import sweep_report
from privguard.experiment.recipes import pinned_options
from privguard.experiment.setup import choose_model_spec, load_records, original_of, with_original
from privguard.files import BUNDLE, PRIVATE, check_folder, claim, scratch_folder
from privguard.game.game import check_models
from privguard.models import Learner, ModelSpec
from privguard.models.learners.estimators import EstimatorLearner
from privguard.models.original import Original
from privguard.paths import shareable
from privguard.progress import Progress
from privguard.releasing.comparison import Comparison, Split, changes, compare_with_original
from privguard.releasing.fitting import fit_bundle
from privguard.releasing.next_commands import proved_offer, refit_command
from privguard.releasing.preparation import format_for, prepare, private_terms
from privguard.releasing.search.candidates import Candidate
from privguard.releasing.search.experiments import Experiments
from privguard.releasing.search.fixed_rule import fixed_candidate, fixed_options
from privguard.releasing.search.looks import MOST_LOOKS, Look, looks
from privguard.releasing.search.prospects import holdout_for, leakage_findings
from privguard.releasing.search.search import Search
from privguard.releasing.train import (
    AUDIT,
    audit_bundle,
    check_bundle_folder,
    check_previous,
    gate_bundle,
    shipped_files,
    write_bundle,
)
from privguard.rendering.folder import REPORT_FILES, write_report
from privguard.rendering.results import MembershipResult
from privguard.report.metrics import Metric
from privguard.report.schema import MembershipReport
from privguard.settings.policy import Limits, Policy
from privguard.settings.release import ReleaseSettings
from privguard.settings.train import TrainSettings
from privguard.tasks import task_of
from privguard.verdict.artifact import check_no_strays, describe_artifact
from privguard.verdict.findings import Finding, Verdict
from privguard.verdict.formats import check_record_folder
from privguard.verdict.gate import judge
from privguard.verdict.remedies import RunAgain

SEARCH = "search"
_MANY_RECORDS = 16_000  # with these, 8 models give the search enough trials
_QUIET = Progress(shown=False)
_TRY_A_GUARANTEE = "With --max-epsilon, a guarantee can decide what measurements cannot."


@dataclass(frozen=True)
class Release:
    """True only if a model passed. Otherwise `verdict` and `audit` are those of the candidate that came nearest."""

    verdict: Verdict
    summary: str
    search: MembershipResult  # the points that were tried; under max_epsilon, the audit of the one candidate
    audit: MembershipReport | None
    bundle: Bundle | None
    is_served_only: bool = False  # its file is not cleared
    comparison: Comparison | None = None  # of a search's winner with the original recipe, and with a guarantee
    refit_command: str | None = None  # trains that winner on all the records

    def __bool__(self) -> bool:
        return self.verdict.passed


@dataclass(frozen=True, eq=False)
class _Trained:
    candidate: Candidate
    bundle: Bundle
    files: dict[str, bytes]  # as they were audited; writing a model twice may not give the same bytes
    records: Dataset
    roles: np.ndarray
    private: dict[str, bytes]  # its audit's


def run_release(settings: ReleaseSettings, y: Any) -> Release:
    policy = settings.limits()
    if policy is None or not policy.limits_leakage:
        raise InputError("release needs a limit on leakage, such as --max-tpr 10% or --max-epsilon 8.")
    if policy.defense:
        raise InputError("The policy picks a defense, which is release's job. Give --defense to narrow its choice.")
    check_models(settings.models, least=6)
    settings = settings.measuring_for(policy)
    if settings.out:
        _check_out(settings.out, policy)
    check_previous(settings, policy)
    with claim(settings.out):
        settings = with_original(settings, Progress(settings.progress).note)
        is_by_rule = policy.max_epsilon or settings.task == LANGUAGE_MODEL  # whose candidates cost too much to search
        found, look = (_by_rule if is_by_rule else _by_search)(settings, y, policy)
        found = _concluded(found, look, policy)
        if settings.out:
            found.search.save(settings.out / SEARCH)
        if not (found and look):
            return found
        with scratch_folder() as scratch:
            return _publish(found, look, settings.out or scratch, settings, policy)


def _check_out(out: Path, policy: Policy) -> None:
    """Whatever would stop a release halfway, after it has replaced an earlier one."""
    check_bundle_folder(out, policy)
    check_no_strays(out / BUNDLE, bundle_files())
    check_folder(out / AUDIT, [*REPORT_FILES, *(f"{PRIVATE}/{name}" for name in PRIVATE_TABLES)])
    check_record_folder(out / AUDIT)
    check_folder(out / SEARCH, REPORT_FILES)


def _by_rule(settings: ReleaseSettings, y: Any, policy: Policy) -> tuple[Release, Look[_Trained]]:
    """One candidate and one audit: a second would be chosen by what the first showed of the records."""
    progress = Progress(settings.progress)
    if isinstance(settings.data, Iterator):  # it is read twice
        settings = settings.model_copy(update={"data": list(settings.data)})
    model_spec = choose_model_spec(settings.model, settings, progress)
    dataset = load_records(settings, settings.data, y, model_spec)
    candidate = fixed_candidate(settings, policy, model_spec, dataset)
    progress.note(f"The candidate is {candidate}. It follows from the options, and no search on the records.")
    training = _settings_of(candidate, settings, 1, fixed_options(settings, model_spec, dataset))
    trained, audited = _train_and_audit(candidate, training, y, policy, None, original_of(settings))
    look = Look(trained, audited, judge(audited, policy))
    recorded = {"artifact": None, "config": settings.recorded(), "command": settings.command("release", "data")}
    return _from_looks([look], audited.model_copy(update=recorded)), look


def _by_search(settings: ReleaseSettings, y: Any, policy: Policy) -> tuple[Release, Look[_Trained] | None]:
    progress = Progress(settings.progress)
    model_spec = choose_model_spec(settings.model, settings, progress)
    loaded = load_records(settings, settings.data, y, model_spec)
    original = original_of(settings)
    dataset = original.in_its_terms(loaded) if original else loaded
    if not _schema_covers_all(settings):
        check_class_names(dataset, settings.public_classes)
    used = dataset.take(first_rows(dataset)) if settings.one_row_per_person else dataset
    searching = settings.model_copy(update={"models": _search_models(settings, used, model_spec)})

    def check_format(candidate: Candidate) -> None:
        if settings.refit or format_for(settings, original):
            prepare(_settings_of(candidate, settings, 1, {}), y, _QUIET, dataset, original)

    with Experiments(used, model_spec, searching, progress) as experiments:
        report_of = partial(sweep_report, experiments.first, used, settings=settings, command="release")
        search = Search(experiments, searching, policy, report_of, check_format, progress)

        def audit_next(look: int) -> tuple[_Trained, MembershipReport] | None:
            candidate = search.next(is_last=look == MOST_LOOKS)
            if candidate is None:
                return None
            progress.note(f"Training {candidate} for release, and auditing it on a fresh split.")
            measured = {"holdout": holdout_for(candidate.point, len(used), policy, experiments.first.scoring.metric)}
            if candidate.point and (candidate.model or not settings.train_fn):
                measured |= pinned_options(candidate.point.recipe)
            quiet = _settings_of(candidate, settings, look, measured).model_copy(update={"progress": False})
            return _train_and_audit(candidate, quiet, y, policy, dataset, original, look)

        taken = []
        for look in looks(audit_next, policy):
            taken.append(look)
            if not look.verdict.passed:
                progress.note(f"It did not pass. {_objection(look.verdict)}")
                search.reject(look.subject.candidate, look.report)
        report = report_of(search.points())
        found = _from_looks(taken, report) if taken else _from_search(search, report, policy)
    if found:
        progress.note("Comparing it with the original recipe, and with a guarantee.")
        comparison = _compared(taken[-1].subject, loaded, model_spec, experiments.first.learner, settings, policy)
        refit = refit_command(taken[-1].subject.candidate, taken[-1].report, settings)
        found = replace(found, comparison=comparison, refit_command=refit)
    if search.ran_out_of_time:
        found = replace(found, summary=f"{found.summary} The search ran out of time; run it again to go on.")
    if not taken or found.verdict.outcome == "undecided":
        found = replace(found, summary=f"{found.summary} {_TRY_A_GUARANTEE}")
    return found, taken[-1] if taken else None


def _compared(
    winner: _Trained, loaded: Dataset, model_spec: ModelSpec, own: Learner, settings: ReleaseSettings, policy: Policy
) -> Comparison:
    original = original_of(settings)
    dataset = original.in_its_terms(loaded) if original else loaded

    def train(candidate: Candidate, members: Dataset, options: dict[str, Any]) -> Bundle:
        training = _settings_of(candidate, settings, 1, {})
        options |= {"format": None, "refit": not _is_private(candidate.stack), "secret": []}
        if _is_private(candidate.stack) and original:
            private_terms(original, loaded)  # it refuses what the printed command would
            members = original.with_its_columns(members)
            options["by"] = []
        return fit_bundle(prepare(training.model_copy(update=options), None, _QUIET, members), _QUIET)

    held_out = winner.roles == "non-member"
    is_refit = not held_out.any()
    if is_refit:
        owners = units(dataset)
        held_out = np.random.default_rng([settings.seed, 9]).random(owners.max() + 1)[owners] < settings.holdout
    split = Split(dataset, held_out, settings, train)
    served = split.outcomes(winner.candidate) if is_refit else split.served(winner.bundle)
    proved = proved_offer(settings, policy, model_spec, dataset)
    return compare_with_original(split, served, changes(winner.candidate, own), proved)


def _is_private(stack: Stack) -> bool:
    return any(defense.name.startswith("dp-") for defense in stack)


def _schema_covers_all(settings: ReleaseSettings) -> bool:
    """A schema may declare a rare class, and only private candidates read it."""
    return bool(settings.schema_file) and all(map(_is_private, parse_defenses(settings.defense or ["none"])))


def _concluded(found: Release, look: Look[_Trained] | None, policy: Policy) -> Release:
    chosen = str(look.subject.candidate.stack) if found and look else None
    recommended = chosen if any(point.defense == chosen for point in found.search.points) else None
    summary = f"{found.summary}\n{found.comparison}" if found.comparison else found.summary
    search = found.search.model_copy(update={"summary": summary, "recommended": recommended})
    return replace(found, search=search, is_served_only=policy.queries_only)


def _search_models(settings: ReleaseSettings, dataset: Dataset, model_spec: ModelSpec) -> int:
    """With fewer than 8, the canaries cannot be measured. Estimators are quick to train."""
    is_quick = not model_spec.is_pretrained and model_spec.family(dataset, task_of(dataset)) is EstimatorLearner
    return 8 if len(dataset) > _MANY_RECORDS and not is_quick else min(max(settings.models, 8), 16)


def _settings_of(candidate: Candidate, settings: ReleaseSettings, look: int, chosen: dict[str, Any]) -> TrainSettings:
    """Each look has coins of its own, which the search never saw. The user's own options win over those `chosen`."""
    given = (settings.for_built_in(candidate.model) if candidate.model else settings).given(
        TrainSettings, *Limits.model_fields
    )
    seed = int(np.random.default_rng([settings.seed, 7, look]).integers(2**32))
    fixed = {"defense": [str(candidate.stack)], "seed": seed, "metric": settings.metric}
    if not _is_private(candidate.stack):
        fixed["schema_file"] = None
    return TrainSettings.of_valid(chosen | given | fixed)


def _train_and_audit(
    candidate: Candidate,
    settings: TrainSettings,
    y: Any,
    policy: Policy,
    searched: Dataset | None,
    original: Original | None,
    number: int = 0,
) -> tuple[_Trained, MembershipResult]:
    """Nothing is written under --out, where an earlier release may be. `number` counts a search's candidates."""
    with Progress(settings.progress) as progress:
        prepared = prepare(settings, y, progress, searched, original)
        bundle = fit_bundle(prepared, progress)
    files, records, roles = shipped_files(bundle), prepared.dataset, prepared.roles
    with scratch_folder() as folder:
        write_bundle(files, records, roles, folder)
        report = audit_bundle(folder, settings, policy, number)
        private = {file.name: file.read_bytes() for file in (folder / AUDIT / PRIVATE).glob("*.csv")}
    return _Trained(candidate, bundle, files, records, roles, private), report


def _objection(verdict: Verdict) -> str:
    finding = min(verdict.findings, key=lambda one: ("fail", "undecided", "pass").index(one.outcome))
    return f"{finding.name}: {finding.detail}" + ("" if finding.detail.endswith((".", "?")) else ".")


def _from_looks(taken: list[Look[_Trained]], search: MembershipResult) -> Release:
    look = min(reversed(taken), key=lambda one: ("pass", "undecided", "fail").index(one.verdict.outcome))
    trained, metric = look.subject, Metric(look.report.metric)
    utility = f"{metric.estimate(look.report.utility(look.report.point()))} {metric.words}"
    if not look.verdict.passed:
        summary = f"No model passed. The nearest was {trained.candidate}, at {utility}. {_objection(look.verdict)}"
        return Release(look.verdict, summary, search, look.report, None)
    held_out = int((trained.roles == "non-member").sum())
    judged = f"at {utility} on {held_out:,} held-out records" if held_out else "trained on all the records"
    summary = f"{trained.candidate.title} passed, {judged}."
    return Release(look.verdict, summary, search, look.report, trained.bundle)


def _from_search(search: Search, report: MembershipResult, policy: Policy) -> Release:
    """No candidate was worth an audit."""
    if search.ran_out_of_time:
        late = Finding("search", "undecided", "no candidate was found in time.", (RunAgain(),))
        verdict = Verdict(report.model, (late,))
        return Release(verdict, "No candidate has met the limits yet.", report, None, None)
    nearest = min(report.points, key=search.share_of_limit)
    findings = [one for one in leakage_findings(report, nearest, policy) if one.figure or not nearest.dropped]
    opening = Finding("search", "fail", "no candidate is likely to meet the limits.", ("any-defense",))
    verdict = Verdict(f"{nearest.model or report.model} with {nearest.defense}", (opening, *findings))
    summary = f"No candidate meets the limits. The nearest was {nearest.defense}."
    if objections := tuple(one for one in findings if one.outcome != "pass"):
        summary += f" {_objection(replace(verdict, findings=objections))}"
    return Release(verdict, summary, report, None, None)


def _publish(found: Release, look: Look[_Trained], folder: Path, settings: ReleaseSettings, policy: Policy) -> Release:
    """The gate judges the files once more where they will stay, and writes its record there."""
    trained = look.subject
    _check_out(folder, policy)
    write_bundle(trained.files, trained.records, trained.roles, folder)
    artifact = describe_artifact(folder)
    if look.report.artifact is None or artifact.sha256 != look.report.artifact.sha256:
        raise InputError(f"{artifact.place} holds other files than the audited bundle's. Move them, and run again.")
    config = look.report.config | {"target": shareable(folder)}
    report = look.report.model_copy(update={"artifact": artifact, "config": config, "command": found.search.command})
    write_report(report, folder / AUDIT, trained.private)
    verdict = gate_bundle(folder, settings)
    return replace(found, verdict=verdict, audit=report, bundle=replace(trained.bundle, verdict=verdict))
