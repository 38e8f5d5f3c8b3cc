"""A model that is handed a table from its files must answer as it does on the table that it was fitted on."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from privguard.auditing.target import open_target
from privguard.frameworks.cloning import configured
from privguard.progress import Progress
from privguard.settings.audit import AuditSettings


def opened(model, table, folder):
    sides = {"members": folder / "a.csv", "non_members": folder / "b.csv"}
    table[:200].to_csv(sides["members"], index=False)
    table[200:].to_csv(sides["non_members"], index=False)
    settings = AuditSettings.gather(None, {"target": model, "label": "y", **sides})
    return open_target(settings, Progress(shown=False)).model


@pytest.mark.parametrize("seed", range(20))
def test_lightgbm_gets_any_mix_of_numbers_and_ordered_and_unordered_categories(seed, tmp_path):
    rng = np.random.default_rng(seed)
    codes = rng.integers(4, size=(300, 5))
    table, told = pd.DataFrame(), []
    for name, column in zip(["self", "b", "c", "d", "e"], codes.T, strict=True):
        kind = rng.choice(["number", "ordered", "unordered"])
        values = rng.permutation(list("pqrs") if kind != "number" and rng.random() < 0.5 else [1, 2, 3, 4])
        table[name] = values[column] if kind == "number" else pd.Categorical(values[column], values, kind == "ordered")
        told += [name] if rng.random() < 0.5 else []
    y = (rng.normal(size=(4, 5))[codes, np.arange(5)].argsort(axis=1)[:, 0] + codes[:, 4]) % 2
    model = lightgbm.LGBMClassifier(n_estimators=5, min_child_samples=3, min_data_per_group=3, verbose=-1, n_jobs=1)
    model.fit(table[:200], y[:200], categorical_feature=told if told and seed % 2 else "auto")

    ours = opened(model.booster_, table.assign(y=y), tmp_path)
    np.testing.assert_allclose(ours.predictor.outputs(ours.inputs), model.predict_proba(table))
    reference = configured(ours.learner.sample, (), 0, 2).fit(ours.inputs[:200], y[:200])
    np.testing.assert_allclose(reference.predict_proba(ours.inputs), model.predict_proba(table))


def test_a_column_of_text_may_be_named_self(messages, tmp_path):
    table = messages(300).set_axis(["self", "y"], axis=1)
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(table["self"][:200], table.y[:200])
    ours = opened(model, table, tmp_path)
    np.testing.assert_allclose(ours.predictor.outputs(ours.inputs), model.predict_proba(table["self"]))
