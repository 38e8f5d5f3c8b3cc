import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privguard.data import load_dataset, read_table
from privguard.errors import InputError

rng = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "age": rng.integers(18, 90, 30),
        "score": rng.normal(size=30).round(2),
        "city": rng.choice(["Zürich", "São Paulo", "York, UK"], 30),
        "outcome": rng.choice(["yes", "no"], 30),
    }
)
TEXT = CLEAN.to_csv(index=False, lineterminator="\n")
HEADER, BODY = TEXT.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return read


FORMS = {
    "clean": TEXT,
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "pipes": CLEAN.to_csv(index=False, sep="|"),
    "spaces": CLEAN.to_csv(index=False, sep=" "),
    "decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "windows": TEXT.replace("\n", "\r\n").encode("cp1252"),
    "old mac": TEXT.replace("\n", "\r"),
    "utf-16": TEXT.encode("utf-16"),
    "title": "Export of Monday, 3 May\n\n" + TEXT,
    "title with figures": "Export, 2024, 5\n" + TEXT,
    "padded title": "Export,,,\nBy:,someone,,\n,,,\n" + TEXT,
    "row above the header": ",X1,X2,Y\n" + TEXT,
    "units below the header": f"{HEADER}\nyears,points,,\n{BODY}",
    "rule below the header": f"{HEADER}\n-,-,---,-\n{BODY}",
    "empty rows": TEXT.replace("\n", "\n\n,,,\n"),
    "stray spaces": CLEAN.to_csv(index=False, sep=";", quoting=1).replace(";", " ; "),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "remark below": TEXT + "Source: a survey\n",
    "padded remark below": TEXT + "Source: a survey,,,\n",
    "total": TEXT + "Total,3.5,,\n",
    "header again": TEXT + HEADER + "\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_untidy_text_reads_as_the_clean_table(read, form):
    pd.testing.assert_frame_equal(read(FORMS[form]), CLEAN)


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed(read, suffix, codec):
    packed = codec.compress(TEXT.encode())
    pd.testing.assert_frame_equal(read(packed, f"t[1].csv.{suffix}"), CLEAN)
    with pytest.raises(InputError, match="whole"):
        read(packed[:-20], f"cut.csv.{suffix}")


def test_zip_parquet_and_workbook(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", TEXT)
    CLEAN.to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"About": ["A survey"]}).to_excel(book, sheet_name="Notes", index=False)
        CLEAN.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    for name in ("t.zip", "t.parquet", "t.XLSX"):
        pd.testing.assert_frame_equal(read_table(tmp_path / name), CLEAN)


def test_several_tables_in_one_file_are_refused(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book, zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        for name in ("train", "test"):
            CLEAN.to_excel(book, sheet_name=name, index=False)
            archive.writestr(f"{name}.csv", TEXT)
    for name in ("t.xlsx", "t.zip"):
        with pytest.raises(InputError, match=r"train.*test"):
            read_table(tmp_path / name)


def test_headerless_columns_go_by_number(read):
    pd.testing.assert_frame_equal(read("|a title\n" + BODY), CLEAN.set_axis(list("1234"), axis=1))


def test_a_first_record_with_a_word_among_numbers_is_not_a_header(read):
    assert len(read("refused,0.5,Zürich,yes\n" + BODY)) == 31


def test_tables_of_words_alone(read):
    body = "red,round,good\nblue,flat,bad\n" * 10
    assert read(body).shape == (20, 3)
    assert list(read("colour,form,verdict\n" + body)) == ["colour", "form", "verdict"]


def test_columns_named_by_position(read):
    table = pd.DataFrame(np.random.default_rng(0).random((20, 6)))
    assert read(table.to_csv(index=False)).shape == (20, 6)


def test_a_doubtful_first_line_needs_the_option_or_the_label(read, tmp_path):
    text = "2019,2020,kind\n" + "5,6,a\n7,8,b\n" * 10
    with pytest.raises(InputError, match="--header 1, or --header 0"):
        read(text)
    assert (len(read(text, header=1)), len(read(text, header=0))) == (20, 21)
    assert len(load_dataset(tmp_path / "t.csv", label="kind")) == 20


def test_a_separator_inside_every_record_does_not_win(read):
    assert list(read("tags,n,y\n" + "a;b,1,u\nc;d,2,v\n" * 10)) == ["tags", "n", "y"]


def test_a_doubtful_comma_needs_the_option_or_another_column(read):
    text = "a;b\n1,234;x\n17;y\n"
    with pytest.raises(InputError, match=r"'1,234'.*--decimal"):
        read(text)
    assert list(read(text, decimal=",").a) == [1.234, 17]
    assert list(read(text, decimal=".").a) == [1234, 17]
    assert list(read("a;b\n1,234;0,5\n1.700;2\n").a) == [1.234, 1700]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("1,234.5", 1234.5),
        ("1\u00a0234.5", 1234.5),
        ("$12", 12),
        ("-$12", -12),
        ("12 %", 12),
        ("(3.5)", -3.5),
        ("3.5-", -3.5),
        ("\u22123", -3),
        ("+1E+3", 1000),
        ("\uff11\uff12", 12),
        ("-inf", -np.inf),
        ("?", np.nan),
        ("#N/A", np.nan),
    ],
)
def test_spellings_of_a_number(read, cell, value):
    np.testing.assert_equal(read(f"a;b\n0.5;x\n{cell};x\n").a.to_numpy(), [0.5, value])


def test_floats_round_trip(read):
    rng = np.random.default_rng(1)
    values = rng.normal(size=(500, 2)) * 10.0 ** rng.integers(-300, 300, (500, 2))
    np.testing.assert_array_equal(read(pd.DataFrame(values, columns=["p", "q"]).to_csv(index=False)), values)


def test_text_keeps_its_words_and_long_ids_their_digits(read):
    table = read("t,n,id\n?,1,12345678901234567890\nNone,2,12345678901234567891\n Mixed Case ,3,\n,4,5\n")
    assert table.t.fillna("missing").tolist() == ["?", "None", "Mixed Case", "missing"]
    assert table.id.nunique() == 3


def test_a_code_far_down_makes_the_column_text(read):
    assert read("code,y\n" + "250.10,a\n" * 5000 + "V57,b\n").code.iloc[[0, -1]].tolist() == ["250.10", "V57"]


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%m/%d/%Y %I:%M %p"])
def test_dates(read, form):
    days = pd.to_datetime(["2024-01-02", "2024-03-25"])
    assert list(read("day,y\n" + "".join(f"{day:{form}},a\n" for day in days)).day) == list(days)


def test_unclear_dates_are_not_guessed(read):
    assert list(read("day,y\n01/02/2024,a\n03/04/2024,b\n").day) == ["01/02/2024", "03/04/2024"]


def test_blank_and_repeated_names_follow_pandas(read, tmp_path):
    assert list(read(",a,a\n1,2,3\n4,5,6\n")) == list(pd.read_csv(tmp_path / "t.csv"))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "empty"),
        (HEADER, "t.csv", "no records"),
        (TEXT + "1,2,3,4,5\n", "t.csv", "Line 32 of t.csv has 5 cells"),
        (TEXT + '1,2,"Oslo,no\n3,4,Oslo,no\n', "t.csv", "Line 32.*quotation"),
        (bytes(range(256)), "t.csv", "not a text table"),
        (TEXT, "t.parquet", "as Parquet"),
        (TEXT, "t.xlsx", "as a workbook"),
    ],
    ids=["empty", "header only", "long row", "open quote", "binary", "parquet", "xlsx"],
)
def test_broken_files(read, content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_class_numbers_as_names(read):
    assert list(read("label,0,1,2\n1,0.2,0.7,0.1\n0,0.5,0.25,0.25\n")) == ["label", "0", "1", "2"]
    with pytest.raises(InputError, match="--header"):
        read("refused,7,3\n1,2,5\n4,8,6\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@given(data=st.data(), rows=st.sampled_from([1, 30, 300]))
def test_text_is_read_as_it_was_encoded(encoding, tmp_path_factory, data, rows):
    signs = "≤≥→€£Ãé中ж😀" if encoding != "cp1252" else "€£Ãéüß"
    letters = st.characters(codec=encoding, categories=["L", "S"], min_codepoint=128) | st.sampled_from(signs)
    # A lone é is never valid UTF-8, so the Windows file cannot be taken for it.
    word = data.draw(st.text(letters, min_size=1, max_size=3)) + ("50K é" if encoding == "cp1252" else "50K")
    path = tmp_path_factory.mktemp("text") / "t.csv"
    path.write_bytes(("age,income\n" + f"31,{word}\n47,>50K\n" * rows).encode(encoding))
    assert list(read_table(path, header=1).income) == [word, ">50K"] * rows
