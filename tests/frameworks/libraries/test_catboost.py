import io
import zipfile

import catboost
import numpy as np
import pytest

from privguard import InputError
from privguard.frameworks.cloning import blank, configured, stopped_at
from privguard.frameworks.ensembles import ensemble_of
from privguard.frameworks.libraries import as_estimator
from privguard.frameworks.libraries.catboost import CatBoost
from privguard.models.formats import model_bytes, read_model
from privguard.models.learners.estimators import EstimatorLearner
from privguard.models.trees.coarsen import finish_coarsening
from privguard.models.trees.strip import is_stripped, stripped
from tests.catboost_models import CATEGORIES, MEMBER, QUIET, READ, TABLES, WITH_TABLES, fitted, records, sums_of


def test_a_cbm_file_is_the_one_that_catboost_saves(tmp_path):
    x = np.random.default_rng(0).normal(size=(100, 3))
    model = catboost.CatBoostClassifier(3, **QUIET).fit(x, x[:, 0] > 0)
    model.save_model(tmp_path / "model.cbm")
    assert model_bytes(model, "x.cbm") == (tmp_path / "model.cbm").read_bytes()


def answers(model, x):
    return model.predict_proba(x) if hasattr(model, "predict_proba") else model.predict(x)


def reopened(model):
    return as_estimator(catboost.CatBoost().load_model(stream=io.BytesIO(model_bytes(model, "x.cbm"))))


@pytest.mark.parametrize(("classes", "settings"), (READ | TABLES).values(), ids=READ | TABLES)
def test_stripping_moves_the_answers_no_more_than_is_documented(classes, settings):
    x, y = records(classes, towns=100)
    model = fitted(x, y, **settings)
    copy = reopened(stripped(model))
    most = 0.005 if classes else 0.02 * model.predict(x).std()
    assert 0 < np.abs(answers(copy, x) - answers(model, x)).max() < most
    assert is_stripped(copy) and not is_stripped(model)
    assert copy.get_all_params() == model.get_all_params() and copy.feature_names_ == model.feature_names_
    assert not copy.get_evals_result() and "training" not in copy.get_metadata()
    before, after = (np.concatenate([tree.covers for tree in ensemble_of(each).trees]) for each in (model, copy))
    assert np.mean(before == after) < 0.5


def test_a_model_of_several_labels_is_stripped_too():
    x, y = records(3)
    model = fitted(x, np.eye(3, dtype=int)[y], loss_function="MultiLogloss")
    assert 0 < np.abs(stripped(model).predict_proba(x) - model.predict_proba(x)).max() < 0.005


def test_stripped_tables_keep_few_distinct_counts_and_send_every_record_to_its_leaf():
    x, y = records(towns=40)
    model = fitted(x, y, **WITH_TABLES)
    copy = stripped(model)
    assert np.array_equal(copy.calc_leaf_indexes(x), model.calc_leaf_indexes(x))
    tables = [[table.counts for table, _ in ensemble_of(each).tables(x)] for each in (model, copy)]
    before, after = (sum(len(np.unique(counts, axis=0)) for counts in each) for each in tables)
    assert after < before / 2
    assert "one_hot_max_size" in sums_of(copy, x, y).unread


def test_a_model_that_was_trained_further_is_no_longer_stripped():
    x, y = records()
    first = stripped(fitted(x, y))
    further = catboost.CatBoostClassifier(**first.get_params()).fit(x, y, init_model=first)
    further.get_metadata()["privguard_step"] = first.get_metadata()["privguard_step"]
    assert not is_stripped(further)


def test_references_of_a_file_are_coarsened_and_stripped_as_it_was():
    x, y = records()
    model = fitted(x, y)
    plain, _ = EstimatorLearner.like(reopened(model), None)
    finish_coarsening(model)
    defended, _ = EstimatorLearner.like(reopened(stripped(model)), None)
    assert (plain.coarsens, plain.strips, defended.coarsens, defended.strips) == (False, False, True, True)


def test_references_of_a_model_that_stopped_early_take_as_many_steps_as_it_did():
    x, y = records()
    model = catboost.CatBoostClassifier(500, 0.5, 2, cat_features=CATEGORIES, early_stopping_rounds=2, **QUIET)
    model.fit(x[MEMBER], y[MEMBER], eval_set=(x[~MEMBER], y[~MEMBER]))
    again = configured(blank(model), (), 0, rounds=stopped_at(model)).fit(x, y)
    for name in ("leaf_estimation_iterations", "max_ctr_complexity"):
        assert again.get_all_params()[name] == model.get_all_params()[name] > 1
    assert np.size(model.get_test_evals()) and not np.size(stripped(model).get_test_evals())


def test_safer_settings_leave_nothing_unread():
    x, y = records(3, towns=300)
    settings = WITH_TABLES | {"leaf_estimation_iterations": 2}
    model = fitted(x, y, **settings)
    assert sums_of(model, x, y).unread
    assert CatBoost().safer(blank(model)) == CatBoost().safer(model)
    assert sums_of(fitted(x, y, **settings | CatBoost().safer(model)), x, y).unread is None


def test_a_skops_file_opens_untrusted_unless_its_model_is_damaged(tmp_path):
    x, y = records()
    model = stripped(fitted(x, y))
    (tmp_path / "sound.skops").write_bytes(model_bytes(model, "x.skops"))
    assert np.array_equal(answers(read_model(tmp_path / "sound.skops", trusted=False), x), answers(model, x))
    with zipfile.ZipFile(tmp_path / "sound.skops") as sound, zipfile.ZipFile(tmp_path / "cut.skops", "w") as cut:
        for name in sound.namelist():
            cut.writestr(name, sound.read(name)[:2000] if name.endswith(".bin") else sound.read(name))
    with pytest.raises(InputError, match=r"cut\.skops"):
        read_model(tmp_path / "cut.skops", trusted=False)
