"""`privguard audit`"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from typer import echo

from privguard.cli.flags import api_keywords, given, with_flags
from privguard.cli.verdict_files import JsonFile, JunitFile, MarkdownFile, VerdictCommand, reporting_errors
from privguard.errors import InputError
from privguard.files import claim
from privguard.report.text import printable
from privguard.settings.audit import AuditSettings
from privguard.settings.run import ConfigFile
from privguard.verdict.formats import as_text, withdraw_verdicts, write_verdict

_FILE_OPTIONS = ("target", "members", "non_members", "previous", "previous_members", "predictions", "policy", "out")


@with_flags(AuditSettings)
def audit(
    config: ConfigFile = None,
    json: JsonFile = None,
    junit: JunitFile = None,
    markdown: MarkdownFile = None,
    **options: Any,
) -> int:
    """Attack a model that is already trained, and check the audit itself.

    Given limits, it gathers evidence until they are decided, and exits as gate does.

    Example: privguard audit model.skops --members train.csv --non-members test.csv --label income --max-tpr 10%
    """
    from privguard.verdict.artifact import mark_unfinished

    files = given({"json": json, "junit": junit, "markdown": markdown})
    withdraw_verdicts(files)
    out = _folder(options["out"], config)
    places = [config, *(Path(options[name]) for name in _FILE_OPTIONS if options.get(name))]
    with reporting_errors(files, "the model", places), claim(out):
        mark_unfinished(out)  # before anything can go wrong, and before the seconds that torch takes to import
        if files and AuditSettings.gather(config, given(options)).limits() is None:
            raise InputError("With no limits there is no verdict to write. Add --max-tpr or --policy.")

        from privguard.api.audit import audit
        from privguard.cli.printout import print_membership

        report = audit(**api_keywords(AuditSettings, config, options))
    print_membership(report, out)
    if report.verdict is None:
        return 0
    write_verdict(report.verdict, files)
    echo(printable(f"The record is {out / 'verdict.html'}"))
    echo(as_text(report.verdict))
    return report.verdict.exit_code


def _folder(out: str | Path | None, config: str | Path | None) -> Path:
    """Where the record goes, as far as that can be told before the options are checked."""
    with suppress(InputError):
        out = api_keywords(AuditSettings, Path(config) if config else None, {"out": out})["out"]
    return Path(str(out or AuditSettings.default_out))


class AuditCommand(VerdictCommand):
    def record_folder(self, params: Mapping[str, Any]) -> Path:
        return _folder(params.get("out"), params.get("config"))
