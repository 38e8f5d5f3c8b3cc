"""`privguard updates`"""

from typing import Any

from privguard.cli.flags import api_keywords, with_flags
from privguard.settings.run import ConfigFile
from privguard.settings.updates import UpdatesSettings


@with_flags(UpdatesSettings)
def updates(config: ConfigFile = None, **options: Any) -> None:
    """Attack a model that is updated online, from its answers before and after each update.

    Example: privguard updates mnist --update-size 1,10 --defense dp-sgd:epsilon=1,8
    """
    from privguard.api.audit_updates import audit_updates
    from privguard.cli.printout import print_updates

    keywords = api_keywords(UpdatesSettings, config, options)
    print_updates(audit_updates(**keywords), keywords["out"])
