"""Table files that store their columns' names and types."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
from scipy.io.arff import loadarff

from privguard.data.limits import check_size
from privguard.data.values import with_columns
from privguard.extras import require


def _parquet(path: Path) -> pd.DataFrame:
    with pq.ParquetFile(path) as file:
        check_size(path.name, file.metadata.num_rows, file.metadata.num_columns)
        frame = file.read().to_pandas(date_as_object=False)
    # A named index is often the person's id.
    return frame.reset_index([name for name in frame.index.names if name and name not in frame])


def _arff(path: Path) -> pd.DataFrame:
    frame = pd.DataFrame(loadarff(path)[0])
    nominal = [name for name, column in frame.items() if column.dtype.kind in "OS"]
    return with_columns(frame, {name: frame[name].map(bytes.decode).replace("?", None) for name in nominal})


def _sas(path: Path) -> pd.DataFrame:
    return pd.read_sas(path, encoding="infer" if path.suffix.lower() == ".sas7bdat" else "latin-1")


def _spss(path: Path) -> pd.DataFrame:
    require("pyreadstat", "Reading an SPSS file")
    return pd.read_spss(path)


def _json_lines(path: Path) -> pd.DataFrame:
    return pd.read_json(path, lines=True, dtype=False, convert_dates=False, precise_float=True)


# By suffix, with the format's name.
READERS: dict[str, tuple[str, Callable[[Path], pd.DataFrame]]] = {
    ".parquet": ("Parquet", _parquet),
    ".pq": ("Parquet", _parquet),
    ".arff": ("ARFF", _arff),
    ".sas7bdat": ("SAS", _sas),
    ".xpt": ("SAS", _sas),
    ".dta": ("Stata", pd.read_stata),
    ".sav": ("SPSS", _spss),
    ".zsav": ("SPSS", _spss),
    ".jsonl": ("JSON lines", _json_lines),
    ".ndjson": ("JSON lines", _json_lines),
}
