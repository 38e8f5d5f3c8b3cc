"""What a release offers beside its winner: a model with a guarantee, which it never chooses itself, and a refit."""

from typing import Any

from privguard.data import Dataset
from privguard.experiment.recipes import pinned_options
from privguard.models import ModelSpec
from privguard.models.learners.networks import NetworkLearner
from privguard.releasing.search.candidates import Candidate
from privguard.releasing.search.fixed_rule import suits_trees
from privguard.report.schema import MembershipReport
from privguard.report.text import rate
from privguard.settings.policy import Policy
from privguard.settings.release import ReleaseSettings
from privguard.settings.run import command_line
from privguard.tasks import task_of
from privguard.verdict.guarantee import ceiling_can_decide

# A guarantee takes no seed, its own hold-out, and none of the options that only steer a search or measure.
_NOT_UNDER_A_GUARANTEE = {"seed", "holdout", "refit", "time", "models", "attack", "by", "train_fn"}
_HOLD_ONLY_TREES = ("lightgbm", "xgboost")
_HOLD_NO_GUARANTEE = ("catboost", "skops")


def proved_candidate(
    settings: ReleaseSettings, policy: Policy, model_spec: ModelSpec, dataset: Dataset, export: str | None
) -> tuple[Candidate, str | None] | None:
    """With its command, if the limits are such that a ceiling decides them. `export` is the release's format."""
    limits = [limit for limit in (policy.max_tpr, policy.max_exposed_tpr) if limit]
    if not limits or policy.max_gain or not ceiling_can_decide(policy):
        return None
    is_network = model_spec.is_pretrained or issubclass(model_spec.family(dataset, task_of(dataset)), NetworkLearner)
    keeps_network = is_network and "model" in settings.model_fields_set
    takes_trees = export in _HOLD_ONLY_TREES or (not keeps_network and suits_trees(dataset, settings))
    spec = f"{'dp-trees' if takes_trees else 'dp-sgd'}:tpr={rate(min(limits))}"
    candidate = Candidate.of(spec, None if is_network else "mlp")
    if settings.command("train", "data") is None:
        return candidate, None
    options = _options(settings, _NOT_UNDER_A_GUARANTEE)
    if not (takes_trees or is_network):
        options["model"] = "mlp"
    if export in _HOLD_NO_GUARANTEE or (export and options.get("model") == "mlp"):
        options["format"] = "onnx"
    if dataset.group:
        options |= {"group": dataset.group, "one_row_per_person": True}
    return candidate, command_line("train", [settings.recorded()["data"]], options | {"defense": spec})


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
