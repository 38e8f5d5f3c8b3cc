import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder

import privguard


def audited(table, *steps, encoders=()):
    encode = make_column_transformer((OneHotEncoder(), ["job", "town"]), *encoders, remainder=StandardScaler())
    model = make_pipeline(encode, *steps, LogisticRegression()).fit(
        table[:800].drop(columns="income"), table.income[:800]
    )
    return privguard.audit(model, table[:800], table[800:], label="income", models=0, attack="loss", progress=False)


def test_ids_in_an_encoder_are_named_by_place_and_never_by_value(people):
    accounts = [f"A{number:07d}" for number in np.random.default_rng(0).choice(10**7, 1200, replace=False)]
    report = audited(people(1200).assign(account=accounts), encoders=[(TargetEncoder(), ["account"])])
    assert "800 members (in columntransformer.targetencoder.categories_)" in report.beyond_queries
    assert not any(account in report.model_dump_json() for account in accounts)
    assert "categories_" in str(privguard.gate(report, max_tpr="50%"))


def test_rows_in_a_feature_map_are_found_as_that_step_saw_them(people):
    report = audited(people(1200), Nystroem(n_components=50, random_state=0))
    assert "the rows of 50 members (in nystroem.components_)" in report.beyond_queries


def test_an_ordinary_pipeline_and_an_ordinary_bundle_hold_no_records(people, tmp_path):
    assert audited(people(1200)).beyond_queries is None
    privguard.train(people(1200), label="income", epochs=3, out=tmp_path, progress=False)
    assert privguard.audit(tmp_path, models=0, attack="loss", progress=False).beyond_queries is None
