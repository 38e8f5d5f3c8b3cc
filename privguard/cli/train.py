"""`privguard train`"""

import shlex
from pathlib import Path
from typing import Any

from typer import echo

from privguard.cli.flags import api_keywords, with_flags
from privguard.report.text import printable
from privguard.settings.run import ConfigFile
from privguard.settings.train import TrainSettings
from privguard.verdict.formats import as_text


@with_flags(TrainSettings)
def train(config: ConfigFile = None, **options: Any) -> int:
    """Train one model for release, with a chosen defense. Given limits, it audits the model and exits as gate does.

    Example: privguard train people.csv --label income --defense dp-sgd:epsilon=8 --out release
    """
    from privguard.api.train import train
    from privguard.cli.shipping import outputs_in_words, shipped_path
    from privguard.releasing.train import AUDIT

    keywords = api_keywords(TrainSettings, config, options)
    bundle = train(**keywords)
    folder = Path(keywords["out"])
    echo(bundle.manifest.privacy.text)
    echo(f"The model is in {folder / 'bundle'}. Keep {folder / 'private'} to yourself: it holds the records.")
    if bundle.manifest.export:
        echo(printable(f"The file for production is {shipped_path(bundle, folder)}.{outputs_in_words(bundle)}"))
    if bundle.verdict is None:
        echo("It has not been audited yet. Release it only once the gate passes on its audit.")
        echo(f"Next: privguard audit {shlex.quote(str(folder))}")
        return 0
    echo(f"Its audit and the verdict are in {folder / AUDIT}.")
    echo(as_text(bundle.verdict))
    return bundle.verdict.exit_code
