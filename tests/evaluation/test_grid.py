import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import privguard
from privguard.report.schema import FROM_FILE
from tests.builders import objections


def visits(people=500, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(2 * people, 4)).round(1), columns=list("abcd"))
    return table.assign(person=np.arange(len(table)) // 2, y=(table.a + rng.logistic(size=len(table)) > 0).astype(int))


@pytest.mark.parametrize(
    "model", [RandomForestClassifier(5, random_state=0), KNeighborsClassifier(3)], ids=["read", "unread"]
)
def test_no_cell_of_the_file_reads_under_the_true_answers_whatever_is_served(model):
    defenses = ["label-only", "output-noise:scale=3:queries=1"]
    options = {"label": "y", "group": "person", "models": 8, "fpr": "10%", "progress": False}
    options["attack"] = ["lira", "rmia", "joint"]
    undefended, *defended = privguard.compare(visits(), model=model, defense=defenses, **options).points
    assert defended[1].typical.auc.high < undefended.typical.auc.low
    for point in defended:
        for population, view in FROM_FILE.items():
            true, file = undefended.view(population), point.view(view)
            for ours, theirs in ((file.auc, true.auc), (file.tpr["0.1"], true.tpr["0.1"])):
                assert ours.value >= theirs.value and ours.low >= theirs.low and ours.high >= theirs.high


def test_the_most_exposed_are_picked_for_the_attack_that_is_strongest():
    """A wide, heavily penalised linear model hides from LiRA, and gives most members to the joint attack."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 400)) * rng.lognormal(0, 0.5, (1500, 1))
    y = (x[:, 0] + rng.logistic(size=1500) > 0).astype(int)
    model = LogisticRegression(C=0.001, tol=1e-9).fit(x[:750], y[:750])
    sides = (x[:750], y[:750]), (x[750:], y[750:])
    point = privguard.audit(model, *sides, attack=["lira", "joint"], progress=False).point()
    assert point.exposed.tpr["0.01"].low > 2 * point.typical.tpr["0.01"].value


@pytest.fixture(scope="module")
def sides():
    table = visits().drop(columns="person")
    return table[:600], table[600:]


def audited(model, sides, models=4, **options):
    model.fit(sides[0].drop(columns="y"), sides[0].y)
    return privguard.audit(model, *sides, label="y", models=models, progress=False, **options)


def test_an_attack_that_could_not_play_is_listed_with_its_reason(sides):
    report = audited(KNeighborsClassifier(50), sides, attack=["lira", "joint", "split-points"])
    assert report.point().typical.attacks_run() == ["lira"]
    assert report.skipped == {
        "joint": "the model's sums could not be read",
        "split-points": "the model has no split points",
    }


def test_trees_do_not_pass_unless_their_split_points_were_attacked(sides):
    limits = {"max_tpr": "100%", "queries_only": True}
    model = RandomForestClassifier(5, min_samples_leaf=30, random_state=0)
    assert privguard.gate(
        audited(model, sides, attack=["lira", "rmia", "split-points"], fpr="10%", models=6), fpr="10%", **limits
    )
    without = privguard.gate(audited(model, sides, attack=["lira", "rmia"], fpr="10%"), fpr="10%", **limits)
    assert objections(without)["failed check 'adaptive attacks'"] == "undecided"
    assert "calls for split-points" in str(without)
