import numpy as np
import pandas as pd
import pytest

import privguard

DP = {"label": "income", "defense": "dp-sgd:epsilon=8:epochs=2", "progress": False}


@pytest.fixture
def oversampled(people):
    table = people(2000)
    table = pd.concat([table, table[table["income"] == "high"]], ignore_index=True)
    return table.assign(id=np.arange(len(table)))


def test_copies_are_refused_until_only_the_first_is_kept(oversampled, tmp_path):
    with pytest.raises(privguard.InputError, match=r"'high'.*oversampling.*Use --one-row-per-person to"):
        privguard.train(oversampled, **DP)
    privacy = privguard.train(oversampled, **DP, one_row_per_person=True, out=tmp_path).manifest.privacy
    assert "one record with all its copies" in privacy.text
    unused = pd.read_csv(tmp_path / "private/rows.csv")["role"] == "unused"
    np.testing.assert_array_equal(unused, oversampled.index >= 2000)


@pytest.mark.parametrize("one_row", [False, True])
def test_a_fresh_person_for_each_copy_is_refused(oversampled, one_row):
    with pytest.raises(privguard.InputError, match="--one-row-per-person without --group"):
        privguard.train(oversampled, **DP, group="id", one_row_per_person=one_row)


def test_a_fresh_number_under_any_name_must_be_dropped(oversampled):
    with pytest.raises(privguard.InputError, match="--drop line"):
        privguard.train(oversampled.rename(columns={"id": "line"}), **DP, one_row_per_person=True)


def test_identical_rows_may_be_declared_different_people(oversampled, tmp_path):
    (tmp_path / "schema.toml").write_text("distinct_people = true")
    privacy = privguard.train(oversampled, **DP, schema_file=tmp_path / "schema.toml").manifest.privacy
    assert "declared to be different people" in privacy.text
    with pytest.raises(privguard.InputError, match="needs --group"):
        privguard.train(oversampled, **DP, schema_file=tmp_path / "schema.toml", one_row_per_person=True)


def test_one_repeat_cannot_choose_the_person_column(people):
    with pytest.raises(privguard.InputError, match="Give --group patient_id"):
        privguard.train(people(500).assign(patient_id=np.r_[0, :499]), **DP, one_row_per_person=True)
