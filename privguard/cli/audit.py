"""`privguard audit`"""

from pathlib import Path
from typing import Any

from typer import echo

from privguard.cli.flags import api_keywords, with_flags
from privguard.files import claim
from privguard.settings.audit import AuditSettings
from privguard.settings.run import ConfigFile
from privguard.verdict.formats import as_text


@with_flags(AuditSettings)
def audit(config: ConfigFile = None, **options: Any) -> int:
    """Attack a model that is already trained, and check the audit itself.

    Given limits, it gathers evidence until they are decided, and exits as gate does.

    Example: privguard audit model.skops --members train.csv --non-members test.csv --label income --max-tpr 10%
    """
    from privguard.verdict.artifact import mark_unfinished

    keywords = api_keywords(AuditSettings, config, options)
    out = Path(keywords["out"])
    with claim(out):
        mark_unfinished(out)  # before the seconds that torch takes to import

        from privguard.api.audit import audit
        from privguard.cli.printout import print_membership

        report = audit(**keywords)
        print_membership(report, out)
    if report.verdict is None:
        return 0
    echo(f"The record to sign is {out / 'verdict.html'}.")
    echo(as_text(report.verdict))
    return report.verdict.exit_code
