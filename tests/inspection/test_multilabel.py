"""Models of several labels: their sums fit their members and find them, or are left unread."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from privguard.errors import InputError
from privguard.frameworks.contents import contents
from privguard.frameworks.libraries import library_of
from privguard.frameworks.stages import stages
from privguard.inspection.equations.coins import solve
from privguard.inspection.equations.split_points import log_ratios
from privguard.inspection.equations.systems import SparseTerms
from privguard.inspection.rows_seen import rows_seen
from privguard.inspection.solving_size import solving_bytes
from privguard.inspection.split_points import read_split_points
from privguard.inspection.stored.stored_records import stored_records
from privguard.inspection.sums.estimators import is_linear, read_multilabel
from privguard.models.trees.coarsen import finish_coarsening, start_coarsening
from privguard.models.trees.strip import is_stripped, stripped
from privguard.stats.roc import Roc

MEMBER = np.arange(400) % 2 == 0
MEMBERS = 200
LOGISTIC = LogisticRegression(C=0.1, tol=1e-10, max_iter=5000)
EXTRA = ExtraTreesClassifier(6, min_samples_leaf=5, random_state=0)
LIGHTGBM = LGBMClassifier(n_estimators=6, min_child_samples=8, verbose=-1, n_jobs=1)
LINEAR = {
    "logistic for each": MultiOutputClassifier(LOGISTIC),
    "logistic against the rest": make_pipeline(StandardScaler(), OneVsRestClassifier(LOGISTIC)),
    "pipeline for each": MultiOutputClassifier(make_pipeline(StandardScaler(), LOGISTIC)),
}
TREES = {
    "tree": DecisionTreeClassifier(min_samples_leaf=3, random_state=0),
    "extra trees": make_pipeline(StandardScaler(), EXTRA),
    "in a search": GridSearchCV(EXTRA, {}, cv=2),
    "forest": RandomForestClassifier(25, min_samples_leaf=5, random_state=0),
    "extra trees for each": MultiOutputClassifier(EXTRA),
    "histogram for each": MultiOutputClassifier(HistGradientBoostingClassifier(max_iter=6, min_samples_leaf=8)),
    "LightGBM for each": MultiOutputClassifier(LIGHTGBM),
    "XGBoost": XGBClassifier(n_estimators=6, n_jobs=1),
}
AGAINST_THE_REST = {"LightGBM against the rest": OneVsRestClassifier(LIGHTGBM)}
READ = LINEAR | TREES | AGAINST_THE_REST
pytestmark = pytest.mark.filterwarnings("ignore")


def records(seed=0, labels=3, width=60):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(len(MEMBER), width))
    return x, (x[:, :labels] + rng.normal(size=(len(x), labels)) > 0.4).astype(int)


def fitted(model, x, y):
    return clone(model).fit(x[MEMBER], y[MEMBER])


def auc(sums):
    return Roc.of(sum(solve(part).refined for part in sums.parts), MEMBER).auc


def misfit(equations):
    """The members' mean squared residual, in the unit of `noise`."""
    residuals = equations.terms.apply(MEMBER[:, None] * 1.0)[:, 0] - equations.sums
    return residuals @ residuals / equations.terms.squared_norms().sum()


def assert_fit(sums):
    assert sums.parts and not sums.unread
    assert all(misfit(part) < 5 * part.noise for part in sums.parts)


def of_trees(sums):
    parts = [part for part in sums.parts if isinstance(part.terms, SparseTerms)]
    assert parts
    return parts


def probabilities(model, x):
    return np.hstack([np.reshape(part, (len(x), -1)) for part in np.array(model.predict_proba(x), ndmin=3)])


@pytest.mark.parametrize("name", READ)
@pytest.mark.parametrize("labels", [2, 3])
def test_the_sums_fit_the_members_and_give_them_away(name, labels):
    x, y = records(labels=labels)
    sums = read_multilabel(fitted(READ[name], x, y), x, y, MEMBERS)
    assert_fit(sums)
    assert auc(sums) > 0.75
    assert is_linear(READ[name]) == (name in LINEAR) == any(part.is_linear for part in sums.parts)


@pytest.mark.parametrize("name", READ)
def test_a_model_of_other_records_reads_chance(name):
    sums = read_multilabel(fitted(READ[name], *records(1)), *records(), MEMBERS)
    assert auc(sums) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("model", [EXTRA, MultiOutputClassifier(LOGISTIC)], ids=["trees", "linear"])
def test_every_label_adds_to_what_is_read(model):
    x, y = records(labels=4)
    model = clone(model).set_params(n_estimators=2) if model is EXTRA else model
    one, four = (auc(read_multilabel(fitted(model, x, part), x, part, MEMBERS)) for part in (y[:, :1], y))
    assert one < 0.9 and four > 0.99


@pytest.mark.parametrize("model", [EXTRA, MultiOutputClassifier(EXTRA), OneVsRestClassifier(LOGISTIC)])
@pytest.mark.parametrize("value", [0, 1])
def test_a_label_that_all_members_share(model, value):
    x, y = records()
    y[MEMBER, 0] = value
    assert_fit(read_multilabel(fitted(model, x, y), x, y, MEMBERS))


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (MLPClassifier(4, max_iter=2), "MLPClassifier"),
        (ClassifierChain(LOGISTIC), "ClassifierChain"),
        (MultiOutputClassifier(KNeighborsClassifier()), "KNeighborsClassifier"),
        (clone(EXTRA).set_params(class_weight="balanced"), "class weights"),
        (XGBClassifier(n_estimators=2, multi_strategy="multi_output_tree", n_jobs=1), "XGBClassifier"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_other_model_is_unread(model, said):
    x, y = records()
    assert said in read_multilabel(fitted(model, x, y), x, y, MEMBERS).unread


@pytest.mark.parametrize("model", [EXTRA, OneVsRestClassifier(LOGISTIC), TREES["XGBoost"]])
def test_a_model_of_one_label_with_three_classes_is_unread(model):
    x, y = records()
    sums = read_multilabel(fitted(model, x, y[:, 0] + y[:, 1]), x, y, MEMBERS)
    assert sums.unread and not sums.parts


def test_xgboost_must_predict_as_many_labels_as_the_records_have():
    model = fitted(TREES["XGBoost"], *records())
    library_of(model).check(model, labels=3)
    with pytest.raises(InputError, match="predicts 3 labels"):
        library_of(model).check(model)


@pytest.mark.parametrize("name", TREES)
def test_stripping_keeps_the_answers_and_leaves_no_exact_sums(name):
    x, y = records()
    model = fitted(TREES[name], x, y)
    copy = stripped(model)
    assert is_stripped(copy) and not is_stripped(model)
    assert 0 < np.abs(probabilities(copy, x) - probabilities(model, x)).max() < 0.005
    sums = read_multilabel(copy, x, y, MEMBERS)
    assert_fit(sums)
    assert all(misfit(part) > 1e-5 for part in of_trees(sums))


def test_no_stripped_leaf_gives_a_labels_count():
    x, y = records()
    model = fitted(TREES["tree"], x, y)

    def share_of_whole_counts(tree):
        counts = (tree.value[:, :, 1] * tree.weighted_n_node_samples[:, None])[tree.children_left < 0]
        return np.mean(np.abs(counts - counts.round())[counts > 0] < 1e-6)

    assert share_of_whole_counts(model.tree_) == 1 and share_of_whole_counts(stripped(model).tree_) == 0


def test_stripping_names_the_wrapper_that_it_knows():
    with pytest.raises(InputError, match="use MultiOutputClassifier"):
        stripped(fitted(OneVsRestClassifier(EXTRA), *records()))


def named(model, x):
    scores = sum(log_ratios(points, len(x), 0.5) for points in read_split_points(model, x, MEMBERS))
    return Roc.of(scores, MEMBER).tpr(0.01)


@pytest.mark.parametrize("name", ["tree", "forest", "histogram for each", "XGBoost", *AGAINST_THE_REST])
def test_split_points_name_members_until_the_model_is_coarsened(name):
    x, y = records(width=5)
    assert named(fitted(READ[name], x, y), x) > 0.15
    model = clone(READ[name])
    model.fit(start_coarsening(model, x[MEMBER], np.arange(MEMBERS)), y[MEMBER])
    finish_coarsening(model)
    assert named(model, x) < 0.05


@pytest.mark.parametrize("name", ["forest", "LightGBM for each", "XGBoost", *AGAINST_THE_REST])
def test_the_file_shows_copies_of_the_members(name):
    x, y = records()
    once, twice = (clone(READ[name]).fit(np.tile(x, (times, 1)), np.tile(y, (times, 1))) for times in (1, 2))
    assert rows_seen(twice) / rows_seen(once) == pytest.approx(2)


@pytest.mark.parametrize(
    ("model", "holds_rows"), [(MultiOutputClassifier(KNeighborsClassifier()), True), (EXTRA, False)]
)
def test_stored_rows_are_found(model, holds_rows):
    x, y = records()
    model = fitted(model, x, y)
    found = stored_records(contents(model), stages(model, x), MEMBER, np.arange(len(x)))
    assert any(disclosure.blocks for disclosure in found) == holds_rows


@pytest.mark.parametrize("name", ["extra trees", "forest", "extra trees for each", "LightGBM for each"])
def test_the_room_that_is_asked_for_holds_all_labels_terms(name):
    x, y = records(labels=5)
    sums = read_multilabel(fitted(READ[name], x, y), x, y, MEMBERS)
    terms = sum(np.count_nonzero(part.terms.of_records(slice(None))) for part in of_trees(sums))
    one, five = (solving_bytes(READ[name], len(x), 60, labels, None, labels) for labels in (1, 5))
    assert five > 24 * terms and five > one
