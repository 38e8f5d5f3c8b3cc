"""`audit --previous`, on real models."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer
from sklearn.tree import DecisionTreeClassifier

import privguard
from privguard.auditing.previous.checks import LIKE_PAIRS
from privguard.auditing.previous.pairs import deal_pairs
from privguard.auditing.previous.records import _match
from privguard.errors import InputError
from privguard.report.schema import ADDED, ERASURE, FROM_FILES, REMOVED
from privguard.settings.policy import Policy
from privguard.verdict.changes import change_findings

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2400, 24))
Y = (X[:, 0] + RNG.logistic(size=2400) > 0).astype(int)
OLD, TEST = np.arange(1000), np.arange(1600, 2400)
QUICK = {"progress": False, "no_cache": True, "models": 8, "attack": "lira"}


def logistic():
    return LogisticRegression(solver="newton-cholesky")


def audit(make, new, old=OLD, listed=None, x=X, y=Y, models=None, **options):
    """`listed` are the rows that are given as the previous members, if not the true ones."""
    previous, model = models or (make().fit(x[rows], y[rows]) for rows in (old, new))
    listed = old if listed is None else listed
    sides = (x[new], y[new]), (x[TEST], y[TEST])
    return privguard.audit(model, *sides, previous=previous, previous_members=(x[listed], y[listed]), **QUICK | options)


def findings(report, **limits):
    policy = Policy.of({}, None, {"max_tpr": "10%"} | limits)
    return {getattr(one.about, "view", one.about): one for one in change_findings(report, policy)}


def failed(report):
    return {check.name: check.detail for check in report.checks if not check.passed}


def test_one_erasure_is_found_and_fails_the_gate_with_a_remedy(tmp_path):
    report = audit(logistic, OLD[1:], max_tpr="30%", out=tmp_path)
    changes = report.changes
    assert (changes.added, changes.removed.records, changes.unchanged) == (None, 1, 999)
    assert changes.removed.answers.references.tpr["0.01"].value == changes.removed.answers.own.tpr["0.01"].value == 1
    assert changes.saved_up[-1].tpr.high <= 0.3
    verdict = privguard.gate(tmp_path, max_tpr="30%")
    assert verdict.outcome == "fail"
    assert f"until there are {changes.saved_up[-1].records}" in str(verdict)
    assert "Who was added or removed" in (tmp_path / "report.html").read_text()
    assert "the people who were removed" in (tmp_path / "verdict.html").read_text()


def test_many_changes_hide_among_each_other():
    report = audit(logistic, np.arange(300, 1300))
    assert [findings(report)[view].outcome for view in (ADDED, REMOVED)] == ["pass", "pass"]
    assert not {ERASURE, LIKE_PAIRS} & failed(report).keys()


def test_one_addition_to_a_regressor_is_found():
    report = audit(Ridge, np.arange(1001), y=X[:, 0] + X[::-1, 1])
    assert report.changes.added.answers.tpr(0.01).value > 0.7


def test_a_model_as_its_own_previous_shows_nothing_and_is_no_erasure():
    model = logistic().fit(X[OLD], Y[OLD])
    report = audit(None, OLD[50:], models=(model, model))
    removed = report.changes.removed
    assert removed.file.references is None
    assert (removed.file.own.auc.value, removed.file.tpr(0.01).value) == pytest.approx((0.5, 0.01), abs=0.1)
    assert LIKE_PAIRS in failed(report)


def test_nothing_is_found_of_records_that_did_not_really_change():
    """Other records were erased than those that are said to be."""
    models = [logistic().fit(X[rows], Y[rows]) for rows in (OLD, OLD[:-100])]
    own = audit(None, OLD[100:], models=models).changes.removed.answers.own
    assert own.auc.low < 0.5 and own.tpr["0.01"].low < 0.01


@pytest.mark.parametrize("listed", [OLD[100:], np.r_[OLD, 1100:1200], np.arange(1010)], ids=["short", "long", "new"])
def test_a_wrong_list_of_previous_members_is_noticed(listed):
    assert "--previous-members" in failed(audit(logistic, np.arange(1010), listed=listed))[LIKE_PAIRS]


def test_a_model_that_kept_the_removed_records_fails_the_erasure():
    old = RandomForestClassifier(10, random_state=0).fit(X[OLD], Y[OLD])
    kept = deepcopy(old).set_params(warm_start=True, n_estimators=12).fit(X[OLD[200:]], Y[OLD[200:]])
    report = audit(None, OLD[200:], models=(old, kept))
    assert ERASURE in failed(report)
    assert any(one.outcome == "fail" and ERASURE in one.name for one in privguard.gate(report, max_tpr="99%").findings)


def test_training_on_balanced_classes_is_no_failure_to_erase():
    y = np.where(np.isin(np.arange(len(Y)), TEST[::5]) | (np.arange(len(Y)) < TEST[0]), Y, 0)
    assert ERASURE not in failed(audit(logistic, np.arange(400, 1400), y=y))


def test_a_fine_tuned_network_is_not_taken_for_a_retrained_one():
    old = MLPClassifier((16,), max_iter=15, learning_rate_init=0.01, random_state=0).fit(X[OLD], Y[OLD])
    tuned = deepcopy(old).partial_fit(X[1000:1025], Y[1000:1025])
    assert "fine-tuned" in failed(audit(None, np.arange(1025), models=(old, tuned)))[LIKE_PAIRS]


def stumps_after(step):
    return lambda: make_pipeline(step(), DecisionTreeClassifier(max_depth=1))


def test_an_imputers_means_give_an_erasure_away_from_the_files():
    found = findings(audit(stumps_after(SimpleImputer), OLD[3:]))
    assert found[FROM_FILES[REMOVED]].outcome == "fail" != found[REMOVED].outcome


def test_numbers_that_no_attack_reads_keep_the_files_from_passing():
    report = audit(stumps_after(lambda: PowerTransformer(standardize=False)), OLD[3:], x=X[:, :4])
    assert findings(report)["file"].outcome == "undecided"
    assert "file" not in findings(report, queries_only=True)


def test_records_of_a_new_kind_are_measured_among_their_own_kind():
    x, y = X.copy(), Y.copy()
    x[:, 23], x[1000:1300, 23], y[1000:1300] = 0, 1, 1
    report = audit(logistic, np.arange(1300), x=x, y=y, max_tpr="30%")
    cell = report.changes.added.answers
    assert cell.own.tpr["0.01"].low > 0.3 > cell.among_their_like.tpr["0.01"].high


def test_other_columns_or_classes_are_refused():
    table = pd.DataFrame(X[:, :3], columns=list("abc"))
    new = logistic().fit(table.iloc[OLD], Y[OLD])
    sides = (table.iloc[OLD], Y[OLD]), (table.iloc[TEST], Y[TEST])
    fewer = logistic().fit(table.iloc[OLD, :2], Y[OLD])
    with pytest.raises(InputError, match=r"different columns.*this one has: c"):
        privguard.audit(new, *sides, previous=fewer, previous_members=sides[0], **QUICK)
    with pytest.raises(InputError, match="Only the members have: c"):
        privguard.audit(new, *sides, previous=fewer, previous_members=(table.iloc[OLD, :2], Y[OLD]), **QUICK)
    three = np.where(OLD < 100, 2, Y[OLD])
    more = logistic().fit(table.iloc[OLD], three)
    with pytest.raises(InputError, match=r"different classes.*previous one has: 2"):
        privguard.audit(new, *sides, previous=more, previous_members=(table.iloc[OLD], three), **QUICK)
    with pytest.raises(InputError, match="Give --previous-members"):
        privguard.audit(new, *sides, previous=new, **QUICK)


def test_copies_are_matched_one_for_one_and_a_record_in_the_hold_out_counts_as_removed():
    members, non_members, previous = [1, 1, 2, 5], [3, 4], [3, 1, 1, 1, 2]
    keys = np.array(members + non_members + previous)
    rows, (old, new) = _match(keys, np.repeat([0, 1, 2], [4, 2, 5]), previous=2)
    assert sorted(keys[rows[old & ~new]]) == [1, 3]
    assert keys[rows[new & ~old]].tolist() == [5]
    assert keys[rows[~new & ~old]].tolist() == [4]


def test_pairs_differ_by_as_many_whole_persons_and_more_pairs_leave_the_first():
    persons = np.arange(2000) // 2
    member = np.stack([persons < 700, (persons >= 3) & (persons < 705)])
    few, many = (deal_pairs(member, persons, np.ones(2000, bool), np.array([5, 3]), count, 0) for count in (2, 6))
    old, new = many.swapaxes(0, 1)
    assert ((new & ~old).sum(axis=1) == 10).all() and ((old & ~new).sum(axis=1) == 6).all()
    assert np.array_equal(many[..., ::2], many[..., 1::2]) and np.array_equal(few, many[:2])
    assert not (old[0] & old[1]).any()


def test_a_new_kind_is_no_excuse_if_the_references_may_be_trained_otherwise():
    x, y, new = X.copy(), Y.copy(), np.arange(1300)
    x[:, 23], x[1000:1300, 23], y[1000:1300] = 0, 1, 1
    models = logistic().fit(x[OLD], y[OLD]), logistic().fit(x[new], y[new], np.where(new < 1000, 1, 20))
    assert audit(None, new, x=x, y=y, models=models, max_tpr="30%").changes.added.answers.among_their_like is None
