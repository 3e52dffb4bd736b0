"""Generated C is right wherever it compiles: as C++, with a 16-bit int, and under firmware's flags."""

import subprocess

import numpy as np
import pytest

from export.backends.compiled import compile_graph
from export.backends.compiled.machine import GENERIC
from export.backends.compiled.program import Call
from export.ir.graph import Graph, Op, Tensor, constant
from tests.compiled import test_layers, test_ops
from tests.compiled.graphs import Chain, random_values
from tests.compiled.platforms import write_model, wrong_on_avr, wrong_on_cortex, wrong_on_host
from tests.compiled.support import Case, file_of, joined, program, run_file

WARNINGS = "-Wall -Wextra -Werror"
# From cmake/compiler/gcc/compiler_flags.cmake, with stack canaries, fortification and the extra warnings on.
ZEPHYR = (
    "-std=c99 -Os -fno-strict-aliasing -fno-common -fno-pic -fno-pie -ffunction-sections -fdata-sections "
    "-fstack-protector-all -D_FORTIFY_SOURCE=2 -Wall -Wformat -Wformat-security -Wpointer-arith "
    "-Wexpansion-to-defined -Wshadow -Wlogical-op -Wmissing-field-initializers -Wvla -Werror"
)
# From CMakeLists.txt and tools/cmake/build.cmake, at the default level and with every stack checked.
ESP_IDF = (
    "-std=gnu17 -Og -D_GNU_SOURCE -ffunction-sections -fdata-sections -fstack-protector-all -fno-jump-tables "
    f"-fno-tree-switch-conversion -fstrict-volatile-bitfields -Wwrite-strings {WARNINGS}"
)
ARDUINO = "-xc++ -std=gnu++11 -Os -fno-exceptions -flto"


@pytest.fixture(scope="module", autouse=True)
def _needs_micro(micro):
    if not micro:
        pytest.skip("Micro has no build for this platform")


def faint_weights():
    """Every finite float16 goes through a linear layer's kernel, and through a loop."""
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    for name, values in (("subnormal", every[np.abs(every) < 2**-14]), ("finite", every[np.isfinite(every)])):
        halves, x = values.reshape(-1, 1), Tensor((1, 1), "float32")
        for code, shape in (("FULLY_CONNECTED", (1, len(halves))), ("MUL", halves.shape)):
            weights, y = Tensor(halves.shape, "float32"), Tensor(shape, "float32")
            ops = [Op("DEQUANTIZE", [constant(halves, "float16")], [weights]), Op(code, [x, weights], [y])]
            expected = halves.astype(np.float32).reshape(1, *shape)
            yield Case(name, Graph({"x": x}, {"y": y}, ops), [np.ones((1, 1, 1), np.float32)], [expected])


def chain(seed, dtype, weights):
    rng = np.random.default_rng(seed)
    graph = Chain(rng, dtype, weights).graph
    file, inputs = file_of(graph), [random_values(rng, graph.inputs["x"], 1)]
    expected = run_file("litert-reference" if weights else "micro", file.content, file.signature, inputs)
    return Case(f"seed {seed}", graph, inputs, expected, 1e-5 if weights else 0)


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    cases = test_layers.cases(0)[:22]
    steps = compile_graph(joined(case.graph for case in cases), GENERIC, "net").steps
    called = {step.function.removeprefix("qs_") for step in steps if isinstance(step, Call)}
    assert called >= {"conv_int8", "conv_int16", "depthwise_int8", "conv_float16", "conv_scaled"}
    return write_model(tmp_path_factory.mktemp("layers"), cases)


@pytest.mark.parametrize(
    "command",
    [
        f"gcc {ZEPHYR} -no-pie",
        f"gcc {ESP_IDF}",
        f"g++ -std=c++11 -pedantic {WARNINGS}",
        f"clang++ -xc++ -std=c++20 -pedantic {WARNINGS}",
        f"clang++ -xc++ -std=c++11 -pedantic -DQS_PORTABLE {WARNINGS}",
        "gcc -O1 -ffast-math",
    ],
)
def test_layers_on_the_host(layers, command):
    assert wrong_on_host(layers, command) == 0


@pytest.mark.parametrize(
    "command",
    [
        f"gcc {ZEPHYR}",
        f"gcc {ESP_IDF}",
        "gcc -O0 -fstack-protector-all",
        "gcc -O2 -fstack-protector-strong -finstrument-functions -fno-omit-frame-pointer",
        f"gcc {ARDUINO} {WARNINGS}",
        f"clang -xc++ -std=c++17 -fno-exceptions -O0 -fstack-protector-all -finstrument-functions {WARNINGS}",
        f"clang -Os -ffast-math -fstack-protector-all -fno-omit-frame-pointer {WARNINGS}",
    ],
)
def test_layers_on_a_cortex_m4(layers, command):
    assert wrong_on_cortex(layers, command) == 0


def test_every_op_as_cpp(tmp_path):
    folder = write_model(tmp_path, test_ops.cases(0))
    assert wrong_on_host(folder, f"g++ -std=c++11 -pedantic {WARNINGS}") == 0


@pytest.mark.parametrize("command", ["gcc -Ofast", "gcc -Ofast -DQS_PORTABLE", "clang -Ofast"])
def test_float16_where_subnormals_are_flushed(tmp_path, command):
    """These flags link the code that makes the processor flush them."""
    assert wrong_on_host(write_model(tmp_path, list(faint_weights())), command) == 0


@pytest.mark.parametrize(("code", "other"), [("NOT_EQUAL", None), ("EQUAL", -np.inf)])
def test_infinities_and_nan_under_fast_math(tmp_path, code, other):
    x, y = Tensor((4,), "float32"), Tensor((4,), "bool")
    values = np.float32([[np.nan, -np.inf, np.finfo(np.float32).min, 1]])
    graph = Graph({"x": x}, {"y": y}, [Op(code, [x, x if other is None else constant(other)], [y])])
    expected = np.isnan(values) if other is None else values == other
    folder = write_model(tmp_path, [Case(code, graph, [values], [expected])])
    assert wrong_on_host(folder, "gcc -Ofast") == wrong_on_host(folder, "g++ -Ofast") == 0
    refusal = subprocess.run([program("clang"), "-Ofast", "-c", "net.c"], cwd=folder, capture_output=True)
    assert refusal.returncode and b"-fno-finite-math-only" in refusal.stderr
    assert wrong_on_host(folder, "clang -Ofast -fno-finite-math-only") == 0


def test_the_self_test_sees_nan_under_fast_math(tmp_path):
    x, y = Tensor((3,), "float32"), Tensor((3,), "float32")
    graph = Graph({"x": x}, {"y": y}, [Op("NEG", [x], [y])])
    case = Case("", graph, [np.float32([[np.nan, np.inf, 1]])], [np.float32([[1, 1, -1]])], 1e-4)
    assert wrong_on_host(write_model(tmp_path, [case]), "gcc -Ofast") == 2


def ram(case):
    """An upper bound, with room for the tables and the arena."""
    tensors = {x for op in case.graph.ops for x in (*op.inputs, *op.outputs)}
    return sum(2 * x.size * np.dtype(x.dtype).itemsize for x in tensors)


def test_a_16_bit_int(tmp_path):
    chains = [chain(seed, *kind) for seed, kind in enumerate(test_layers.KINDS * 12)]
    cases = [case for case in (*test_ops.cases(0), *chains) if ram(case) < 12_000]
    groups = [[]]
    for case in cases:
        if sum(map(ram, [*groups[-1], case])) > 14_000:
            groups.append([])
        groups[-1].append(case)
    assert len(cases) > 250
    for number, group in enumerate(groups):
        folder = write_model(tmp_path / str(number), group)
        flags = ARDUINO if number % 2 else "-std=gnu11 -Os"
        assert wrong_on_avr(folder, f"{flags} {WARNINGS}") == 0, [case.name for case in group]
