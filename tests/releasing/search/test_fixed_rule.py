import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import privguard
from privguard.defenses import parse_defenses
from privguard.releasing import release as api
from privguard.releasing.search.fixed_rule import clearing_epsilon
from privguard.settings.policy import Policy
from privguard.training.dp.accountant import tpr_ceilings
from privguard.training.recipe import NetworkRecipe, TreesRecipe


class ReachedError(Exception):
    pass


@pytest.fixture
def chosen(monkeypatch):
    """All that `release` hands to `train`, but the data."""

    def stop(settings, y, progress, searched, original):
        assert searched is None
        raise ReachedError({name: value for name, value in settings if name != "data"})

    def chosen(*data, **options):
        with pytest.raises(ReachedError) as reached:
            privguard.release(*data, max_epsilon=8, progress=False, **options)
        return reached.value.args[0]

    monkeypatch.setattr(api, "prepare", stop)
    return chosen


@pytest.mark.parametrize("limits", [{}, {"max_tpr": "10%"}, {"max_auc": 0.55}])
def test_no_change_of_the_rows_changes_the_candidate_or_its_settings(limits, chosen, people):
    table = people(300)
    odd = {"age": 1e9, "hours": "none at all", "job": None, "town": "a b c d e f", "savings": -1, "income": "other"}
    others = [
        table[1:],
        pd.concat([table, pd.DataFrame([odd])]),
        people(7000, seed=1),
        table.assign(age=1, hours=np.nan, job=[f"a long sentence on person {row}" for row in range(300)]),
    ]
    expected = chosen(table, label="income", **limits)
    assert [chosen(other, label="income", **limits) for other in others] == [expected] * len(others)


def test_the_candidate_follows_the_options_and_the_form_of_the_data(chosen, people, messages):
    def candidate(*data, **options):
        settings = chosen(*data, **options)
        return settings["model"], *settings["defense"]

    table, wide = people(200), np.random.default_rng(0).random((200, 60))
    assert candidate(table, label="income") == ("random-boosting", "dp-trees:epsilon=8")
    assert (
        candidate(table, label="income", max_tpr="10%", max_delta=1e-6)[1] == "dp-trees:epsilon=8:tpr=10%:delta=1e-06"
    )
    assert candidate(table, label="income", max_tpr="20%", max_exposed_tpr="5%", fpr="0.1%")[1].endswith("5%:fpr=0.1%")
    for data, options in [
        ([table], {"label": "income", "model": "mlp"}),
        ([table], {"label": "hours"}),
        ([messages(200)], {"label": "topic"}),
        ([wide, table.income], {}),
        (["digits"], {}),
    ]:
        assert candidate(*data, **options) == ("mlp", "dp-sgd:epsilon=8")
    assert chosen(table.assign(y=table.index % 3), label="y", model=DecisionTreeRegressor())["task"] == "regression"


def test_trees_are_left_to_size_their_hold_out_unless_a_limit_needs_measuring(chosen, people):
    table = people(200)
    assert chosen(table, label="income", max_tpr="10%")["max_tpr"] == 0.1
    for options in [{"min_utility": 0.8}, {"max_auc": 0.6}, {"model": "mlp"}]:
        assert chosen(table, label="income", **options)["holdout"] == 0.4


@pytest.mark.parametrize(("defense", "recipe"), [("dp-trees", TreesRecipe), ("dp-sgd", NetworkRecipe)])
@pytest.mark.parametrize(("size", "limit", "fpr"), [(300, 0.086, 0.01), (20_000, 0.03, 0.01), (3000, 0.3, 0.1)])
def test_the_accountants_ceiling_at_the_chosen_epsilon_is_within_the_limit(defense, recipe, size, limit, fpr):
    epsilon = clearing_epsilon(Policy(max_tpr=limit, fpr=fpr, max_epsilon=8))
    [stack] = parse_defenses([f"{defense}:epsilon={epsilon}"])
    [ceiling] = tpr_ceilings(stack.change_recipe(recipe(size=size)).privacy, [fpr])
    assert limit / 2 < ceiling <= limit
