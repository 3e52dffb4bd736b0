"""`inspect --profile`."""

import json

import numpy as np
import pytest

from export.backends.c.sources import c_sources
from export.backends.compiled.machine import MACHINES
from export.backends.wasm.backend import wasm_files
from export.inspect import show_file
from export.ir.sizes import dimensions
from qship import BadInputError
from qship.runtimes import RUNTIMES
from qship.settings.reading import ModelOptions
from tests.compiled.graphs import random_values
from tests.compiled.support import contract_of, file_of
from tests.compiled.test_processors import stack


def graph(dtype):
    """The second layer has eighteen times the products of the third."""
    layers = [(0, 3, 1, "SAME"), (32, 3, 1, "SAME"), (8, 1, 1, "SAME")]
    return stack(np.random.default_rng(0), dtype, (1, 24, 24, 16), layers)


def profiled(path, capsys, cpu=None):
    show_file(path, ModelOptions(), "-", netron=False, profile=True, cpu=cpu)
    return json.loads(capsys.readouterr().out)["profile"]


def test_a_folder_is_counted_on_its_own_processor(tmp_path, capsys):
    network = graph("int8")
    model = c_sources(network, contract := contract_of(network), "net", MACHINES["rv32"])
    for name, content in model.files.items():
        (tmp_path / name).write_bytes(content)
    found = profiled(tmp_path, capsys)
    assert (found["cpu"], found["unit"]) == ("rv32", "instructions")
    assert [(x["op"], x["shape"]) for x in found["steps"]] == [
        ("DEPTHWISE_CONV_2D", "1x24x24x16"),
        ("CONV_2D", "1x24x24x32"),
        ("CONV_2D", "1x24x24x8"),
    ]
    core = RUNTIMES["rv32"].load(model.zip(), contract.stored)
    core.run([random_values(np.random.default_rng(0), network.inputs["x"], 1)])
    costs = [x["cost"] for x in found["steps"]]
    assert sum(costs) == pytest.approx(core.measurements["instructions"], rel=0.01)
    assert 12 < costs[1] / costs[2] < 18


def test_a_model_is_compiled_and_timed(tmp_path, capsys):
    (path := tmp_path / "net.tflite").write_bytes(file_of(graph("float32")).content)
    found = profiled(path, capsys)
    _, large, small = (x["cost"] for x in found["steps"])
    assert found["unit"] == "microseconds" and large > 2 * small > 0
    with pytest.raises(BadInputError, match="Add --profile"):
        show_file(path, ModelOptions(), None, netron=False, cpu="rv32")


def test_a_wasm_folder_is_timed_at_its_largest_sizes(tmp_path, capsys):
    dims = {"h": range(1, 25)}
    shape, layers = (1, *dimensions(dims).values(), 24, 16), [(32, 5, 1, "SAME"), (8, 1, 1, "SAME")]
    network = stack(np.random.default_rng(0), "float32", shape, layers, dims)
    for name, content in wasm_files(network, contract_of(network), "net").files.items():
        (tmp_path / name).write_bytes(content)
    found = profiled(tmp_path, capsys)
    assert [x["shape"] for x in found["steps"]] == ["1x24x24x32", "1x24x24x8"]
    large, small = (x["cost"] for x in found["steps"])
    assert found["cpu"] == "wasm" and large > 100 and large > 5 * small > 0
    with pytest.raises(BadInputError, match="Leave out --cpu"):
        profiled(tmp_path, capsys, "rv32")
