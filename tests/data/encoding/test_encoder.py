import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privguard.data import Categorical, Date, Encoder, Numeric, read_table
from privguard.errors import InputError

TEXT = """age,job,test,seen,smoker,code
30, clerk,None,2024-01-02,true,250.10
?, cook,High,2024-03-25,false,V57
50, ?,None,,,38
41, Clerk,Low,2023-12-31,true,?
"""


def fitted(table):
    return Encoder.fit(table, np.arange(len(table)))


def test_statistics_come_from_the_given_rows_alone():
    table = pd.DataFrame({"n": [2, 4, 1000, np.nan], "t": ["a", "a", "secret", None]})
    assert Encoder.fit(table, np.array([0, 1])).columns == [
        Numeric(name="n", center=3, scale=1, flag_missing=False, decimal="."),
        Categorical(name="t", values=("a",)),
    ]


def test_an_encoder_built_by_hand():
    encoder = Encoder(
        columns=[Numeric(name="n", center=10, scale=2, flag_missing=True), Categorical(name="t", values=("a", "A"))]
    )
    out = encoder.transform(pd.DataFrame({"extra": 0, " T": ["a", "A", "z"], "N": [14, None, 10]}))
    assert out.dtype == np.float32
    assert out.tolist() == [[2, 0, 1, 0, 0], [0, 1, 0, 1, 0], [0, 0, 0, 0, 1]]


def test_a_record_encodes_alike_from_any_reader_in_any_company(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text(TEXT)
    table = read_table(path)
    encoder = Encoder.model_validate_json(fitted(table).model_dump_json())
    assert encoder == fitted(table)
    assert (
        " ".join(column.kind for column in encoder.columns)
        == "numeric categorical categorical date numeric categorical"
    )
    expected = encoder.transform(table)
    np.testing.assert_array_equal(encoder.transform(pd.read_csv(path)), expected)
    header, *lines = TEXT.splitlines()
    for line, row in zip(lines, expected, strict=True):
        path.write_text(f"{header}\n{line}\n")
        for alone in (read_table(path, header=1), pd.read_csv(path)):
            np.testing.assert_array_equal(encoder.transform(alone), [row])


def test_zero_one_columns_pass_and_others_are_standardised():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.integers(0, 2, 50), rng.normal(1e6, 3, 50), rng.normal(0, 1e200, 50)])
    out = fitted(x).transform(x)
    np.testing.assert_array_equal(out[:, 0], x[:, 0])
    np.testing.assert_allclose([out[:, 1:].mean(0), out[:, 1:].std(0)], [[0, 0], [1, 1]], atol=1e-5)


@pytest.mark.parametrize("constant", [0, 0.1, 5000])
def test_a_constant_column_is_neither_zeroed_nor_blown_up(constant):
    x = np.array([[constant]] * 7 + [[constant + 1], [1e9], [1e30]])
    out = Encoder.fit(x, np.arange(7)).transform(x)[6:, 0]
    assert (np.diff(out) > 0).all() and out.max() < 100


def test_categories_are_capped():
    table = pd.DataFrame({"t": [f"v{number}" for number in range(3000)] + ["v2999"]})
    encoder = fitted(table)
    assert encoder.shape == (101,) and encoder.columns[0].values[0] == "v2999"
    assert (encoder.transform(table).sum(axis=1) == 1).all()


def test_a_stray_word_does_not_turn_a_measurement_into_categories():
    table = pd.DataFrame({"n": [*map(str, range(30)), "refused"]})
    [column] = fitted(table).columns
    assert (column.center, column.flag_missing) == (pytest.approx(14.5), True)


def test_images():
    pixels = np.random.default_rng(0).integers(0, 256, (4, 1, 5, 5), dtype=np.uint8)
    encoder = Encoder.model_validate_json(fitted(pixels).model_dump_json())
    np.testing.assert_array_equal(encoder.transform(pixels), (pixels / 255).astype(np.float32), strict=True)
    np.testing.assert_array_equal(encoder.transform(pixels * 2.0), pixels * 2.0)
    with pytest.raises(InputError, match=r"\(1, 5, 5\)"):
        encoder.transform(pixels[:, :, :4])


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (pd.DataFrame({"other": [1]}), "needs: age"),
        (np.ones((1, 2)), "takes 1 features"),
    ],
)
def test_rows_that_do_not_fit(features, message):
    with pytest.raises(InputError, match=message):
        Encoder(columns=[Numeric(name="age")]).transform(features)


CELLS = st.one_of(
    st.sampled_from([None, "", "?", "refused", "true", True, 1, 1.234, "1.234", "1,234", "1,5", "0.5", "(3)", "1e999"]),
    st.sampled_from(["01/02/2024", "25/03/2024", "03/25/2024", "9999-12-31", "2024-01-02 03:04", "3 May 2024"]),
    st.sampled_from(["2024-01-02T03:04:05.123456789+05:00", "1/2/24 3:04 pm", pd.Timestamp("2024-01-02")]),
    st.text("0123456789.,-/: e$", max_size=8),
)


@pytest.mark.parametrize(
    ("column", "usual"),
    [
        (Numeric(name="a", decimal=".", flag_missing=True), "7"),
        (Numeric(name="a", decimal=",", flag_missing=True), "7"),
        (Numeric(name="a", flag_missing=True), "7"),
        *((Date(name="a", order=order, flag_missing=True), "2020-01-01") for order in ("ymd", "dmy", "mdy")),
        (Categorical(name="a", values=("1", "true", "1.234", "")), "7"),
    ],
)
@given(cells=st.lists(CELLS, min_size=2, max_size=4))
def test_no_cell_changes_how_another_is_encoded(column, usual, cells):
    def encoded(cells):
        return Encoder(columns=[column]).transform(pd.DataFrame({"a": [usual, *cells]}, dtype=object))[1:]

    np.testing.assert_array_equal(encoded(cells), [encoded([cell])[0] for cell in cells])


def test_the_stored_reading_settles_unclear_cells():
    numbers = pd.Series(["1,234", "1.234", 1.234, "0,5", "0.5", "true"])
    assert Numeric(name="a", decimal=",").read(numbers).tolist() == [1.234, 1234, 1.234, 0.5, 0.5, 1]
    assert Numeric(name="a", decimal=".").read(numbers).tolist() == [1234, 1.234, 1.234, 0.5, 0.5, 1]
    dates = pd.Series(["01/02/1970", "13/01/1970", "1970-01-02T12:00-06:00", "2 Jan 1970 6:00 PM"])
    for order, unclear in {"dmy": 31, "mdy": 1, "ymd": np.nan}.items():
        np.testing.assert_array_equal(Date(name="a", order=order).read(dates), [unclear, 12, 1.75, 1.75])


@pytest.mark.parametrize(
    ("unstored", "other", "cells", "value"),
    [
        (Numeric(name="a"), {"decimal": "."}, ["1,250", *["0,5"] * 5], 1.25),
        (Date(name="a"), {"order": "dmy"}, ["01/02/1970", *["01/13/1970"] * 5], 1),
    ],
)
def test_rows_written_another_way_are_refused_unless_no_reading_is_stored(unstored, other, cells, value):
    table = pd.DataFrame({"a": cells})
    assert Encoder(columns=[unstored]).transform(table)[0, 0] == value
    with pytest.raises(InputError, match="two ways"):
        Encoder(columns=[unstored.model_copy(update=other)]).transform(table)


def test_unscaled_passes_plain_numbers():
    table = pd.DataFrame({"token": [3, 50_000, 7], "dose": ["1,5", "2", "300"]})
    encoder = Encoder.model_validate_json(fitted(table).unscaled().model_dump_json())
    assert encoder.transform(table.assign(dose=["1,5", None, "300"])).tolist() == [[3, 1.5], [50_000, 0], [7, 300]]
    for cells in (["a", "b", "a"], ["2024-01-02"] * 3, [1, None, 2]):
        assert fitted(table.assign(other=cells)).unscaled() is None
