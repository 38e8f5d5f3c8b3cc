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

    Example: privguard release people.csv --label income --model model.txt --max-tpr 10%
    """
    from privguard.api.release import release
    from privguard.cli.shipping import outputs_in_words, shipped_path
    from privguard.releasing.release import SEARCH
    from privguard.releasing.train import AUDIT

    keywords = api_keywords(ReleaseSettings, config, options)
    found = release(**keywords)
    folder = Path(keywords["out"])
    echo(as_text(found.verdict))
    if found.bundle:
        echo(found.bundle.manifest.privacy.text)
        use = "Serve {}, and do not share it." if found.is_served_only else "Ship {}."
        echo(printable(use.format(shipped_path(found.bundle, folder)) + outputs_in_words(found.bundle)))
        echo(f"Keep {folder / 'private'} to yourself: it holds the records.")
        echo(f"The record to sign is {folder / AUDIT / 'verdict.html'}.")
    else:
        earlier = " The one that is there, and its audit, are from an earlier run." * (folder / "bundle").exists()
        echo(f"No bundle was written.{earlier}")
    tried = "The trade-off curve" if found.search.kind == "compare" else "What was tried"
    echo(f"{tried} is in {folder / SEARCH / 'report.html'}.")
    echo(printable(found.summary))
    if found.comparison:
        echo(printable(str(found.comparison)))
    if found.refit_command:
        echo("To train on the held-out records too, and gate that model by its recipe, run:")
        echo(printable(f"  {found.refit_command}"))
    return found.verdict.exit_code
