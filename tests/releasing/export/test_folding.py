from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

from privguard.data import Categorical, Dataset, Encoder, Numeric
from privguard.errors import InputError
from privguard.releasing.export import exported, exporter_named
from privguard.training.dp.trees import EDGES, Trees
from tests.production import predict_each
from tests.releasing.export.exporting import answers, check, trained, written

FORMATS = ("lightgbm", "xgboost")
PRIVATE = {"defense": "dp-trees:epsilon=50:trees=12"}
ENCODER = Encoder(
    columns=[
        Numeric(name="net worth", center=40.3, scale=0.37, flag_missing=True),
        Categorical(name="job", values=("HS-grad", "cook", "Zürich", *(f"job {number}" for number in range(12)))),
        Numeric(name="plain"),
        Categorical(name="code", values=("3", "11", "-2")),
        Categorical(name="unseen", values=()),
    ]
)


@pytest.fixture(scope="module")
def table(people):
    table = people(1500)
    table = table.assign(age=table.age.mask(table.index % 7 == 0), job=table.job.mask(table.index % 5 == 0))
    return table.assign(town=table.town.str.lower(), tall=table.index % 3 == 0, old=table.age > 40)


@pytest.fixture(scope="module")
def private(table):
    """For two classes, several classes, a number, and several labels."""
    labels = [{"label": "income"}, {"label": "town"}, {"label": "hours", "task": "regression"}]
    return [trained(table, **PRIVATE, **label) for label in [*labels, {"label": ["tall", "old"]}]]


def raw_rows(rng, count=400):
    """With gaps, strangers, other spellings and far outliers."""
    jobs = [*ENCODER.columns[1].values, " HS-grad", "COOK", " Cook", "stranger", "?", None]
    rows = {
        "net worth": np.round(40 + rng.standard_cauchy(count) ** 3, 1).clip(-1e6, 1e6),
        "job": rng.choice(np.array(jobs, object), count),
        "plain": rng.integers(-3, 4, count) * rng.choice([1, 0.1, 100], count),
        "code": pd.Categorical(rng.choice([3, 11, -2, 5], count)),
        "unseen": rng.choice(["a", "b"], count),
    }
    rows = pd.DataFrame(rows)
    return rows.mask(rng.random(rows.shape) < 0.1)


def with_random_trees(bundle, rows, rng):
    """Half of the thresholds stand exactly at a row's value, and half on the grid of dp-trees."""
    inputs = ENCODER.transform(rows)
    columns = rng.choice([*range(inputs.shape[1]), *[0, 18] * 8], (40, 7))
    at_rows = inputs[rng.integers(len(rows), size=columns.shape), columns]
    thresholds = np.where(rng.random(columns.shape) < 0.5, at_rows, rng.choice(EDGES, columns.shape))
    values = rng.normal(0, 0.3, (40, 8, bundle.model.values.shape[2]))
    predictor = replace(bundle.predictor, model=Trees(columns, thresholds, values, bundle.model.settings))
    return replace(bundle, predictor=predictor, manifest=bundle.manifest.model_copy(update={"encoder": ENCODER}))


def test_any_trees_answer_from_raw_columns_as_they_do_behind_the_encoder(private, tmp_path):
    asked, expected = [], []
    for seed, (bundle, _) in enumerate(private):
        rng = np.random.default_rng(seed)
        rows = raw_rows(rng)
        bundle = with_random_trees(bundle, rows, rng)
        for name in FORMATS:
            records = Dataset("rows", rows, np.zeros(len(rows)), ())
            asked.append((written(exporter_named(name), bundle, records, tmp_path / str(seed)), rows))
            expected.append(answers(bundle, rows))
    for (path, _), given, wanted in zip(asked, predict_each(asked), expected, strict=True):
        np.testing.assert_allclose(given, wanted, rtol=1e-5 if path.suffix == ".json" else 1e-11, atol=1e-12)


@pytest.mark.parametrize("label", ["income", "town", "hours"])
def test_the_built_in_boosting_is_folded_too(table, tmp_path, label):
    table.to_csv(tmp_path / "people.csv", index=False)
    options = {"label": label, "model": "boosting", "defense": "hyperparameter:max_iter=4"}
    check(exporter_named("xgboost"), tmp_path / "people.csv", **options)
    bundle, held_out = trained(tmp_path / "people.csv", **options)
    assert all(exported(exporter_named(name), bundle, held_out) for name in FORMATS)


@pytest.mark.parametrize("name", FORMATS)
def test_a_missing_category_and_an_unknown_one_must_share_a_slot(private, name):
    bundle, held_out = private[0]
    rng = np.random.default_rng(0)
    strangers = replace(held_out, features=held_out.features.assign(job="stranger"))
    encoder = Encoder(columns=[Categorical(name="job", values=("", "cook"))])

    def behind(encoder):
        columns = np.arange(12)[:, None] % encoder.shape[0]
        trees = Trees(columns, np.full((12, 1), 0.5), rng.normal(size=(12, 2, 1)), bundle.model.settings)
        manifest = bundle.manifest.model_copy(update={"encoder": encoder})
        return replace(bundle, manifest=manifest, predictor=replace(bundle.predictor, model=trees))

    exporter = exporter_named(name)
    assert exported(exporter, behind(exporter.expressible(encoder)), strangers)
    with pytest.raises(InputError, match="answers otherwise"):
        exported(exporter, behind(encoder), strangers)


def test_only_the_originals_columns_and_their_order_are_taken_from_it(private, table, tmp_path):
    bundle, held_out = private[0]
    inputs = table.drop(columns="income").assign(unread=1.0).iloc[:, ::-1]
    inputs = inputs.astype({"job": "category", "town": "category"})

    def original(inputs):
        return lightgbm.LGBMClassifier(n_estimators=2, verbose=-1).fit(inputs, table.income)

    path = written(exporter_named("lightgbm", original(inputs)), bundle, held_out, tmp_path)
    np.testing.assert_allclose(lightgbm.Booster(model_file=path).predict(inputs), bundle.predict_proba(inputs)[:, 1])
    other = inputs.assign(age=-inputs.age, job=inputs.job.cat.rename_categories(lambda job: f"secret {job}"))
    assert exporter_named("lightgbm", original(other)).write(bundle) == {"model.txt": path.read_bytes()}


def test_an_array_needs_no_names_and_contributions_add_up(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(300, 3))
    options = {"model": "boosting", "defense": "hyperparameter:max_iter=4"}
    bundle, held_out = trained(inputs, inputs.sum(axis=1), **options)
    text, document = (written(exporter_named(name), bundle, held_out, tmp_path) for name in FORMATS)
    rows = held_out.features
    for contributions in (
        lightgbm.Booster(model_file=text).predict(rows, pred_contrib=True),
        xgboost.Booster(model_file=document).predict(xgboost.DMatrix(rows), pred_contribs=True),
    ):
        np.testing.assert_allclose(contributions.sum(axis=1), bundle.predict(rows), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "extra", "options", "reason"),
    [
        ("lightgbm", {"born": pd.date_range("2001-01-01", periods=1500)[::-1]}, {}, "dates nor free text, as in born"),
        ("xgboost", {}, {"text": "town"}, "dates nor free text, as in town"),
        ("xgboost", {"a<b": np.arange(1500) % 9}, {}, "cannot take these columns"),
        ("lightgbm", {}, {"defense": "rounding"}, "rounding changes the answers"),
        ("catboost", {}, {}, "Use --format onnx"),
    ],
)
def test_what_cannot_be_folded_is_refused_before_training(table, name, extra, options, reason):
    with pytest.raises(InputError, match=reason):
        check(exporter_named(name), table.assign(**extra), label="income", model="random-boosting", **options)
