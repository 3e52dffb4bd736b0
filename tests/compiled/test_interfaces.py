"""How callers give sizes, and how the loader carries a state."""

import ctypes
import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from export.backends.c.sources import c_sources
from export.backends.wasm.backend import wasm_files
from export.backends.wasm.module import wasm_module
from export.ir.builder import GraphBuilder, add_output
from export.ir.graph import Graph, Op, Quantisation, Tensor, constant, fixed_at
from export.ir.sizes import dimensions
from export.ir.variants import joined
from qship.formats.compiled import sections
from qship.formats.contract import StatePair
from tests.compiled.graphs import Chain, random_values
from tests.compiled.support import STRICT, Case, assert_all_right, contract_of, file_of, program, run_file
from tests.compiled.test_loader import printed

ODD = 'w */ "$NAME" </script>'
DIMS = {"h": range(2, 9, 2), ODD: (3, 5, 9)}


def pooled():
    h, w = dimensions(DIMS).values()
    g = GraphBuilder(Graph({"x": Tensor((1, h, w, 1), "float32")}, dims=DIMS))
    window = {"filterHeight": 2, "filterWidth": 2, "strideH": 2, "strideW": 2, "padding": "VALID"}
    add_output(g, "y", g.emit("MAX_POOL_2D", [g.graph.inputs["x"]], **window))
    return g.graph


def written(folder, model):
    for name, content in {**model.files, "package.json": b'{"type": "module"}'}.items():
        (folder / name).write_bytes(content)
    return folder


def outcomes(folder, calls):
    code = f"""
        const net = await load(), w = {json.dumps(ODD)};
        const counting = (length) => Array.from({{ length }}, (_, n) => n);
        console.log(JSON.stringify([{", ".join(f"() => {call}" for call in calls)}].map((call) => {{
          try {{ return call(); }} catch (error) {{ return String(error); }}
        }}), (_, x) => (ArrayBuffer.isView(x) ? [...x] : x)));"""
    return dict(zip(calls, printed(folder, code), strict=True))


def test_sizes_in_javascript(tmp_path):
    graph, refused, short = pooled(), "RangeError: The dimension", 'RangeError: The input "x"'
    wanted = {
        "net.run({ x: counting(10) }, { h: 2, [w]: 5 })": {"y": [6, 8]},
        "net.run({ x: counting(12) }, { h: 4 })": {"y": [4, 10]},
        "net.run({ x: counting(12) }, { [w]: 3, h: undefined })": {"y": [4, 10]},
        "net.outputShapes({ h: 8, [w]: 9 })": {"y": [1, 4, 4, 1]},
        "net.inputs[0].shape": [1, "h", ODD, 1],
        "net.dims": [
            {"name": "h", "min": 2, "max": 8, "step": 2},
            {"name": ODD, "min": 3, "max": 9, "sizes": [3, 5, 9]},
        ],
        "net.run({ x: counting(6) })": 'RangeError: The size of "h" is unknown: give it among the sizes.',
        "net.run({ x: counting(9) }, { [w]: 3 })": f'{refused} "h" takes 2 to 8 in steps of 2, and not 3.',
        "net.run({ x: counting(30) }, { h: 10 })": f'{refused} "h" takes 2 to 8 in steps of 2, and not 10.',
        "net.run({ x: counting(8) }, { h: 2 })": f'{refused} "{ODD}" takes 3 or 5 or 9, and not 4.',
        "net.outputShapes({ h: '2', [w]: 3 })": f'{refused} "h" takes 2 to 8 in steps of 2, and not "2".',
        "net.run({ x: counting(6) }, { H: 2 })": 'RangeError: There is no dimension "H".',
        "net.run({ x: counting(7) }, { h: 2 })": f"{short} is 1x2x{ODD}x1, which cannot be 7 values.",
        "net.run({ x: [1] }, { h: 2, [w]: 3 })": f"{short} takes 6 values (1x2x3x1), but has 1.",
    }
    assert outcomes(written(tmp_path, wasm_files(graph, contract_of(graph), "net")), wanted) == wanted


def test_sizes_in_c(tmp_path):
    graph = pooled()
    written(tmp_path, c_sources(graph, contract_of(graph), "net"))
    subprocess.run(
        [program("gcc"), *STRICT, "-shared", "-fPIC", "net.c", "-o", "net.so"], cwd=tmp_path, check=True
    )
    library, shape = ctypes.CDLL(str(tmp_path / "net.so")), (ctypes.c_int32 * 4)()
    assert (library.net_out_y_shape(6, 9, shape), list(shape)) == (12, [1, 3, 4, 1])
    assert library.net_in_x_shape(6, 9, None) == 54
    for sizes in [(0, 3), (3, 3), (10, 3), (2, 4), (2, -3), (-(2**31), 3), (2**31 - 2, 9)]:
        assert library.net_run(None, *sizes, None, None) == -1  # It touches no array.
        assert library.net_out_y_shape(*sizes, shape) == -1


def test_the_loader_carries_and_resets_a_state(tmp_path):
    """One state has a size that varies, and the other comes back on another scale."""
    dims = {"n": range(1, 4)}
    x, total, result = (Tensor((n,), "float32") for n in [dimensions(dims)["n"]] * 3)
    fine, coarse = (
        Tensor((1,), "int8", quantisation=Quantisation(np.float32([s]), z)) for s, z in [(1, 0), (2, 5)]
    )
    two = replace(constant([2], "int8"), quantisation=fine.quantisation)
    ops = [Op("ADD", [x, total], [result]), Op("ADD", [fine, two], [coarse])]
    graph = Graph({"x": x, "total": total, "count": fine}, {"sum": result, "next": coarse}, ops, dims=dims)
    contract = contract_of(graph)
    contract = replace(
        contract,
        inputs=(*contract.inputs[:2], replace(contract.inputs[2], scale=1.0)),
        outputs=(contract.outputs[0], replace(contract.outputs[1], scale=2.0, zero_point=5)),
        states=(StatePair(1, 0, (10.0,)), StatePair(2, 1)),
    )
    wanted = {
        "net.states": [{"input": "total", "output": "sum"}, {"input": "count", "output": "next"}],
        "net.run({ x: [1, 2] })": {"sum": [11, 12], "next": [6]},
        "net.run({ x: [1, 1] }).sum.fill(0).length": 2,
        "net.run({ x: [0.5, 1] })": {"sum": [12.5, 14], "next": [8]},
        "net.run({ x: [1, 1], total: [0, 5] }).sum": [1, 6],
        "net.run({ x: [2, 2] }).sum": [3, 8],
        "net.run({ x: [1] })": 'RangeError: The state "total" has another size. Call reset() first.',
        "(net.reset(), net.run({ x: [1, 2, 3] }))": {"sum": [11, 12, 13], "next": [6]},
    }
    assert outcomes(written(tmp_path, wasm_files(graph, contract, "net")), wanted) == wanted


@pytest.mark.parametrize("target", ["gcc", "wasm"])
def test_variants_share_their_weights(target):
    rng, dims = np.random.default_rng(4), {"n": (1,), "h": range(6, 9), "w": (5, 8, 16)}
    chain = Chain(rng, "float32", "int8", dims)
    chain.linear()
    wide = chain.parameters((512, chain.x.shape[-1]), 0)
    chain.emit(
        "FULLY_CONNECTED", [chain.x, *wide], chain.tensor((*chain.x.shape[:-1], 512)), keepNumDims=True
    )
    chain.graph.outputs["y"] = chain.x
    choices = [{"h": h, "w": w} for h in dims["h"] for w in dims["w"]]
    variants = [(choice, fixed_at(chain.graph, choice)) for choice in choices]
    graph, cases = joined(variants, {name: dims[name] for name in "hw"}), []
    for choice, own in variants:
        file, inputs = file_of(own), [random_values(rng, own.inputs["x"], 1)]
        expected = run_file("litert-reference", file.content, file.signature, inputs)
        cases.append([Case(str(choice), graph, inputs, expected, 1e-5)])
    assert_all_right(target, *cases)

    def weights(graph):
        if target == "wasm":
            return len(dict(sections(wasm_module(graph, contract_of(graph), "net")))["weights"])
        return c_sources(graph, contract_of(graph), "net").manifest["constants"]

    assert weights(graph) < 1.2 * weights(variants[-1][1])
