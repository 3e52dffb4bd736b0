"""QSHIP_ALL_RUNTIMES=1 compiles every case to C and WebAssembly too, which takes some minutes."""

import os

import pytest

from tests.lowering.direct import COMPILERS


@pytest.fixture
def runtimes(micro):
    return (
        "litert",
        "litert-reference",
        *micro,
        *(COMPILERS if os.environ.get("QSHIP_ALL_RUNTIMES") else ()),
    )
