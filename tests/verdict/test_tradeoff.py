import numpy as np
import pytest

from privguard.report.schema import Check
from privguard.report.updates import UpdateFigures, UpdatePoint
from privguard.stats.estimate import Estimate
from privguard.verdict.tradeoff import best_tradeoff, best_update_tradeoff, pareto_front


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
        typical = template.typical.model_copy(update={"tpr": {"0.01": near(leak)}})
        points.append(template.model_copy(update=shared | {"typical": typical, "canaries": None}))
        attacks = {"label": UpdateFigures(metric="accuracy", attack=None, baseline=None, gain=near(leak))}
        update_points.append(
            UpdatePoint(**shared, update_size=1, epsilon=None, attacks=attacks, accuracy_later=near(accuracy))
        )
    assert best_tradeoff(sweep.model_copy(update={"points": points}))[0] == best
    assert (f": {best} cuts" if best else "no defense tried") in best_update_tradeoff(update_points)
