import pandas as pd
import pyreadstat
import pytest

from privguard import InputError
from privguard.data import fingerprint, load_dataset

TABLE = pd.DataFrame(
    {"age": [31.5, None, 47.25, 60.0] * 5, "job": ["cook", "nurse"] * 10, "ill": ["no", "no", "yes", "no"] * 5}
)


def arff(table, path):
    head = "% a remark, with a comma\n@relation t\n@attribute 'age' real\n@attribute job {cook, nurse}\n"
    path.write_text(f"{head}@attribute ill {{no,yes}}\n@data\n{table.to_csv(index=False, header=False, na_rep='?')}")


WRITERS = {
    "arff": arff,
    "dta": lambda table, path: table.to_stata(path, write_index=False),
    "sav": pyreadstat.write_sav,
    "xpt": lambda table, path: pyreadstat.write_xport(table, path, file_format_version=5),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_gives_the_same_records(suffix, tmp_path):
    WRITERS[suffix](TABLE, tmp_path / f"t.{suffix}")
    assert fingerprint(load_dataset(tmp_path / f"t.{suffix}", label=3)) == fingerprint(load_dataset(TABLE, label="ill"))


@pytest.mark.parametrize("suffix", [*WRITERS, "sas7bdat"])
def test_a_file_of_another_format_is_refused(suffix, tmp_path):
    TABLE.to_csv(tmp_path / f"t.{suffix}")
    with pytest.raises(InputError, match="Cannot read"):
        load_dataset(tmp_path / f"t.{suffix}", label=3)
