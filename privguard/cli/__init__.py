"""The command line: parse, call the API, print. Heavy imports wait until a command runs."""

import sys
from io import TextIOWrapper

from privguard.cli.exit_codes import exit_code
from privguard.training.run.own_process import set_up_process
from privguard.training.run.threads import exit_if_stuck


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:  # the process is privguard's own
        set_up_process()
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from privguard.cli.app import app  # a broken installation is a crash like any other

        app(arguments, prog_name="privguard")
    except BaseException as ending:
        code = exit_code(ending)
        exit_if_stuck(code)
        sys.exit(code)
