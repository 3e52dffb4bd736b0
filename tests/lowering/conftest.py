import pytest


@pytest.fixture
def runtimes(micro):
    return ("litert", "litert-reference", *micro)
