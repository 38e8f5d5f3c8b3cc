"""`privguard release`"""

from pathlib import Path
from typing import Any

from typer import echo

from privguard.cli.flags import api_keywords, with_flags
from privguard.report.text import printable
from privguard.settings.release import ReleaseSettings
from privguard.settings.run import ConfigFile
from privguard.verdict.formats import as_text


@with_flags(ReleaseSettings)
def release(config: ConfigFile = None, **options: Any) -> int:
    """Find the most useful model that meets your limits, train it, audit it, and exit as gate does.

    Example: privguard release people.csv --label income --max-tpr 10% --max-epsilon 8
    """
    from privguard.api.release import release
    from privguard.releasing.release import SEARCH
    from privguard.releasing.train import AUDIT

    keywords = api_keywords(ReleaseSettings, config, options)
    found = release(**keywords)
    folder = Path(keywords["out"])
    echo(as_text(found.verdict))
    if found.bundle:
        echo(found.bundle.manifest.privacy.text)
        use = "Serve {}, and do not share it." if found.is_served_only else "Ship {}."
        echo(f"{use.format(folder / 'bundle')} Keep {folder / 'private'} to yourself: it holds the records.")
        echo(f"The record to sign is {folder / AUDIT / 'verdict.html'}.")
    else:
        earlier = " The one that is there, and its audit, are from an earlier run." * (folder / "bundle").exists()
        echo(f"No bundle was written.{earlier}")
    tried = "The trade-off curve" if found.search.kind == "compare" else "What was tried"
    echo(f"{tried} is in {folder / SEARCH / 'report.html'}.")
    echo(printable(found.summary))
    return found.verdict.exit_code
