"""Lowering and running in this process, with no gate in between."""

from contextlib import closing

import numpy as np
import onnx
import torch

from export.backends.c.sources import c_sources
from export.backends.compiled.backend import as_file
from export.backends.tflite.legalise import legalising
from export.backends.tflite.writer import write_tflite
from export.backends.wasm.backend import wasm_files
from export.capture.attempts import load_exporter
from export.capture.survey import survey
from export.capture.tidy import tidy
from export.ir.sizes import OPEN_BATCH, OPEN_BATCH_SIZES, Size
from export.lowering import lower
from export.passes import OPTIMISATIONS
from model.loading import adopt_network
from qship.dimensions import Dimension
from qship.formats.contract import Contract, Port
from qship.formats.model_file import ModelFile
from qship.formats.signature import TensorSpec
from qship.loading.outputs import named_outputs
from qship.names import UserPackages
from qship.runtimes import RUNTIMES
from qship.settings.reading import ModelOptions

COMPILERS = {"c": c_sources, "wasm": wasm_files}
TFLITE_PASSES = (*legalising(native_groups=False), *OPTIMISATIONS)


def onnx_model(body, *arrays, result="float", opset=20, **constants):
    """`body` is ONNX text that computes y from x, x1, x2 and the constants."""
    graph = onnx.parser.parse_graph(f"g () => ({result} y) {{ {body} }}")
    for number, array in enumerate(arrays):
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(f"x{number or ''}", dtype, array.shape))
    graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)], ir_version=10)


def captured(network, tensors, exporter="torchscript", batch=1):
    options = ModelOptions(
        input_shapes=[(1, *x.shape[1:]) for x in tensors], input_types=[x.numpy().dtype.name for x in tensors]
    )
    adopted = adopt_network(network.eval(), options, UserPackages())
    exporter = load_exporter(exporter)
    content = exporter.to_onnx(adopted, batch, survey(adopted, exporter, None))
    return tidy(content, exporter, adopted.signature, batch)


def lowered(model, arrays, passes=TFLITE_PASSES, open_batch=False, **options):
    shapes = [tuple(array.shape) for array in arrays]
    if open_batch:
        shapes, options["dims"] = [(OPEN_BATCH, *x[1:]) for x in shapes], {OPEN_BATCH: OPEN_BATCH_SIZES}
    return lower(model, shapes, passes=passes, **options)[0]


def codes(graph):
    return [op.code for op in graph.ops]


def torch_outputs(network, tensors):
    with torch.no_grad():
        return [y.numpy() for y in named_outputs(network.eval()(*(x.clone() for x in tensors))).values()]


def contract_of(graph):
    def entry(size):
        if not isinstance(size, Size):
            return size
        name = size.operands[0]
        return Dimension.of(name, graph.dims[name]) if size.operator == "dim" else None

    inputs, outputs = (
        tuple(Port(TensorSpec(name, tuple(map(entry, x.shape)), x.dtype)) for name, x in side.items())
        for side in (graph.inputs, graph.outputs)
    )
    return Contract(inputs, outputs, "fp32")


def compiled(runtime, graph):
    return as_file(COMPILERS[runtime](graph, contract_of(graph), "net"))


def run_on(runtime, graph, arrays):
    file = (
        ModelFile.of_tflite(write_tflite(graph), None)
        if runtime not in COMPILERS
        else compiled(runtime, graph)
    )
    runner = RUNTIMES[runtime].load(file.content, file.signature)
    calls = [np.asarray(x).astype(t.dtype)[None] for x, t in zip(arrays, graph.inputs.values(), strict=True)]
    with closing(runner):
        return [stack[0] for stack in runner.run(calls)[0]]


def check(model, arrays, expected, runtimes, rtol=0, atol=0, **options):
    """Returns the TFLite graph."""
    graph = lowered(model, arrays, **options)
    for runtime in runtimes:
        own = lowered(model, arrays, OPTIMISATIONS, **options) if runtime in COMPILERS else graph
        for got, want in zip(run_on(runtime, own, arrays), expected, strict=True):
            assert got.shape == want.shape
            np.testing.assert_allclose(got, want, rtol, atol, err_msg=runtime)
    return graph
