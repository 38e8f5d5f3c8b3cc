from multiprocessing import forkserver

import pytest

from tests.training.run.processes import FORKS


@pytest.fixture(scope="session")
def forks():
    """The server starts here, in the main thread. A worker's thread would pass on its mask of Ctrl-C."""
    forkserver.ensure_running()
    return FORKS
