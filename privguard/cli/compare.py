"""`privguard compare`"""

from typing import Any

from privguard.cli.flags import api_keywords, with_flags
from privguard.settings.compare import CompareSettings
from privguard.settings.run import ConfigFile


@with_flags(CompareSettings)
def compare(config: ConfigFile = None, **options: Any) -> None:
    """Train with and without defenses, attack, and report the trade-off.

    Example: privguard compare people.csv --label income --defense dp-sgd:epsilon=1,3,8
    """
    from privguard.api.compare import compare
    from privguard.cli.printout import print_membership

    keywords = api_keywords(CompareSettings, config, options)
    print_membership(compare(**keywords), keywords["out"])
