"""The loops that Keras' layers become in a .tflite file compile, and so do our own."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

from export.backends.tflite.whiles import While
from export.backends.tflite.writer import write_tflite
from export.ir.builder import GraphBuilder
from export.ir.graph import Graph, Op, Tensor, constant
from export.ir.loops import nested, scans_in
from export.ir.sizes import dimensions
from export.lowering.from_tflite import read_graph
from qship import BadInputError
from qship.formats.model_file import ModelFile
from tests.compiled.support import Case, assert_all_right, run_file
from tests.export.networks import Net
from tests.lowering.direct import captured, lowered
from tests.tiny_tflite import TinyTflite

RNG = np.random.default_rng(0)
STEPS, WIDTH = 6, 3


def ints(values):
    return constant(values, "int32")


def keras_while(is_counted=True):
    """It has two counters, and writes a row by joining it to the slices around it."""

    def ports():
        shapes = (), (), (STEPS, 1, WIDTH), (1, WIDTH), (STEPS, 1, WIDTH)
        return [Tensor(shape, "float32" if shape else "int32") for shape in shapes]

    def graph(g, inputs, outputs):
        return Graph(
            *({f"{role}{at}": x for at, x in enumerate(xs)} for role, xs in (("i", inputs), ("o", outputs))),
            g.graph.ops,
        )

    g, inputs = GraphBuilder(), ports()
    tests = [g.emit("LESS", [x, ints(STEPS)], "bool") for x in inputs[:2]]
    if not is_counted:
        peak = g.emit("REDUCE_MAX", [inputs[3], ints([0, 1])], keepDims=False)
        tests[0] = g.emit("LESS", [peak, constant(0.9)], "bool")
    condition = graph(g, inputs, [g.emit("LOGICAL_AND", tests)])

    g, inputs = GraphBuilder(), ports()
    turn, time, rows, hidden, x = inputs
    later = [g.emit("ADD", [counter, ints(1)]) for counter in (turn, time)]
    recalled = g.emit("FULLY_CONNECTED", [hidden, constant(RNG.normal(size=(WIDTH, WIDTH)))])
    new = g.emit("TANH", [g.emit("ADD", [recalled, g.emit("GATHER", [x, time], axis=0)])])

    def part(begin, size):
        return g.add(
            Op("SLICE", [rows, begin, size], [Tensor((dimensions({"n": (0, 1)})["n"], 1, WIDTH), "float32")])
        )[0]

    def vector(first, rest):
        return g.emit("CONCATENATION", [g.reshaped(first, [1]), ints([rest, rest])], axis=0)

    head, tail = part(ints([0, 0, 0]), vector(time, -1)), part(vector(later[1], 0), ints([-1, -1, -1]))
    parts = [head, g.reshaped(new, (1, 1, WIDTH)), tail]
    written = g.add(Op("CONCATENATION", parts, [Tensor(rows.shape, "float32")], {"axis": 0}))
    body = graph(g, inputs, [*later, *written, new, x])

    x, results = Tensor(x.shape, "float32"), ports()
    starts = [ints(0), ints(0), constant(np.zeros(rows.shape)), constant(np.ones(hidden.shape) / 2), x]
    loop = While("WHILE", starts, results, condition=condition, body=body)
    main = Graph({"x": x}, {"all": results[2], "last": results[3]}, [loop])
    with mock.patch("export.backends.tflite.writer.with_whiles", return_value=main):
        return write_tflite(Graph())


def fused_lstm(steps=STEPS, is_time_major=False):
    file, units = TinyTflite(), 4
    axes = (steps, 2) if is_time_major else (2, steps)
    x, y = file.tensor("x", (*axes, WIDTH)), file.tensor("y", (*axes, units))
    states = [file.tensor(name, (2, units)) for name in "hc"]
    for index in states:
        file.graph.tensors[index].isVariable = True

    def gates(*shape):
        return [file.constant(RNG.normal(size=shape).astype(np.float32)) for _ in range(4)]

    operands = [x, *gates(units, WIDTH), *gates(units, units), -1, -1, -1, *gates(units), -1, -1, *states]
    options = {"fusedActivationFunction": 4, "cellClip": 0.8, "timeMajor": is_time_major}
    file.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", operands + [-1] * 4, y, "UnidirectionalSequenceLSTMOptions", **options
    )
    return file.finish([x], [y])[0]


def our_own():
    network = Net(lambda x, rnn: rnn(x)[0], nn.GRU(WIDTH, 4, batch_first=True, bidirectional=True))
    x = torch.randn(1, STEPS, WIDTH)
    return write_tflite(lowered(captured(network, [x]), [x], most_unrolled=1))


def read(content):
    return ModelFile.of_tflite(content, Path("net.tflite"))


def test_loops_compile_as_loops():
    files = {"while": keras_while(), "ours": our_own(), "fused": fused_lstm()}
    cases = []
    for name, content in (files | {"time-major": fused_lstm(is_time_major=True)}).items():
        file = read(content)
        graph, x = read_graph(file), RNG.normal(size=(3, *file.signature.inputs[0].shape)).astype(np.float32)
        assert [len(scan.sequences) for scan in scans_in(nested(graph.ops))] in ([1], [1, 1])
        cases.append(Case(name, graph, [x], run_file("litert-reference", content, file.signature, [x]), 1e-5))
    assert_all_right("gcc", cases)


@pytest.mark.parametrize(
    ("content", "words"),
    [(keras_while(is_counted=False), "depends on the values"), (fused_lstm(steps=1), "one step a call")],
    ids=["while", "fused"],
)
def test_what_would_not_compile_to_the_same_is_refused(content, words):
    with pytest.raises(BadInputError, match=words):
        read_graph(read(content))
