import pytest


@pytest.fixture
def one_core(monkeypatch):
    """No worker processes. One takes longer to start than these models take to train."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
