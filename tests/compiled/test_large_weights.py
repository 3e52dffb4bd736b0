"""Weights beyond half a megabyte are written as strings, and every byte must come back."""

import numpy as np
import pytest

from export.ir.graph import Graph, Op, Tensor, constant
from tests.compiled.platforms import write_model, wrong_on_host
from tests.compiled.support import Case


@pytest.mark.parametrize("command", ["gcc -std=c99", "g++ -std=c++11", "clang -std=c99"])
def test_every_byte_comes_back(tmp_path, command):
    """The tables hold every pair of bytes, and so each character after each escape. One row has trigraphs."""
    pairs, rows = np.arange(2**16, dtype=np.uint16).view(np.int8), np.arange(128, dtype=np.int32)
    large = np.random.default_rng(0).normal(0, 1, (128, 1100)).astype(np.float32)
    small = np.c_[pairs.reshape(128, -1), np.tile(np.frombuffer(b'??/??=*/"\\', np.int8), (128, 1))]
    cases = []
    for table, picked in ((large, rows[[0, 77, 127]]), (small, rows)):
        x, y = Tensor(picked.shape, "int32"), Tensor((len(picked), table.shape[1]), table.dtype.name)
        graph = Graph({"x": x}, {"y": y}, [Op("GATHER", [constant(table, table.dtype.name), x], [y])])
        cases.append(Case("", graph, [picked[None]], [table[picked][None]]))
    folder = write_model(tmp_path, cases)
    assert (folder / "net.c").stat().st_size < 3.3 * (large.nbytes + small.nbytes)
    assert wrong_on_host(folder, f"{command} -pedantic -Wall -Wextra -Werror") == 0
