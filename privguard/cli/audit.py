"""`privguard audit`"""

from pathlib import Path
from typing import Any

from privguard.cli.flags import api_keywords, with_flags
from privguard.files import claim
from privguard.settings.audit import AuditSettings
from privguard.settings.run import ConfigFile


@with_flags(AuditSettings)
def audit(config: ConfigFile = None, **options: Any) -> None:
    """Attack a model that is already trained, and check the audit itself.

    Example: privguard audit model.skops --members train.csv --non-members test.csv --label income
    """
    from privguard.verdict.artifact import mark_unfinished

    keywords = api_keywords(AuditSettings, config, options)
    out = Path(keywords["out"])
    with claim(out):
        mark_unfinished(out)  # before the seconds that torch takes to import

        from privguard.api.audit import audit
        from privguard.cli.printout import print_membership

        print_membership(audit(**keywords), keywords["out"])
