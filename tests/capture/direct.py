"""Capture alone, with no gate behind it, and its ONNX file on onnxruntime."""

import numpy as np
import onnxruntime
import torch

from export.capture.attempts import with_each_exporter
from model.loading import adopt_network
from qship.loading.outputs import named_outputs
from qship.names import UserPackages
from qship.settings.reading import ModelOptions


def capture(module, *like, exporter="auto", batch=1, allowed=None, ranges=()):
    """`like` gives each input's shape and type, and `allowed` real samples of the first."""
    types = [str(x.dtype).removeprefix("torch.") for x in like]
    options = ModelOptions(input_shapes=[x.shape for x in like], input_types=types)
    network = adopt_network(module, options, UserPackages())
    return with_each_exporter(
        lambda function, *arguments: function(network, *arguments),
        network.signature,
        exporter,
        batch,
        lambda captured: captured,
        None if allowed is None else lambda count: [allowed[:count, None].numpy()],
        ranges,
    )


def run_onnx(captured, *inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(captured.content, options)
    return session.run(None, {x.name: y.numpy() for x, y in zip(session.get_inputs(), inputs, strict=True)})


def run_torch(module, *inputs):
    with torch.no_grad():
        return [x.numpy() for x in named_outputs(module.eval()(*(x.clone() for x in inputs))).values()]


def assert_right(captured, module, *inputs, tolerance=1e-5):
    for got, want in zip(run_onnx(captured, *inputs), run_torch(module, *inputs), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * float(np.abs(want).max()))


def op_types(captured):
    return [node.op_type for node in captured.onnx.graph.node if node.op_type != "Constant"]
