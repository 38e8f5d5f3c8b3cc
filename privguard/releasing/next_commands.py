"""What a release offers beside its winner: a model with a guarantee, which it never chooses itself, and a refit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from privguard.data import Dataset
from privguard.data.identity import exact_twins
from privguard.experiment.recipes import pinned_options
from privguard.experiment.setup import original_of
from privguard.models import ModelSpec
from privguard.releasing.preparation import format_for
from privguard.releasing.search.candidates import Candidate
from privguard.releasing.search.fixed_rule import private_training
from privguard.report.schema import MembershipReport
from privguard.report.text import rate
from privguard.settings.policy import Policy
from privguard.settings.release import ReleaseSettings
from privguard.settings.run import command_line
from privguard.verdict.guarantee import ceiling_can_decide

# A guarantee takes no seed, its own hold-out, and none of the options that only steer a search or measure.
_NOT_UNDER_A_GUARANTEE = {"seed", "holdout", "refit", "time", "models", "attack", "by", "train_fn"}
_HOLD_NO_GUARANTEE = ("catboost", "skops")
_MOST_DROPPED = 0.1  # of the rows, as copies. A guarantee covers twins only together, so they would void its ceiling.


@dataclass(frozen=True)
class Offer:
    candidate: Candidate
    options: dict[str, Any]  # that it takes beyond the user's
    command: str | None


def proved_offer(settings: ReleaseSettings, policy: Policy, model_spec: ModelSpec, dataset: Dataset) -> Offer | None:
    """If the limits are such that a ceiling decides them."""
    limits = [limit for limit in (policy.max_tpr, policy.max_exposed_tpr) if limit]
    if not limits or policy.max_gain or not ceiling_can_decide(policy):
        return None
    defense, model = private_training(settings, model_spec, dataset)
    candidate = Candidate.of(f"{defense}:tpr={rate(min(limits))}", model)
    added: dict[str, Any] = {}
    if dataset.group:
        added = {"group": dataset.group, "one_row_per_person": True}
    elif 0 < 1 - len(np.unique(exact_twins(dataset))) / len(dataset) <= _MOST_DROPPED:
        added = {"one_row_per_person": True}
    if settings.command("train", "data") is None:
        return Offer(candidate, added, None)
    options = _options(settings, _NOT_UNDER_A_GUARANTEE) | added | ({"model": model} if model else {})
    export = format_for(settings, original_of(settings))
    if export in _HOLD_NO_GUARANTEE or (export and model):
        options["format"] = "onnx"
    options["defense"] = str(candidate.stack)
    return Offer(candidate, added, command_line("train", [settings.recorded()["data"]], options))


def refit_command(winner: Candidate, audit: MembershipReport, settings: ReleaseSettings) -> str | None:
    recipe = audit.point().recipe
    needs_hold_out = winner.stack.outputs or recipe.get("privacy") or recipe.get("patience")
    if settings.refit or needs_hold_out or settings.command("train", "data") is None:
        return None
    options = _options(settings, {"holdout"}) | ({} if settings.train_fn else pinned_options(recipe))
    options |= {"model": winner.model} if winner.model else {}
    return command_line("train", [settings.recorded()["data"]], options | {"defense": str(winner.stack), "refit": True})


def _options(settings: ReleaseSettings, left_out: set[str]) -> dict[str, Any]:
    given = settings.model_fields_set - left_out - {"data", "defense"}
    return {name: value for name, value in settings.recorded().items() if name in given}
