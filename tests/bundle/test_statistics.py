import io
from functools import cache

import numpy as np
import pandas as pd
import pytest

import privguard
from privguard.bundle.holdout import assign_roles
from privguard.bundle.statistics import learn_privately
from privguard.data import load_dataset
from privguard.data.encoding.declared import Declared
from privguard.data.encoding.preprocessor import Preprocessor
from privguard.progress import Progress
from privguard.settings.train import TrainSettings
from privguard.training.recipe import PrivacyPlan

ROWS = 2000
ODD_CELLS = ["1,5", "0.5", "refused", "true", "", "03/25/2024", "01/02/2024", "2024-01-02T03:04+05:00", "1e30", "7"]


@cache
def written_table():
    """As text. Its last rows are twins of its first, and a few are twins only if the dose is read as a number."""
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=ROWS), "D")
    table = pd.DataFrame(
        {
            "dose": [f"{value:.3f}" for value in rng.uniform(1, 9, ROWS)],
            "age": rng.integers(20, 80, ROWS).astype(str),
            "seen": days.strftime("%d/%m/%Y"),
            "born": days.strftime("%Y-%m-%d"),
            "smoker": rng.choice(["True", "False"], ROWS),
            "job": rng.choice(["clerk", "cook"], ROWS),
            "nothing": "",
            "y": rng.choice(["no", "yes", "unknown"], ROWS),
        }
    )
    table = pd.concat([table, table[:10], table[10:20].assign(dose=table["dose"][10:20] + "0")], ignore_index=True)
    return table.assign(line=np.arange(len(table)).astype(str))


def release(source, held_out=None):
    """The roles, the encoder and the model's inputs, under fixed noise."""
    dataset = load_dataset(source, label="y")
    roles = assign_roles(dataset, True, False, TrainSettings(), Declared(), np.random.default_rng(0))
    held_out = np.append(roles[: ROWS + 20] == "non-member", [held_out] * (len(dataset) - ROWS - 20)).astype(bool)
    plan = PrivacyPlan(sample_rate=0.1, steps=1, noise_multiplier=1, clip=1, delta=1e-5, epsilon=8, accountant="prv")
    plan = plan.model_copy(update={"budget": 8})
    preprocessor, rng = Preprocessor(dataset, encoded=True), np.random.default_rng(0)
    known = learn_privately(preprocessor, held_out, plan, Declared(), TrainSettings(), Progress(False), rng)
    return roles, known.encoder, known.encoder.transform(known.dataset.inputs)


@pytest.fixture(scope="module", params=["file", "pandas"])
def source(request, tmp_path_factory):
    file = tmp_path_factory.mktemp(request.param) / "t.csv"

    def source(rows):
        rows.to_csv(file, index=False)
        return file if request.param == "file" else pd.read_csv(file)

    return source


@pytest.fixture(scope="module")
def usual(source):
    return release(source(written_table()))


@pytest.mark.parametrize("shift", range(len(ODD_CELLS)))
def test_one_record_changes_no_reading_and_no_other_row(shift, source, usual):
    """Over the shifts, every column meets every odd cell."""
    table = written_table()
    odd = pd.DataFrame([np.roll(ODD_CELLS, shift)[: table.shape[1]]], columns=table.columns)
    odd["y"] = "unknown" if shift % 2 else "yes"
    roles, encoder, inputs = usual
    assert [column.name for column in encoder.columns][:6] == ["dose", "age", "seen", "born", "smoker", "job"]
    neighbour = source(pd.concat([table, odd]))
    other_roles, other_encoder, other_inputs = release(neighbour, held_out=False)
    np.testing.assert_array_equal(other_roles[:-1], roles)
    assert other_encoder == encoder
    np.testing.assert_array_equal(other_inputs[:-1], inputs)

    # Held out, the record is in the noisy sums, and moves only those.
    counted = release(neighbour, held_out=True)[1]
    for column, other in zip(encoder.columns[:6], counted.columns, strict=False):
        reading = {"name", "kind", "decimal", "order"}
        assert other.model_dump(include=reading) == column.model_dump(include=reading)


@pytest.mark.parametrize("defense", ["none", "dp-sgd:epsilon=8:epochs=2"])
def test_a_bundle_reads_a_stray_comma_alike_in_training_prediction_and_audit(defense, tmp_path):
    table = written_table().copy()
    table["y"] = table["dose"] > "5"
    table.loc[ROWS // 2, "dose"] = "1,5"
    table.to_csv(tmp_path / "t.csv", index=False)
    privguard.train(tmp_path / "t.csv", label="y", defense=defense, out=tmp_path / "m", progress=False)
    bundle = privguard.load(tmp_path / "m")
    assert bundle.manifest.encoder.columns[0].center == pytest.approx(5, rel=0.2)
    encoded = bundle.encode(tmp_path / "t.csv")
    np.testing.assert_array_equal(encoded[:9], bundle.encode(pd.read_csv(io.StringIO(table[:9].to_csv(index=False)))))
    member = pd.read_csv(tmp_path / "m/private/rows.csv")["role"] == "member"
    np.testing.assert_array_equal(encoded[member], bundle.encode(tmp_path / "m/private/members.parquet"))


def test_one_word_among_numbered_labels_cannot_bring_unlabelled_rows_into_a_dp_bundle(people, tmp_path):
    table = people(1500).assign(income=["0", "1", "unknown"] * 500)
    options = {"label": "income", "defense": "dp-sgd:epsilon=8:epochs=2", "progress": False}
    table.loc[0, "income"] = "other"
    with pytest.raises(privguard.InputError, match="too rare to name"):
        privguard.train(table, **options)
    (tmp_path / "schema.toml").write_text('classes = ["0", "1", "unknown", "other"]')
    with pytest.raises(privguard.InputError, match="may mean that a label is missing"):
        privguard.train(table, schema_file=tmp_path / "schema.toml", **options)
