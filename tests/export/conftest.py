import numpy as np
import pytest
import torch
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from export.backends.tflite.backend import Tflite
from export.job import open_conversion
from qship.loading.outputs import named_outputs
from qship.names import UserPackages
from qship.settings.exporting import TfliteSettings
from verify.source import LiveModule


def run_tflite(content, arrays, kernels=OpResolverType.AUTO):
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    for detail, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.resize_tensor_input(detail["index"], array.shape, strict=True)
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.set_tensor(detail["index"], array.astype(detail["dtype"]))
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def assert_same_as_torch(content, network, tensors, kernels=OpResolverType.AUTO):
    """A comparison that owes nothing to the gate."""
    with torch.no_grad():
        expected = list(named_outputs(network.eval()(*(x.clone() for x in tensors))).values())
    actual = run_tflite(content, [tensor.numpy() for tensor in tensors], kernels)
    for got, want in zip(actual, expected, strict=True):
        assert got.shape == want.shape
        scale = float(want.float().nan_to_num(neginf=0).abs().max())
        np.testing.assert_allclose(got, want.numpy(), rtol=1e-4, atol=1e-4 * scale)


@pytest.fixture
def convert(workers, micro):
    """Convert a live module, with the gate on LiteRT, its reference kernels and Micro."""

    def convert_module(network, *samples, runtimes=("litert", "litert-reference", *micro), **settings):
        inputs = {f"arr_{i}": x.numpy() for i, x in enumerate(samples)} or None
        backend = Tflite(TfliteSettings(inputs=inputs, **settings))
        backend.runtimes = runtimes
        with open_conversion(LiveModule(network, UserPackages()), backend, workers) as (_, conversion):
            return conversion.run()

    return convert_module
