"""The kernels of every `--cpu`, on its own instructions: Micro's bits on integers, and LiteRT's floats.

QSHIP_RANDOM_LAYERS=20 runs that many batches.
"""

import functools
import os
from contextlib import closing

import numpy as np
import pytest

from export.backends.c.sources import c_sources
from export.backends.compiled import compile_graph
from export.backends.compiled.machine import MACHINES
from export.backends.compiled.program import Call
from export.ir.graph import Graph, Op, Quantisation, Tensor, constant, fixed_at
from export.ir.sizes import dimensions
from qship.runtimes import emulated, tuned_c
from tests.compiled import support
from tests.compiled.graphs import Chain, random_values
from tests.compiled.support import (
    STRICT,
    Case,
    assert_all_right,
    contract_of,
    file_of,
    joined,
    program,
    run_file,
)

BATCHES = range(int(os.environ.get("QSHIP_RANDOM_LAYERS", "1")))
DIMS = {"n": range(1, 3), "h": range(4, 20), "w": range(5, 14)}
CHOICES = [dict(zip(DIMS, x, strict=True)) for x in [(1, 4, 5), (2, 18, 13)]]
KINDS = [("int8", "")] * 4 + [("float32", x) for x in ("float32", "float16", "int8")]
TILED = [name for name, machine in MACHINES.items() if machine.tiles]


@pytest.fixture(scope="module", autouse=True)
def _needs_micro(micro):
    if not micro:
        pytest.skip("Micro has no build for this platform")


def stack(rng, dtype, shape, layers, dims=None):
    """Each layer is its outputs (none for a depthwise one), taps, stride and padding."""
    chain = Chain(rng, dtype)
    chain.x = chain.tensor(shape)
    chain.graph = Graph({"x": chain.x}, dims=dims or {})
    for outputs, taps, stride, padding in layers:
        x, (batch, *sizes, channels) = chain.x, chain.x.shape
        sizes = [(n - (taps if padding == "VALID" else 1)) // stride + 1 for n in sizes]
        options = {"padding": padding, "strideH": stride, "strideW": stride}
        y = chain.tensor((batch, *sizes, outputs or channels))
        if outputs:
            chain.emit("CONV_2D", [x, *chain.parameters((outputs, taps, taps, channels), 0)], y, **options)
        else:
            inputs = [x, *chain.parameters((1, taps, taps, channels), 3)]
            chain.emit("DEPTHWISE_CONV_2D", inputs, y, depthMultiplier=1, **options)
        if outputs and y.shape == x.shape:
            chain.emit(
                "ADD", [x, y], chain.tensor(y.shape), fusedActivationFunction="RELU6", potScaleInt16=False
            )
    chain.graph.outputs["y"] = chain.x
    return chain.graph


def grouped(rng, dtype, channels, outputs, taps):
    """Its three groups fill no whole number of panels."""
    chain = Chain(rng, dtype)
    chain.x = chain.tensor((2, 7, 9, channels))
    chain.graph = Graph({"x": chain.x})
    inputs = [chain.x, *chain.parameters((outputs, taps, taps, channels // 3), 0)]
    chain.emit("CONV_2D", inputs, chain.tensor((2, 7, 9, outputs)), padding="SAME", strideH=1, strideW=1)
    chain.graph.outputs["y"] = chain.x
    return chain.graph


def with_odd_channels(rng, fault, outputs=8):
    """A layer that the tiles must either repair or leave to other kernels."""
    graph = stack(rng, "int8", (1, 5, 5, 16), [(outputs, 3, 1, "SAME")])
    _, weights, bias = graph.ops[0].inputs
    if fault == "dead":
        weights.quantisation.scale[:3], bias.data[:3] = [1e-8, 1e-8, 1e-30], [2**30 + 5, -(2**30) - 5, 7]
        weights.data[:3] = 1
    elif not outputs:
        weights.quantisation.scale[3], weights.data[..., 3], bias.data[3] = 3, 0, 0
        weights.data[0, 1, 1, 3], weights.data[0, 0, 0, 9] = 1, -128
    elif fault == "gain":
        weights.quantisation.scale[0], weights.data[0], bias.data[0] = 3, 0, 0
        weights.data[0, 0, 0, 0] = 1
    else:
        weights.data[0] = -128
    bias.quantisation.scale.flags.writeable = True
    bias.quantisation.scale[:] = weights.quantisation.scale * graph.inputs["x"].quantisation.scale
    return graph


def products(rng):
    """The rows, the depth and the outputs all vary, and the second factor is stored either way."""
    (n, h, w), ops = dimensions(DIMS).values(), []
    x = Tensor((n, h, w), "float32")
    ops.append(Op("BATCH_MATMUL", [x, x], [scores := Tensor((n, h, h), "float32")], {"adjY": True}))
    ops.append(Op("BATCH_MATMUL", [scores, x], [y := Tensor((n, h, w), "float32")]))
    fixed = constant(rng.normal(0, 1, (2, 8, 19)))
    ops.append(
        Op("BATCH_MATMUL", [z := Tensor((2, 7, 8), "float32"), fixed], [Tensor((2, 7, 19), "float32")])
    )
    return Graph({"x": x, "z": z}, {"y": y, "other": ops[-1].output}, ops, dims=DIMS)


def silu(rng):
    """It is large enough to become a table, and its input is a slice of the channels."""
    chain = Chain(rng, "int8")
    x, gate = chain.tensor((1, 16, 16, 16)), Quantisation(np.float32([2**-8]), -128)
    part = Tensor((1, 16, 16, 9), "int8", quantisation=x.quantisation)
    ops = [
        Op("SLICE", [x, constant([0, 0, 0, 3], "int32"), constant(part.shape, "int32")], [part]),
        Op("LOGISTIC", [part], [opened := Tensor(part.shape, "int8", quantisation=gate)]),
        Op("MUL", [part, opened], [y := chain.tensor(part.shape)]),
    ]
    return Graph({"x": x}, {"y": y}, ops)


def whole_silu(rng):
    """Its table is read by a kernel, and some values are left over from the widest vector."""
    chain = Chain(rng, "int8")
    x, gate = chain.tensor((1, 61, 67)), Quantisation(np.float32([2**-8]), -128)
    ops = [
        Op("LOGISTIC", [x], [opened := Tensor(x.shape, "int8", quantisation=gate)]),
        Op("MUL", [x, opened], [y := chain.tensor(x.shape)]),
    ]
    return Graph({"x": x}, {"y": y}, ops)


def lone_add(rng):
    """No layer takes it over, and it is then rescaled by a table."""
    chain = Chain(rng, "int8")
    x, other, total, y = (chain.tensor((1, 7, 311)) for _ in range(4))
    ops = [Op("ADD", [x, other], [total], {"potScaleInt16": False}), Op("QUANTIZE", [total], [y])]
    return Graph({"x": x, "other": other}, {"y": y}, ops)


def graphs(batch):
    rng = np.random.default_rng(batch)
    for index, kind in enumerate(KINDS * 2):
        yield Chain(rng, *kind, DIMS if index % 3 == 0 else None).graph
    for dtype in ("int8", "float32"):
        wide = [
            (32, 3, 1, "SAME"),
            (0, 3, 1, "SAME"),
            (24, 3, 1, "VALID"),
            (24, 1, 1, "SAME"),
            (16, 1, 2, "SAME"),
        ]
        yield stack(rng, dtype, (2, 13, 18, 32), wide)
        # Its image takes several bands, even on a large processor.
        tall = [
            (0, 3, 1, "SAME"),
            (0, 3, 1, "VALID"),
            (0, 5, 2, "SAME"),
            (37, 2, 2, "VALID"),
            (37, 1, 1, "SAME"),
        ]
        yield stack(rng, dtype, (1, 40, 28, 64), tall)
        yield stack(
            rng, dtype, (*dimensions(DIMS).values(), 16), [(16, 3, 1, "SAME"), (0, 3, 2, "SAME")], DIMS
        )
        for channels, outputs, taps in ((12, 72, 3), (48, 15, 1)):
            yield grouped(rng, dtype, channels, outputs, taps)
    yield silu(rng)
    yield whole_silu(np.random.default_rng(batch))
    yield lone_add(np.random.default_rng(batch))
    yield with_odd_channels(rng, "both", outputs=0)
    yield from (with_odd_channels(rng, fault) for fault in ("dead", "gain", "-128"))
    yield products(rng)


@functools.lru_cache(1)
def cases(batch):
    """For each choice of the sizes, one case of each graph."""
    found, rng = [[] for _ in CHOICES], np.random.default_rng(batch)
    for number, graph in enumerate(graphs(batch)):
        is_integer = graph.inputs["x"].dtype == "int8"
        for choice, own in zip(CHOICES, found, strict=True):
            fixed = fixed_at(graph, choice) if graph.dims else graph
            file, inputs = file_of(fixed), [random_values(rng, x, 1) for x in fixed.inputs.values()]
            expected = run_file(
                "micro" if is_integer else "litert-reference", file.content, file.signature, inputs
            )
            name = f"graph {number} at {choice}: {' '.join(op.code for op in graph.ops)}"
            own.append(Case(name, graph, inputs, expected, 0 if is_integer else 1e-5))
    return found


def check(monkeypatch, cpu, target, batch=0):
    monkeypatch.setattr(support, "c_sources", functools.partial(c_sources, machine=MACHINES[cpu]))
    # Other cores take the portable kernels for floats, and these two have those of a neighbour.
    has_floats = MACHINES[cpu].tile_size("QS_FLOAT_PANEL") and cpu not in ("x86-64-v3-vnni", "x86-64-v4")
    assert_all_right(target, *([x for x in each if has_floats or not x.tolerance] for each in cases(batch)))


@pytest.mark.parametrize("cpu", TILED)
@pytest.mark.parametrize("batch", BATCHES)
def test_random_layers(batch, cpu, monkeypatch):
    check(monkeypatch, cpu, cpu, batch)


@pytest.mark.parametrize("target", ["wasm", "wasm-simd"])
def test_in_webassembly(target):
    assert_all_right(target, *([x for x in each if not x.tolerance] for each in cases(0)))


@pytest.mark.parametrize(
    ("cpu", "command"),
    [
        ("cortex-m0", "arm-none-eabi-gcc -fno-omit-frame-pointer"),
        ("cortex-m55", "arm-none-eabi-gcc -fno-omit-frame-pointer"),
        ("cortex-a76", "aarch64-linux-gnu-gcc -fno-pie"),
        ("x86-64-v4-vnni", "x86_64-linux-gnu-gcc -fno-pie -fno-stack-protector -U_FORTIFY_SOURCE"),
    ],
)
def test_built_by_gcc(cpu, command, monkeypatch):
    """Firmware is seldom built at the runtime's own level of optimisation."""
    name, *flags = command.split()
    build = emulated.build

    def by_gcc(files, model, *rest):
        if rest:
            own = [
                x for x in model if x.startswith(("-m", "model")) and not x.endswith(("gather", "scatter"))
            ][:-1]
            model = [program(name), *flags, *STRICT, "-O1", "-c", *own, "-o", "model.o"]
        return build(files, model, *rest)

    monkeypatch.setattr(emulated, "build", by_gcc)
    monkeypatch.setattr(tuned_c, "is_emulated", lambda _: True)
    check(monkeypatch, cpu, cpu)


@pytest.mark.parametrize("cpu", ["cortex-m55", "x86-64-v4-vnni"])
def test_built_for_another_processor(cpu, monkeypatch):
    """The sanitisers also see that no tile reads past its band or its weights."""
    check(monkeypatch, cpu, "gcc")


@pytest.mark.parametrize(
    ("cpu", "command"),
    [
        ("x86-64-v3", "g++ -march=x86-64-v3"),
        ("x86-64-v4-vnni", "g++ -march=cascadelake"),
        ("cortex-a76", "g++ -DQS_PORTABLE"),
    ],
)
def test_it_is_cpp_too(cpu, command, tmp_path):
    (name, *flags), graph = command.split(), joined(x.graph for x in cases(0)[0])
    for file, content in c_sources(graph, contract_of(graph), "net", MACHINES[cpu]).files.items():
        (tmp_path / file).write_bytes(content)
    checking = [program(name), *flags, "-xc++", "-std=c++11", *STRICT[1:], "-fsyntax-only", "net.c"]
    support.run_cleanly(checking, cwd=tmp_path)


@pytest.mark.parametrize("cpu", TILED)
def test_the_tiles_are_taken(cpu):
    def called(graph):
        return [x.function for x in compile_graph(graph, MACHINES[cpu], "net").steps if isinstance(x, Call)]

    found = {name.removeprefix("qs_tiled_") for name in called(joined(x.graph for x in cases(0)[0]))}
    assert found >= {"int8", "depthwise_int8"}
    if MACHINES[cpu].tile_size("QS_FLOAT_PANEL"):
        assert found >= {"float32", "float16", "scaled", "depthwise_3_by_1_float", "pack"}
    assert ("qs_look_up" in found) == (cpu not in ("cortex-m0", "rv32"))
    assert ("qs_winograd_4x4" in found) == MACHINES[cpu].has_spare_memory
    odd = [called(x.graph) for x in cases(0)[0][-4:-1]]
    mended = ["qs_tiled_int8", "qs_conv_int8"] if MACHINES[cpu].has_spare_memory else ["qs_conv_int8"]
    assert odd == [["qs_tiled_int8"], mended, mended]


def test_a_chain_on_one_int8_tensor_is_computed_for_256_values():
    first, second = compile_graph(silu(np.random.default_rng(0)), MACHINES["generic"], "net").steps
    assert first.target.shape == (256,) and second.reads[0] is first.target.buffer


@pytest.mark.parametrize(
    ("cpu", "damage", "message"),
    [
        ("rv32", "memory[NET_ARENA_SIZE] = 0;", "outside its arena"),
        ("cortex-m0", "__builtin_trap();", "faults"),
        ("x86-64-v4", '__asm__ volatile("vpdpbusd %zmm0, %zmm0, %zmm0");', "faults"),
    ],
)
def test_the_emulator_sees_damage(cpu, damage, message):
    x, y = Tensor((4,), "float32"), Tensor((4,), "float32")
    graph = Graph({"x": x}, {"y": y}, [Op("NEG", [x], [y])])
    model = c_sources(graph, contract := contract_of(graph), "net")
    model.files["net.c"] = model.files["net.c"].replace(b"(void)memory;", damage.encode())
    with pytest.raises(RuntimeError, match=message):
        emulated.Emulated(model.zip(), contract.stored, cpu).run([np.ones((1, 4), np.float32)])


@pytest.mark.parametrize("cpu", ["rv32", "cortex-m55", "x86-64-v4"])
def test_what_the_emulator_counts_and_supplies(cpu):
    """The harness brings its own powf and rintf. A thousand more instructions count as a thousand."""
    x, e, power, whole = (Tensor((12,), "float32") for _ in range(4))
    ops = [Op("POW", [x, e], [power]), Op("ROUND", [x], [whole])]
    graph = Graph({"x": x, "e": e}, {"power": power, "whole": whole}, ops)
    bases = np.float32([[2.5, -2.5, -2.5, -3.5, 0, 0, 1, np.inf, -np.inf, 1e9, np.nan, 0.5]])
    exponents = np.float32([[1.3, 3, 0.5, -2, 2, -1, np.nan, -1, 0.5, 3, 0, np.inf]])
    model, counts = c_sources(graph, contract := contract_of(graph), "net"), []
    for nops in (0, 1000):
        added = b'(void)memory; __asm__ volatile(".rept %d\\nnop\\n.endr");' % nops
        padded = type(model)(
            "c", {**model.files, "net.c": model.files["net.c"].replace(b"(void)memory;", added)}
        )
        with closing(emulated.Emulated(padded.zip(), contract.stored, cpu)) as runner:
            outputs, _ = runner.run([bases, exponents])
        counts.append(runner.measurements["instructions"])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(outputs, [bases**exponents, np.rint(bases)], 2e-7)
    assert counts[1] - counts[0] == 1000
