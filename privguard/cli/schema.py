"""`privguard schema`"""

import json

from typer import echo


def schema() -> None:
    """Print the JSON Schema of report.json.

    Example: privguard schema > report.schema.json
    """
    from privguard.report.reading import json_schema

    echo(json.dumps(json_schema(), indent=1))
