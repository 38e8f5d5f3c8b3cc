import numpy as np
import pytest

from privguard.report.schema import Check
from privguard.report.updates import UpdateFigures, UpdatePoint
from privguard.settings.policy import Policy
from privguard.stats.estimate import Estimate
from privguard.verdict.tradeoff import best_tradeoff, best_update_tradeoff, best_within, pareto_front


def test_the_pareto_front_agrees_with_its_definition():
    pairs = [tuple(pair) for pair in np.random.default_rng(0).random((60, 2))]
    unbeaten = [i for i, (leak, accuracy) in enumerate(pairs) if not any(a < leak and b > accuracy for a, b in pairs)]
    assert sorted(pareto_front(pairs)) == unbeaten


def near(value):
    return Estimate(value=value, low=value - 0.01, high=value + 0.01)


@pytest.mark.parametrize(
    ("defenses", "best"),
    [
        ({"mild": (0.5, 0.9), "strong": (0.1, 0.85), "ruinous": (0.02, 0.3)}, "strong"),
        ({"mild": (0.5, 0.9), "refuted": (0.1, 0.9)}, "mild"),
        ({"no-better": (0.795, 0.9), "ruinous": (0.7, 0.3)}, None),
        ({"lucky": (0.3, 0.99), "private": (0.1, 0.9)}, "private"),
    ],
)
def test_both_kinds_of_report_pick_the_defense_that_is_worth_most(defenses, best, stored):
    sweep = stored("compare")
    template = sweep.points[0]
    points, update_points = [], []
    for defense, (leak, accuracy) in {"none": (0.8, 0.9), **defenses}.items():
        shared = {
            "defense": defense,
            "accuracy": near(accuracy),
            "checks": [Check(name="privacy claim", passed=defense != "refuted", detail="")],
        }
        utility = {"accuracy": near(accuracy)}
        typical = template.typical.model_copy(update={"tpr": {"0.01": near(leak)}})
        points.append(template.model_copy(update=shared | {"typical": typical, "canaries": None, "utility": utility}))
        attacks = {"label": UpdateFigures(metric="accuracy", attack=None, baseline=None, gain=near(leak))}
        update_points.append(
            UpdatePoint(**shared, update_size=1, epsilon=None, attacks=attacks, accuracy_later=near(accuracy))
        )
    assert best_tradeoff(sweep.model_copy(update={"points": points}))[0] == best
    assert (f": {best} cuts" if best else "no defense tried") in best_update_tradeoff(update_points)


def test_of_equally_useful_points_within_the_limits_the_most_private_is_named(digits_report):
    plain, private, noisy = digits_report.points
    policy = Policy(min_accuracy=0.5)
    for accuracy, best in ((0.895, private), (0.85, plain)):
        points = [
            point.model_copy(update={"utility": {"accuracy": near(value)}})
            for point, value in ((plain, 0.9), (private, accuracy), (noisy, 0.6))
        ]
        assert best_within(digits_report.model_copy(update={"points": points}), policy)[0] == best.defense
