from functools import partial

import pytest

from tests.integer.direct import quantised


@pytest.fixture
def quantise(workers):
    return partial(quantised, workers)


@pytest.fixture
def runtimes(micro):
    return "litert", "litert-reference", *micro
