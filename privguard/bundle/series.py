"""The releases before a bundle, and the guarantee that it has together with them."""

import hashlib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from privguard.bundle.bundle import Bundle, is_bundle
from privguard.bundle.manifest import MANIFEST, EarlierRelease, Manifest, PrivacyStatement, read_manifest
from privguard.errors import InputError
from privguard.models.learners import family_named
from privguard.report.schema import Guarantee, fpr_key
from privguard.training.recipe import ENCODER_DELTA, PrivacyPlan
from privguard.verdict.artifact import bundle_folder, describe_artifact


def as_release(plan: PrivacyPlan | None, stated: PrivacyStatement, sha256: str | None = None) -> EarlierRelease:
    """A record bears on what the plan covers or else on the encoder alone, so the larger of their mus holds."""
    if plan is None or stated.epsilon is None or stated.delta is None:
        return EarlierRelease(sha256=sha256)
    from privguard.training.dp.accountant import gaussian_mu, plan_mu  # Opacus is slow to import

    of_encoder = stated.epsilon if stated.encoder_epsilon is None else stated.encoder_epsilon
    mu = max(plan_mu(plan), gaussian_mu(of_encoder, min(stated.delta, ENCODER_DELTA)))
    return EarlierRelease(sha256=sha256, epsilon=stated.epsilon, delta=stated.delta, mu=mu, unit=stated.unit)


def _of_manifest(manifest: Manifest, sha256: str) -> list[EarlierRelease]:
    plan = None if manifest.stated_epsilon is None else manifest.recipe.privacy
    export = manifest.export.sha256 if manifest.export else None
    return [*manifest.previous, as_release(plan, manifest.privacy, sha256).model_copy(update={"export": export})]


def releases_through(model: Any) -> list[EarlierRelease]:
    """Those that a model names, and then itself. It is a bundle, a path, or any trained object."""
    if isinstance(model, Bundle):
        name = model.learner.bundle_file
        sha256 = model.manifest.files.get(name) or hashlib.sha256(model.files()[name]).hexdigest()
        return _of_manifest(model.manifest, sha256)
    if not isinstance(model, str | PathLike):
        return [EarlierRelease(sha256=None)]
    path = Path(model)
    if not path.exists():
        raise InputError(f"Cannot find the previous release {path}.")
    if not is_bundle(path):
        return [EarlierRelease(sha256=describe_artifact(path).sha256)]
    manifest = read_manifest(bundle_folder(path) / MANIFEST)
    return _of_manifest(manifest, manifest.files.get(family_named(manifest.family).bundle_file, ""))


def distinct(releases: Sequence[EarlierRelease]) -> list[EarlierRelease]:
    """A release may be named twice, or by its export."""
    exports = {release.export for release in releases if release.export}
    named = {release.sha256 or at: release for at, release in enumerate(releases) if release.sha256 not in exports}
    return list(named.values())


def composed_guarantee(releases: Sequence[EarlierRelease], fprs: Sequence[float]) -> Guarantee | None:
    """For a record that may be in all of them. None unless each has a guarantee, and all are for the same unit."""
    mus, unit = [release.mu for release in releases if release.mu], releases[0].unit
    if len(mus) < len(releases) or unit is None or any(release.unit != unit for release in releases):
        return None
    from privguard.training.dp.composition import Composed  # Opacus is slow to import

    composed = Composed.of(mus, max(release.delta or 0 for release in releases))
    ceiling = {fpr_key(fpr): composed.ceiling(fpr) for fpr in fprs}
    return Guarantee(epsilon=composed.epsilon, delta=composed.delta, unit=unit, accountant="gaussian", ceiling=ceiling)
