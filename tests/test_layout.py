"""A folder of the source should be taken in at a glance."""

from collections import Counter
from pathlib import Path

import privguard


def test_no_folder_has_over_twenty_source_files():
    files = Counter(file.parent for file in Path(privguard.__file__).parent.rglob("*.py"))
    assert {folder: count for folder, count in files.items() if count > 20} == {}
