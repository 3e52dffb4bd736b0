"""Each precision of networks whose sizes vary, calibrated on some sizes and judged on others."""

import io

import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

from export.backends.tflite.backend import Tflite
from export.backends.tflite.writer import write_tflite
from export.lowering import lower
from export.quantise import at_precision
from qship.formats.model_file import ModelFile
from qship.settings.exporting import TfliteSettings
from tests.integer.direct import relative_error
from tests.integer.networks import Net
from verify.samples import Samples

DIMS = {"h": range(8, 33, 4), "w": range(8, 33, 4), "t": range(2, 25)}
PICTURES = (1, 3, "h", "w"), [(3, 32, 32), (3, 8, 8), (3, 16, 24), (3, 24, 12)], [(3, 12, 28), (3, 20, 8)]
SEQUENCES = (1, "t", 16), [(24, 16), (2, 16), (9, 16), (15, 16)], [(5, 16), (20, 16)]


def u_net(x, down, middle, up):
    x = middle(down(x).relu())
    return up(functional.interpolate(functional.hardswish(x), scale_factor=2, mode="bilinear"))


def classifier(x, conv, head):
    return head(conv(x).relu().mean((2, 3)) + conv(x).amax((2, 3)))


def resized(x, down, up):
    return up(functional.interpolate(down(x), x.shape[2:], mode="bilinear", align_corners=True))


def attention(x, keys, values):
    scores = x @ keys(x).transpose(1, 2) / 4
    return values(torch.where(scores > -1, scores, 0.0).softmax(-1) @ x)


def running_mean(x, first, last):
    return last(first(x).cumsum(1) / 4 + first(x).sum(1, keepdim=True) / x.shape[1])


NETWORKS = {
    "u-net": (
        lambda: Net(u_net, nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, 1, 1), nn.Conv2d(8, 2, 1)),
        PICTURES,
    ),
    "classifier": (lambda: Net(classifier, nn.Conv2d(3, 16, 3, 2), nn.Linear(16, 5)), PICTURES),
    "resized": (lambda: Net(resized, nn.Conv2d(3, 4, 3, 3), nn.Conv2d(4, 2, 1)), PICTURES),
    "attention": (lambda: Net(attention, nn.Linear(16, 16), nn.Linear(16, 8)), SEQUENCES),
    "running mean": (lambda: Net(running_mean, nn.Linear(16, 16), nn.Linear(16, 8)), SEQUENCES),
    "pointer": (lambda: Net(lambda x, score: score(x)[..., 0].log_softmax(1), nn.Linear(16, 2)), SEQUENCES),
}


def traced(network, x, shape):
    content, axes = io.BytesIO(), {axis: size for axis, size in enumerate(shape) if size in DIMS}
    torch.onnx.export(
        network.eval(), (x,), content, dynamo=False, input_names=["x"], dynamic_axes={"x": axes}
    )
    return onnx.load_from_string(content.getvalue())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("precision", ["int8-weights", "int8", "int8-full", "int16x8"])
@pytest.mark.parametrize("name", NETWORKS)
def test_one_file_is_right_at_sizes_that_it_never_saw(workers, name, precision):
    torch.manual_seed(0)
    make, (shape, given, others) = NETWORKS[name]
    network, backend = make(), Tflite(TfliteSettings(precision=precision))
    dims = {size: DIMS[size] for size in shape if size in DIMS}
    model = traced(network, torch.randn(1, *given[2]), shape)
    graph, _ = lower(model, [shape], dims=dims, passes=backend.passes())
    chunks = [[torch.randn(16, 1, *size).numpy()] for size in given]
    samples = Samples(64, "", lambda: iter(chunks), at_usual_sizes=lambda: iter(chunks[2:3]))
    result = at_precision(graph, backend.settings, samples, backend.quantiser_target(workers))
    file = ModelFile.of_tflite(write_tflite(result.graph, result.contract), None)
    assert any(x.dtype == "int8" for op in file.tflite.ops for x in op.inputs)
    errors = [relative_error(file, network, torch.randn(8, *size)) for size in others]
    is_fine = precision == "int16x8" and name != "resized"  # That resize has only 8 bits.
    assert max(errors) < (0.03 if is_fine else 0.12)
