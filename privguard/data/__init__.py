"""From a user's source to a Dataset, and from a Dataset to the numbers a model takes."""

from privguard.data.dataset import Dataset, Features, take_rows
from privguard.data.encoding.encoder import Categorical, Date, Encoder, Numeric, Text
from privguard.data.identity import fingerprint, row_hashes, units
from privguard.data.load import load_dataset, load_split
from privguard.data.names import match_names, name_key
from privguard.data.readers.builtin import DATASETS
from privguard.data.readers.tables import read_table

__all__ = [
    "DATASETS",
    "Categorical",
    "Dataset",
    "Date",
    "Encoder",
    "Features",
    "Numeric",
    "Text",
    "fingerprint",
    "load_dataset",
    "load_split",
    "match_names",
    "name_key",
    "read_table",
    "row_hashes",
    "take_rows",
    "units",
]
