import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from privguard.data import limits, load_dataset, load_split, match_names, name_key
from privguard.errors import InputError


@pytest.fixture
def visits():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "encounter_id": rng.permutation(10_000)[:200],
            "patient_nbr": rng.integers(1000, 1090, 200),
            "admission_type_id": rng.integers(1, 9, 200),
            "fnlwgt": rng.integers(10_000, 10_400, 200),
            "Ticket": [f"PC {number}" for number in rng.integers(0, 400, 200)],
            "remark": [f"seen on ward number {number}" for number in range(200)],
            "Outcome": rng.choice(["yes", "no"], 200),
        }
    )


def labelled(labels):
    return load_dataset(pd.DataFrame({"x": np.linspace(0, 1, len(labels)), "y": labels}), label="y")


def test_importing_needs_no_torch():
    code = "import sys, privguard.data; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_what_becomes_of_each_column(visits, tmp_path):
    visits.to_csv(tmp_path / "v.csv", index=False)
    data = load_dataset(tmp_path / "v.csv", label="outcome")
    assert (data.label, data.group, data.classes) == ("Outcome", "patient_nbr", ("no", "yes"))
    assert list(data.inputs) == ["admission_type_id", "fnlwgt"]
    pd.testing.assert_frame_equal(data.features, visits.drop(columns="Outcome"))
    np.testing.assert_array_equal(data.groups, pd.factorize(visits.patient_nbr)[0])
    assert all(title in "\n".join(data.notes) for title in visits)


def test_columns_by_number(visits):
    data = load_dataset(visits, label="7", group=2, drop=[1, "REMARK"])
    assert list(data.features) == ["patient_nbr", "admission_type_id", "fnlwgt", "Ticket"]
    assert (data.label, data.group) == ("Outcome", "patient_nbr")


@pytest.mark.parametrize("title", ["patient_nbr", "subject", "id", "visitor_id"])
def test_a_dropped_id_still_names_the_persons(visits, title, tmp_path):
    table = visits.rename(columns={"patient_nbr": title})
    table[120:].rename(columns=str.upper).to_csv(tmp_path / "rest.csv", index=False)
    split, _ = load_split(table[:120], tmp_path / "rest.csv", label=7, drop=title)
    for data in (load_dataset(table, label=7, drop=2), split):
        assert data.group == title and title not in data.features
        np.testing.assert_array_equal(data.groups, pd.factorize(visits.patient_nbr)[0])


def test_which_of_two_ids_names_the_persons_when_one_is_dropped(visits):
    pairs = np.arange(len(visits)) // 2
    assert load_dataset(visits.assign(store_id=pairs), label=7, drop="patient_nbr").group == "patient_nbr"
    data = load_dataset(visits.assign(user_id=pairs), label=7, drop="patient_nbr")
    assert data.group == "user_id"
    assert "can hide leakage" in "\n".join(data.notes)


@pytest.mark.parametrize("title", ["PatientID", "user id", "subject", "MRN", "id", "visitor_id", "customerid"])
def test_other_names_for_a_person(visits, title):
    assert load_dataset(visits.rename(columns={"patient_nbr": title}), label=7).group == title


def test_two_possible_persons_need_a_choice(visits):
    visits["user_id"] = visits.patient_nbr // 2
    with pytest.raises(InputError, match=r"patient_nbr, user_id.*--group"):
        load_dataset(visits, label=7)


def test_rows_that_name_nobody_are_not_one_person():
    table = pd.DataFrame({"who": ["a", None, "A ", "?", "?"], "x": 0.5, "y": [0, 1, 0, 1, 0]})
    assert load_dataset(table, label="y", group="who").groups.tolist() == [0, 1, 0, 2, 3]


def test_a_subset_is_seeded_and_takes_whole_persons(visits):
    first, again, other = (load_dataset(visits, label=7, records=50, seed=seed) for seed in (1, 1, 2))
    assert 40 < len(first) <= 50
    assert first.records_read == 200
    assert first.features.equals(again.features) and not first.features.equals(other.features)
    assert visits.patient_nbr.isin(first.features.patient_nbr).sum() == len(first)


def test_a_dataframe_keeps_the_values_that_a_model_saw():
    table = pd.DataFrame({"zip": ["01234", "99999"] * 2, "job": [" clerk", " cook"] * 2}, index=[9, 7, 5, 3])
    data = load_dataset(table, pd.Series([1, 0, 0, 1], index=table.index))
    pd.testing.assert_frame_equal(data.features, table.reset_index(drop=True))
    assert data.labels.tolist() == [1, 0, 0, 1]


def test_rows_with_no_label_are_counted():
    data = labelled(["High", None, "None", "?", " ", "High"])
    assert (len(data), data.classes) == (3, ("High", "None"))
    assert "3 of 6 rows" in "\n".join(data.notes)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["yes", "yes", " Yes", "yes.", "no", "no", "NO"], ("no", "yes")),
        (["Y", "Y", "y", "N"], ("N", "Y")),
        (["a", "A", "b", "B"], ("A", "a", "B", "b")),
        (["AA", "Aa", "aa"], ("AA", "Aa", "aa")),
        ([10.0, 2.0, -1.0], ("-1", "2", "10")),
        (["1", "1", "1.0", "0"], ("0", "1")),
        ([True, False], ("False", "True")),
    ],
)
def test_class_lists(labels, classes):
    data = labelled(labels)
    assert data.classes == classes
    assert data.labels.tolist() == match_names(labels, classes)


def test_name_keys():
    assert len({name_key(value) for value in (1, 1.0, "1", " 1.00", np.float32(1), np.int8(1))}) == 1
    assert len({name_key(value) for value in (1, 10, 0.1, -1, "1.5", "<=50K", ">50K")}) == 7
    assert name_key(" Blood_Type.") == name_key("blood  type")
    assert match_names(["aa", "AA", "B", "c"], ["Aa", "AA", "b"]) == [None, 1, 2, None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name the label column"),
        ({"label": "outcom"}, "Did you mean 'Outcome'"),
        ({"label": 0}, "1 to 7"),
        ({"label": 7, "drop": ["outcome"]}, "is the label"),
        ({"label": "encounter_id", "task": "classification"}, "continuous or like an identifier"),
        ({"label": 7, "drop": [3, 4, 6]}, "no column to learn from"),
        ({"label": 7, "records": 0}, "at least 2"),
        ({"label": 7, "y": np.arange(200) % 2}, "once"),
    ],
)
def test_bad_options(visits, options, message):
    with pytest.raises(InputError, match=message):
        load_dataset(visits, **options)


def test_bad_cells(visits):
    with pytest.raises(InputError, match="infinite"):
        load_dataset(visits.assign(ratio=np.inf), label=7)
    with pytest.raises(InputError, match="nested"):
        load_dataset(visits.assign(tags=[[1]] * 200), label=7)


@pytest.mark.parametrize("limit", ["MAX_RECORDS", "MAX_COLUMNS", "MAX_VALUES"])
def test_limits(visits, tmp_path, monkeypatch, limit):
    visits.to_csv(tmp_path / "v.csv", index=False)
    visits.to_parquet(tmp_path / "v.parquet")
    monkeypatch.setattr(limits, limit, 5)
    for source in (visits, tmp_path / "v.csv", tmp_path / "v.parquet", (np.eye(8), np.arange(8))):
        with pytest.raises(InputError, match="limit"):
            load_dataset(source)


def test_unknown_sources(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'mnist'"):
        load_dataset("minst")
    with pytest.raises(InputError, match="no file"):
        load_dataset(tmp_path / "absent.csv")


def test_a_split_in_the_style_of_adult(tmp_path):
    (tmp_path / "a.data").write_text("39, State-gov, 7, <=50K\n50, ?, 8, >50K\n" * 3)
    (tmp_path / "a.test").write_text("|1x3 Cross validator\n" + "25, Private, V7, <=50K.\n" * 4 + "\n")
    data, member = load_split(tmp_path / "a.data", tmp_path / "a.test", label=4)
    assert data.classes == ("<=50K", ">50K")
    assert member.tolist() == [True] * 6 + [False] * 4
    assert data.features.iloc[[1, -1]].to_numpy().tolist() == [[50, "?", "8"], [25, "Private", "V7"]]


def test_a_split_has_one_set_of_columns_and_persons(visits, tmp_path):
    visits[120:].iloc[:, ::-1].rename(columns=str.upper).assign(extra=1).to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(InputError, match="Only the non-members have: extra"):
        load_split(visits[:120], tmp_path / "b.csv", label=7)
    data, member = load_split(visits[:120], tmp_path / "b.csv", label=7, drop=["extra", "remark"])
    whole = load_dataset(visits, label=7, drop="remark")
    pd.testing.assert_frame_equal(data.features, whole.features)
    np.testing.assert_array_equal([data.groups, data.labels], [whole.groups, whole.labels])
    assert member.sum() == 120


def test_row_numbers_that_start_again_are_not_persons():
    side = pd.DataFrame({"id": range(40), "x": np.linspace(0, 1, 40), "y": [0, 1] * 20})
    data, _ = load_split(side, side.assign(x=2.5), label="y")
    assert (data.group, data.left_out) == (None, ("id",))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ((np.ones((2, 3)), [0, 1]), "shape"),
        ((np.eye(2), ["no", "yes"]), "no class in common"),
        ((pd.DataFrame(np.eye(2)), [0, 1]), "only one is a table"),
    ],
)
def test_sides_that_do_not_fit(other, message):
    with pytest.raises(InputError, match=message):
        load_split((np.eye(2), [0, 1]), other)
