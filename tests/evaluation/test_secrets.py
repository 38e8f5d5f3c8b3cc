import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import privguard
from privguard import InputError
from tests.builders import objections

QUICK = {"label": "income", "models": 4, "attack": ["lira", "rmia", "split-points"], "progress": False}


def forest(table):
    encoder = make_column_transformer((OneHotEncoder(), ["job", "town"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, ExtraTreesClassifier(10, random_state=0))
    return pipeline.fit(table.drop(columns="income"), table["income"])


def test_a_forest_gives_away_a_column_that_nothing_else_predicts(people):
    table = people(1600)
    report = privguard.audit(forest(table[:800]), table[:800], table[800:], secret=["town", "age"], **QUICK)
    town, age = report.point().secrets
    assert town.everyone.imputer.low < 1 / 8 < town.everyone.imputer.high
    assert town.everyone.non_members.value < 0.16
    assert town.everyone.gain.low > 0.2
    assert town.surest.attack.low > town.everyone.attack.value
    assert age.values == 5
    assert age.everyone.gain.low > 0
    assert privguard.gate(report, max_gain="town=100%")
    assert objections(privguard.gate(report, max_gain="town=10%"))["gain in inferring town"] == "fail"
    assert objections(privguard.gate(report, max_gain="job=10%")) == {"gain in inferring job": "undecided"}


def test_what_a_model_knows_of_everyone_is_no_gain(people):
    table = people(3000)
    options = QUICK | {"secret": ["town", "job"], "attack": "lira"}
    report = privguard.audit(forest(people(1500, seed=1)), table[:1500], table[1500:], **options)
    assert len(report.point().secrets) == 2
    for secret in report.point().secrets:
        assert secret.everyone.gain.low < 0
        assert secret.everyone.gain.high < 0.1


def test_compare_swaps_every_encoded_slot_of_the_column(people):
    options = {"defense": "hyperparameter:min_samples_leaf=200", "secret": "town", "max_gain": "8%"}
    model = RandomForestClassifier(20, random_state=0)
    report = privguard.compare(people(2500), model=model, **options, **QUICK | {"models": 6})
    plain, shallow = (point.secrets[0].everyone.gain for point in report.points)
    assert plain.low > 0.08 > shallow.high
    assert report.recommended == "hyperparameter:min_samples_leaf=200"


@pytest.mark.parametrize(("secret", "cause"), [("income", "not the label"), ("note", "does not take the column")])
def test_a_column_that_cannot_be_tried_is_refused(people, secret, cause):
    table = people(400)
    model = forest(table[:200])
    table["note"] = table.index % 2
    with pytest.raises(InputError, match=cause):
        privguard.audit(model, table[:200], table[200:], secret=secret, **QUICK)


def test_one_of_a_set_of_one_hot_columns_is_refused(people):
    table = pd.get_dummies(people(1000), columns=["job", "town"], dtype=float)
    model = ExtraTreesClassifier(5).fit(table.drop(columns="income")[:500], table["income"][:500])
    with pytest.raises(InputError, match="other columns give job_cook away"):
        privguard.audit(model, table[:500], table[500:], secret="job_cook", **QUICK)
