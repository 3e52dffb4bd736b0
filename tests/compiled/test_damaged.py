"""Damaged and absurd .tflite files get a message, or else C that stays within its arrays.

QSHIP_DAMAGED_FILES=3000 runs the long version.
"""

import functools
import os
from contextlib import suppress

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from export.backends.c.sources import c_sources
from export.backends.micro.backend import Micro
from export.lowering.from_tflite import read_graph
from qship import BadInputError
from qship.formats.model_file import ModelFile
from qship.settings.exporting import TfliteSettings
from tests.compiled.graphs import Chain, random_values
from tests.compiled.support import file_of, joined, run_compiled
from tests.integer.single_ops import CODES, single_op

COUNT, TOGETHER = int(os.environ.get("QSHIP_DAMAGED_FILES", "600")), 600
WHOLE = (0, 1, 2, 3, 5, -1, -2, 127, 255, 70_000, 2**24, 2**31 - 1, -(2**31))
REAL = (0.0, -1.0, 1e-38, 1e-12, 1e12, 3e38, np.inf, np.nan)


@functools.cache
def sound_files():
    rng = np.random.default_rng(0)
    graphs = [Chain(rng, dtype).graph for dtype in ("int8", "int16", "float32") * 20]
    graphs += [single_op(code, dtype) for code in CODES for dtype in ("float32", "int8")]
    return [file_of(graph).content for graph in graphs]


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def damaged(rng, content):
    """One number of the file's structure is changed, or one of its bytes, or it is cut short."""
    if (way := rng.random()) < 0.15:
        at = rng.integers(8, len(content))
        return content[:at] + (rng.bytes(1) + content[at + 1 :]) * (way > 0.02)
    model = schema.ModelT.InitFromPackedBuf(bytearray(content), 0)
    (graph,) = model.subgraphs
    arrays = [graph.inputs, graph.outputs, *(x for op in graph.operators for x in (op.inputs, op.outputs))]
    fields = []
    for tensor in graph.tensors:
        arrays.append(tensor.shape)
        fields += [(tensor, "type"), (tensor, "buffer")]
        if grid := tensor.quantization:
            arrays += [grid.scale, grid.scale, grid.zeroPoint]
        if tensor.type == schema.TensorType.INT32 and (data := model.buffers[tensor.buffer].data) is not None:
            arrays += [data.view(np.int32)] * 3
    for options in filter(None, (op.builtinOptions for op in graph.operators)):
        fields += [(options, name) for name, value in vars(options).items() if type(value) in (int, float)]
    if way < 0.7:
        arrays = [x for x in arrays if x is not None and len(x)]
        array = arrays[rng.integers(len(arrays))]
        array[rng.integers(len(array))] = rng.choice(REAL if array.dtype.kind == "f" else WHOLE)
        return packed(model)
    owner, name = fields[rng.integers(len(fields))]
    setattr(owner, name, rng.choice(REAL if isinstance(getattr(owner, name), float) else WHOLE).item())
    try:
        return packed(model)
    except TypeError:  # The field is narrower than the number.
        return damaged(rng, content)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("first", range(0, COUNT, TOGETHER))
def test_random_damage(first, tmp_path):
    path, accepted, refused = tmp_path / "net.tflite", [], 0
    for seed in range(first, first + TOGETHER):
        rng = np.random.default_rng(seed)
        path.write_bytes(damaged(rng, sound_files()[rng.integers(len(sound_files()))]))
        try:
            file = ModelFile.read(path)
            with suppress(BadInputError):
                Micro(TfliteSettings()).admit(file)
            graph = read_graph(file)
            c_sources(graph, file.contract, "net")
        except BadInputError as error:
            assert error.remedy and len(error.cause) < 1000
            refused += 1
            continue
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
        if all(x.size < 50_000 for op in graph.ops for x in (*op.inputs, *op.outputs)):
            accepted.append(graph)
    assert refused > TOGETHER / 3 and len(accepted) > TOGETHER / 10
    graph = joined(accepted)
    run_compiled("clang", graph, [random_values(rng, x, calls=2) for x in graph.inputs.values()])


def test_names_stay_text():
    """Whatever a file calls its inputs and outputs, the code builds and computes the same."""
    names = ["*/ int x; /*", "??/", "int", "arena", "a\\\n#error", 'é"', "x" * 500, "a-b", "a.b"]
    rng, graphs = np.random.default_rng(0), [single_op("NEG", "float32") for _ in names]
    graph = joined(graphs)
    graph.inputs, graph.outputs = (
        dict(zip(names, x.values(), strict=True)) for x in (graph.inputs, graph.outputs)
    )
    graph = read_graph(file_of(graph))
    assert list(graph.inputs) == names
    inputs = [random_values(rng, x) for x in graph.inputs.values()]
    for target in ("gcc", "wasm"):
        np.testing.assert_equal(run_compiled(target, graph, inputs), [-x for x in inputs])


def with_foreign_ops():
    model = schema.ModelT.InitFromPackedBuf(
        file_of(joined([single_op(x, "float32") for x in ("NEG", "ABS", "NEG")])).content, 0
    )
    first, second = model.operatorCodes
    first.builtinCode = first.deprecatedBuiltinCode = schema.BuiltinOperator.UNIQUE
    second.builtinCode = second.deprecatedBuiltinCode = schema.BuiltinOperator.CUSTOM
    second.customCode = "TheirOwn"
    return packed(model)


@pytest.mark.parametrize(("target", "options"), [("c", {"standalone": True}), ("wasm", {}), ("c", {})])
def test_unsupported_ops_are_listed_at_once(ship, tmp_path, target, options):
    (path := tmp_path / "net.tflite").write_bytes(with_foreign_ops())
    with pytest.raises(BadInputError, match="UNIQUE") as raised:
        ship(path, target=target, **options)
    assert "TheirOwn" in raised.value.cause
    assert list(tmp_path.iterdir()) == [path]
