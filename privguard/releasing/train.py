"""Training one model, writing its bundle, and auditing that."""

import hashlib
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from privguard.auditing.audit import gather_and_report
from privguard.auditing.previous.records import previous_members
from privguard.bundle.bundle import Bundle, bundle_files
from privguard.bundle.manifest import MANIFEST
from privguard.bundle.private_folder import SPLIT_FILES, split_files
from privguard.data import Dataset
from privguard.errors import InputError
from privguard.experiment.setup import (
    original_of,
    with_original,
)
from privguard.files import BUNDLE, BUNDLE_MANIFEST, EXPORT, check_folder, claim, scratch_folder, write_files
from privguard.models.original import Original
from privguard.progress import Progress
from privguard.releasing.export import EXPORTERS
from privguard.releasing.fitting import fit_bundle
from privguard.releasing.preparation import prepare, with_its_model
from privguard.rendering.results import MembershipResult
from privguard.settings.audit import AuditSettings
from privguard.settings.policy import Limits, Policy
from privguard.settings.train import TrainSettings
from privguard.verdict.artifact import bundle_folder, mark_unfinished
from privguard.verdict.baseline import check_is_earlier
from privguard.verdict.check import run_gate
from privguard.verdict.findings import Verdict

AUDIT = "audit"  # the folder beside the bundle
_FOR_THE_AUDIT = ["model", "train_fn", "by", "secret", "metric", "attack", "models", "fpr", "seed", "device"]
_FOR_THE_AUDIT += ["cache_dir", "cache_size", "no_cache", "scheduler", "time", "about", "previous", "previous_members"]


def run_train(settings: TrainSettings, y: Any) -> Bundle:
    policy = settings.limits()
    if settings.out:
        check_bundle_folder(settings.out, policy)
    check_previous(settings, policy)
    if settings.secret and not policy:
        raise InputError("train audits only when it is given limits. Add --max-gain for the --secret.")
    settings = settings.measuring_for(policy)
    with claim(settings.out):
        with Progress(settings.progress) as progress:
            settings = with_original(settings, progress.note)
            prepared = prepare(settings, y, progress, original=original_of(settings))
            bundle = fit_bundle(prepared, progress)
        with scratch_folder() as scratch:
            folder = settings.out or scratch
            if settings.out or policy:
                write_bundle(shipped_files(bundle), prepared.dataset, prepared.roles, folder)
            if policy is None:
                return bundle
            audit_bundle(folder, settings, policy)
            return replace(bundle, verdict=gate_bundle(folder, settings))


def check_bundle_folder(folder: Path, policy: Policy | None) -> None:
    if policy:
        check_is_earlier(policy, folder / AUDIT / "report.json")
    exports = [f"{EXPORT}/{exporter.file}" for exporter in EXPORTERS if "." in exporter.file]
    check_folder(folder, [*SPLIT_FILES, *(f"{BUNDLE}/{name}" for name in bundle_files()), *exports], BUNDLE_MANIFEST)


def check_previous(settings: TrainSettings, policy: Policy | None) -> None:
    """Before any training. The audit needs the previous release, and its members, after the new one is written."""
    if policy:
        previous_members(settings)
    else:
        settings.refuse(["previous_members"], "Without limits nothing is audited")
    previous = settings.previous
    if settings.out and isinstance(previous, str | PathLike):
        replaced = [(settings.out / part).resolve() for part in (BUNDLE, EXPORT)]
        if any(map(bundle_folder(Path(previous)).resolve().is_relative_to, replaced)):
            raise InputError(f"--out would replace the previous release, {previous}. Give each its own folder.")


def audit_bundle(folder: Path, settings: TrainSettings, policy: Policy, candidate: int = 0) -> MembershipResult:
    """It gathers evidence until the policy is decided. `candidate` counts from 1 those that a search has audited."""
    given = with_its_model(settings).given(AuditSettings)
    options = {name: given[name] for name in _FOR_THE_AUDIT if name in given}
    if isinstance(options.get("model"), Original):
        options["model"] = options["model"].model
    options |= {"target": folder, "out": folder / AUDIT, "trust_pickle": True, "progress": settings.progress}
    options |= policy.model_dump(include=set(Limits.model_fields), exclude_defaults=True)
    with claim(folder / AUDIT):
        return gather_and_report(AuditSettings.gather(None, options), policy, candidate)


def gate_bundle(folder: Path, settings: TrainSettings) -> Verdict:
    return run_gate(folder / AUDIT, settings.policy, settings.given_limits(), artifact=folder, out=folder / AUDIT)


def shipped_files(bundle: Bundle) -> dict[str, bytes]:
    """By their paths under --out, the manifest last."""
    export = {f"{EXPORT}/{name}": content for name, content in bundle.export.items()}
    return export | {f"{BUNDLE}/{name}": content for name, content in bundle.files().items()}


def write_bundle(shipped: dict[str, bytes], dataset: Dataset, roles: np.ndarray, folder: Path) -> None:
    private = split_files(dataset, roles, hashlib.sha256(shipped[f"{BUNDLE}/{MANIFEST}"]).hexdigest())
    mark_unfinished(folder / AUDIT)  # an earlier bundle's
    write_files(folder, private | shipped, manifest=BUNDLE_MANIFEST)
