import pytest

from tests.language_models import public_model


@pytest.fixture(scope="session")
def gpt2(tmp_path_factory):
    return public_model(tmp_path_factory.mktemp("gpt2"))


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return public_model(tmp_path_factory.mktemp("llama"), "llama")
