"""The command that turns a model which did not pass into one that does."""

from pathlib import Path
from typing import Any

from privguard.paths import shareable
from privguard.report.schema import FROM_FILES, MembershipReport, Report
from privguard.settings.policy import Limits, Policy
from privguard.settings.rates import HEADLINE_FPR
from privguard.settings.run import command_line
from privguard.verdict.findings import Finding, Limit, Verdict

_PASSED_ON = (
    "label",
    "task",
    "group",
    "drop",
    "text",
    "prompt",
    "header",
    "decimal",
    "by",
    "secret",
    "train_fn",
    "trust_pickle",
    "previous",
    "previous_members",
)
_OF_A_FACTORY = ("model", "tune", "max_tokens", "epochs", "batch_size", "lr")
_WEIGHTS_ALONE = (".safetensors", ".pt", ".pth", ".ckpt", ".bin")


def release_command(verdict: Verdict, report: Report, policy: Policy, policy_file: Path | None) -> str | None:
    """For an audit of a file, on members that were read from a file."""
    if not (isinstance(report, MembershipReport) and report.artifact and any(map(_calls_for_it, verdict.findings))):
        return None
    config, place = report.config, report.artifact.place
    members = config.get("members")
    if not members or members.startswith("<") or config.get("predictions") or place.name == "bundle":
        return None
    options = {name: config[name] for name in _PASSED_ON if config.get(name) is not None}
    is_fine_tuned = report.backbone is not None
    if config.get("model") and (is_fine_tuned or place.suffix.lower() in _WEIGHTS_ALONE):
        options |= {name: config.get(name) for name in _OF_A_FACTORY}
        options["format"] = "huggingface" if is_fine_tuned else "onnx"
    else:
        options["model"] = shareable(place)
    if report.backbone and report.backbone.form:
        options = {name: value for name, value in options.items() if name not in ("epochs", "batch_size", "lr")}
        read = {"max_tokens": report.backbone.max_tokens, "loss_on": report.backbone.form.loss_on}
        options |= {"task": report.task, "tune": None} | read
    if any(str(value).startswith("<") for value in options.values()):
        return None
    return command_line("release", [members], options | _limits(policy, policy_file))


def _calls_for_it(finding: Finding) -> bool:
    """Whether it is the model that stands in the way, and not the evidence."""
    is_leakage = isinstance(finding.about, Limit) and finding.about.measure not in ("utility", "later_utility")
    is_over = finding.outcome == "fail" or "too-near" in finding.remedies
    is_of_a_change = isinstance(finding.about, Limit) and finding.about.population in FROM_FILES
    return finding.about == "file" or (is_leakage and is_over and not is_of_a_change)


def _limits(policy: Policy, file: Path | None) -> dict[str, Any]:
    limits = policy.model_dump(include=set(Limits.model_fields), exclude_defaults=True)
    limits |= {"baseline": shareable(policy.baseline)} if policy.baseline else {}
    limits |= {} if policy.fpr == HEADLINE_FPR else {"fpr": policy.fpr}
    return limits | {"policy": shareable(file)} if file else limits
