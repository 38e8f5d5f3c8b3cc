import json
from pathlib import Path

import pydantic
import pytest

from privguard.report.reading import json_schema


@pytest.mark.skipif(pydantic.VERSION.split(".")[1] in ("8", "9", "10"), reason="these spell a schema otherwise")
def test_the_published_schema_is_current():
    published = json.loads((Path(__file__).parents[2] / "docs/report.schema.json").read_text())
    assert published == json_schema(), "run: privguard schema > docs/report.schema.json"
