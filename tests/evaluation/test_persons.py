"""Persons stay whole, and are measured, however their id is given."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import privguard
from privguard.data import load_dataset, units
from tests.builders import objections

QUICK = {"models": 4, "attack": "loss", "progress": False}


@pytest.fixture(scope="module")
def visits(people):
    return people(900)[["age", "hours", "income"]].assign(patient_id=np.arange(900) // 3)


@pytest.fixture(scope="module")
def ratings():
    rng = np.random.default_rng(0)
    user, item = rng.integers(200, size=1500), rng.integers(150, size=1500)
    return pd.DataFrame({"user": user, "item": item, "rating": 1 + item % 3 + rng.integers(3, size=1500)})


def test_an_audit_with_the_id_dropped_is_the_audit_with_it_named(visits):
    def audit(members, others, **options):
        tree = DecisionTreeClassifier(random_state=0).fit(members[["age", "hours"]], members["income"])
        return privguard.audit(tree, members, others, label="income", drop="patient_id", **QUICK, **options)

    def failed(report):
        return {check.name for check in report.checks if not check.passed}

    by_person = audit(visits[:600], visits[600:])
    point = by_person.point()
    assert point.persons and point == audit(visits[:600], visits[600:], group="patient_id").point()
    assert not failed(by_person)
    assert "people in both sets" in failed(audit(visits[::2], visits[1:600:2]))


def test_a_bundle_trained_with_the_id_dropped_keeps_its_persons(visits, tmp_path):
    privguard.train(visits, label="income", drop="patient_id", model="logistic", epochs=9, out=tmp_path, progress=False)
    report = privguard.audit(tmp_path, **QUICK)
    assert report.data.persons == 300 and report.point().persons
    assert {check.name: check.passed for check in report.checks}["people in both sets"]


def test_people_who_rate_alike_are_not_one_record(ratings):
    np.testing.assert_array_equal(units(load_dataset(ratings, label="rating")), pd.factorize(ratings["user"])[0])


def test_a_table_of_ids_takes_a_model_that_encodes_them(ratings):
    table, options = ratings.add_suffix("_id"), {"label": "rating_id", "defense": "none", **QUICK}
    with pytest.raises(privguard.InputError, match=r"ids \(user_id, item_id\).*OneHotEncoder"):
        privguard.compare(table, **options)
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    assert privguard.compare(table, model=model, **options).point().persons.auc.low > 0.5


def test_dropping_the_id_gives_a_guarantee_per_row_and_a_hold_out_by_person(visits, tmp_path):
    private = {"defense": "dp-sgd:epsilon=8:epochs=2", "model": "logistic", "progress": False}
    bundle = privguard.train(visits, label="income", drop="patient_id", out=tmp_path, **private)
    roles = pd.read_csv(tmp_path / "private/rows.csv")["role"]
    assert bundle.manifest.privacy.unit == "record"
    assert (roles.groupby(visits["patient_id"]).nunique() == 1).all()
    report = privguard.audit(tmp_path, **QUICK)
    assert report.data.persons == 300
    verdict = privguard.gate(report, max_epsilon=10)
    assert objections(verdict)["epsilon"] == "fail"
    assert "the guarantee is per row" in str(verdict)


def test_the_coarsest_id_names_the_persons_in_any_order(visits):
    table = visits.assign(customer_id=visits["patient_id"] // 2, account_id=np.arange(900))
    for drop in [*permutations(["account_id", "patient_id", "customer_id"]), ["customer_id"]]:
        assert load_dataset(table, label="income", drop=drop).group == "customer_id"
    crossed = table.assign(customer_id=np.arange(900) % 200)
    for drop in permutations(["patient_id", "customer_id"]):
        with pytest.raises(privguard.InputError, match=r"customer_id, patient_id.*--group"):
            load_dataset(crossed, label="income", drop=drop)
        assert load_dataset(crossed, label="income", drop=drop, group="patient_id").group == "patient_id"


@pytest.mark.parametrize(("title", "is_person"), [("patient", True), ("product_id", False)])
def test_train_and_audit_agree_on_a_dropped_id_and_the_gates_advice_works(visits, title, is_person, tmp_path):
    def gated(**options):
        table = visits.rename(columns={"patient_id": title})
        private = {"defense": "dp-trees:epsilon=8:trees=10", "public_classes": True, "holdout": 0.5, "progress": False}
        privguard.train(table, label="income", drop=title, out=tmp_path, **private, **options)
        report = privguard.audit(tmp_path, **QUICK | {"attack": ["lira", "rmia", "split-points"]})
        assert all(check.passed for check in report.checks if check.name == "people in both sets")
        return next(one for one in privguard.gate(report, max_epsilon=8).findings if one.name == "epsilon")

    finding = gated()
    assert finding.outcome == ("fail" if is_person else "pass")
    if is_person:
        assert "--group" in finding.detail and "--one-row-per-person" in finding.detail
        assert gated(group=title, one_row_per_person=True).outcome == "pass"


def test_too_few_persons_are_refused_with_their_column(visits):
    table = visits.drop(columns="patient_id").assign(account_code=np.arange(900) % 12, student=np.arange(900) % 6)
    options = {"label": "income", "model": "logistic", "epochs": 9, "progress": False}
    for run in (privguard.train, privguard.compare):
        with pytest.raises(privguard.InputError, match=r"'account_code'.*delete it"):
            run(table, drop=["student", "account_code"], **options)
    assert privguard.train(table.drop(columns="account_code"), drop="student", **options).manifest.label == "income"
