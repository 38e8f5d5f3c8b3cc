import json
from pathlib import Path

from privguard.report.reading import json_schema


def test_the_published_schema_is_current():
    published = json.loads((Path(__file__).parents[2] / "docs/report.schema.json").read_text())
    assert published == json_schema(), "run: privguard schema > docs/report.schema.json"
