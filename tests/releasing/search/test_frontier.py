import lightgbm
import numpy as np
import pytest

from privguard.releasing.search.frontier import Frontier
from privguard.releasing.search.tree_settings import TreeSettings
from privguard.stats.estimate import Estimate


def settings_of(**given):
    return TreeSettings.of(lightgbm.LGBMClassifier(**given), records=20_000)


def penalty_of(candidate):
    return getattr(candidate.stack.defenses[0], "parameters", dict)().get("reg_lambda", 1)


@pytest.mark.parametrize("at_limit", [20, 200])
def test_it_ends_near_the_least_penalty_that_is_within_the_limit(at_limit):
    def measure(candidate):
        value = -np.log(penalty_of(candidate))
        candidate.utility, candidate.gap = Estimate(value=value, low=value, high=value), 1 / penalty_of(candidate)

    def attack(candidate):
        candidate.point = "attacked"
        return at_limit / penalty_of(candidate)

    frontier = Frontier.around(settings_of(), None, is_shipped=True, seconds=1e6)
    _, candidate = next(frontier.hopes())
    while not frontier.advance(candidate, measure, attack):
        _, candidate = next(frontier.hopes())
    assert at_limit < penalty_of(candidate) < 2 * at_limit


def test_no_setting_is_less_regularised_than_the_users_own():
    settings = settings_of(max_depth=3, min_child_samples=300, reg_lambda=50)
    for place in np.random.default_rng(0).uniform(-0.5, 1.5, (200, len(settings.ranges))):
        tried = dict(part.split("=") for part in settings.spec(place).split(":")[1:])
        assert 1 <= int(tried["max_depth"]) <= 3
        assert int(tried["min_child_samples"]) >= 300
        assert float(tried["reg_lambda"]) >= 50
