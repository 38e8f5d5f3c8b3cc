import numpy as np
import pytest

from privguard.settings.policy import Policy
from privguard.verdict.tradeoff import best_tradeoff, best_update_tradeoff, best_within, pareto_front
from tests.builders import check, compare_report, point, update_point


def test_the_pareto_front_agrees_with_its_definition():
    pairs = [tuple(pair) for pair in np.random.default_rng(0).random((60, 2))]
    unbeaten = [i for i, (leak, accuracy) in enumerate(pairs) if not any(a < leak and b > accuracy for a, b in pairs)]
    assert sorted(pareto_front(pairs)) == unbeaten


@pytest.mark.parametrize(
    ("defenses", "best"),
    [
        ({"mild": (0.5, 0.9), "strong": (0.1, 0.85), "ruinous": (0.02, 0.3)}, "strong"),
        ({"mild": (0.5, 0.9), "upheld": (0.1, 0.9)}, "upheld"),
        ({"mild": (0.5, 0.9), "refuted": (0.1, 0.9)}, "mild"),
        ({"no-better": (0.798, 0.9), "ruinous": (0.7, 0.3)}, None),
        ({"lucky": (0.3, 0.99), "private": (0.1, 0.9)}, "private"),
    ],
)
def test_both_kinds_of_report_pick_the_defense_that_is_worth_most(defenses, best):
    points, update_points = [], []
    for defense, (leak, accuracy) in {"none": (0.8, 0.9), **defenses}.items():
        checks = [check("privacy claim", passed=defense != "refuted")]
        points.append(point(defense, leak, accuracy, checks=checks))
        update_points.append(update_point(defense, leak, accuracy, checks=checks))
    assert best_tradeoff(compare_report(*points))[0] == best
    assert (f": {best} cuts" if best else "no defense tried") in best_update_tradeoff(update_points)


@pytest.mark.parametrize(("accuracy", "best"), [(0.897, "private"), (0.85, "none")])
def test_of_equally_useful_points_within_the_limits_the_most_private_is_named(accuracy, best):
    report = compare_report(
        point("none", 0.08, 0.9), point("private", 0.02, accuracy), point("noisy", 0.01, 0.6), point("leaky", 0.4, 0.99)
    )
    assert best_within(report, Policy(max_tpr=0.1))[0] == best
