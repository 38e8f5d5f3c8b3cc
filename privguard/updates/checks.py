"""Tests of the evaluation itself. Each guards against a way in which weak evidence looks like privacy."""

from collections.abc import Iterator, Sequence

import numpy as np

from privguard.attacks.updates import UpdateAttack
from privguard.evaluation.claims import DpBound, check_claim
from privguard.report.schema import Check
from privguard.report.text import percent
from privguard.report.updates import KINDS, UpdatePoint
from privguard.settings.updates import UpdatesSettings
from privguard.stats.estimate import Estimate
from privguard.updates.rounds import Round

_LEAST = {"probes": 50, "shadow_models": 4, "shadow_updates": 3000}  # half of the defaults
_MOST_MOVEMENT_RATIO = 5
_ROUNDING = 1e-6  # of a logit's size


def beyond_luck(gain: Estimate | None) -> bool:
    """About three standard errors above zero. Among several 95% intervals, one often misses by chance."""
    return gain is not None and gain.low > (gain.value - gain.low) / 2


def run_checks(settings: UpdatesSettings, attacks: Sequence[UpdateAttack]) -> list[Check]:
    limits = [
        f"--{name.replace('_', '-')} is under {least}"
        for name, least in _LEAST.items()
        if getattr(settings, name) < least
    ]
    limits += [
        f"--{name.replace('_', '-')} is fixed"
        for name in ("input", "probe_choice")
        if getattr(settings, name) != "auto"
    ]
    limits += ["--shadows are independent"] if settings.shadows != "copies" else []
    limits += [f"{attack} is set below its defaults" for attack in dict.fromkeys(attacks) if attack.is_weakened()]
    detail = f"The attacker was held back: {'; '.join(limits)}." if limits else "No setting holds the attacker back."
    checks = [Check(name="attacker at full strength", passed=not limits, detail=detail)]
    if settings.shuffle_deltas:
        detail = "This is a control run: each delta came from another update, so it says nothing about the model."
        checks.append(Check(name="real deltas", passed=False, detail=detail))
    return checks


def _check(name: str, passed: bool, finding: str, remedy: str) -> Check:
    return Check(name=name, passed=passed, detail=finding if passed else f"{finding} {remedy}")


def simulation_checks(target: Round, shadows: Sequence[Round]) -> list[Check]:
    rounding = _ROUNDING * float(np.abs(target.probes_before).max())

    def usual(movement: np.ndarray) -> float:
        return max(float(np.quantile(movement, 0.75)), rounding, 1e-30)

    moved = target.movement()
    share = float((moved > rounding).mean())
    ratio = usual(moved) / usual(np.concatenate([shadow.movement() for shadow in shadows]))
    return [
        _check(
            "updates change the model",
            share > 0.01,
            f"{percent(share)} of the updates moved the model's answers by more than rounding does.",
            "Check the update function and its learning rate.",
        ),
        _check(
            "shadows resemble the target",
            1 / _MOST_MOVEMENT_RATIO <= ratio <= _MOST_MOVEMENT_RATIO,
            f"The target's answers move {ratio:.3g} times as far as the shadows' do.",
            "Train the shadows as the target was: see --model, --train-fn and --base-records.",
        ),
    ]


def point_checks(point: UpdatePoint, points: Sequence[UpdatePoint]) -> Iterator[Check]:
    size = point.update_size
    missing = [name for kind in KINDS if (name := kind.attack(size)) not in point.attacks]
    detail = (
        f"Left out at size {size}: {', '.join(missing)}." if missing else f"All on answers that fit size {size} ran."
    )
    yield Check(name="every attack ran", passed=not missing, detail=detail)

    # A larger update is itself a defense, so a finding at a smaller size shows that the attacker works.
    plain = [other for other in points if other.defense == "none" and other.update_size <= size]
    works = any(beyond_luck(figures.gain) for other in plain for figures in other.on_answers().values())
    yield _check(
        "attacker finds the undefended leak",
        works,
        f"With no defense, {'an' if works else 'no'} attack clearly succeeds up to size {size}.",
        "Add --update-size 1, or raise --shadow-updates and --target-updates.",
    )

    lost = [
        name
        for name, figures in point.attacks.items()
        if figures.gain and figures.shadow_gain and max(figures.gain.high, 0.025) < figures.shadow_gain.low / 2
    ]
    yield Check(
        name="attacks carry over to the target",
        passed=not lost,
        detail=f"Under half as strong on the target as on a held-out shadow model: {', '.join(lost)}. "
        "Train the shadows as the target was."
        if lost
        else "No attack is much weaker on the target than on a shadow.",
    )

    named = [
        figures.attack.low for figures in point.attacks.values() if figures.metric == "accuracy" and figures.attack
    ]
    if named and (claim := point.guarantee) and claim.label_ceiling:
        yield check_claim(claim.epsilon, [DpBound("label accuracy", max(named), claim.label_ceiling, percent)])
