"""Regions, deformable convolutions, small inverses and inverse Fourier transforms, on every target."""

import numpy as np
import onnxruntime
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn
from torch.nn import functional as F

from export.backends.tflite.writer import write_tflite
from export.lowering import lower
from export.passes import OPTIMISATIONS
from tests.export.networks import Net
from tests.export.test_random_sizes import traced
from tests.lowering.direct import (
    COMPILERS,
    TFLITE_PASSES,
    captured,
    check,
    onnx_model,
    run_on,
    torch_outputs,
)

EVERY_TARGET = ("litert", "c", "wasm")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def on_onnxruntime(model, arrays):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), arrays, strict=True)})


def check_network(network, tensors, runtimes, exporter="torchscript", atol=2e-5):
    model, arrays = captured(network, tensors, exporter), [x.numpy() for x in tensors]
    expected = torch_outputs(network, tensors)
    for got, want in zip(on_onnxruntime(model, arrays), expected, strict=True):
        np.testing.assert_allclose(got, want, 1e-4, atol)
    return check(model, arrays, expected, runtimes, 1e-4, atol)


@pytest.mark.parametrize(
    ("attributes", "opset", "everywhere"),
    [
        ("sampling_ratio=2", 16, True),
        ("sampling_ratio=0", 16, True),
        ('sampling_ratio=0, coordinate_transformation_mode="output_half_pixel"', 16, False),
        ('sampling_ratio=3, mode="max"', 16, False),
        ("sampling_ratio=1", 13, False),
    ],
)
def test_roi_align(attributes, opset, everywhere, runtimes):
    """Some regions are tiny, empty, partly outside or far larger than the picture."""
    corners = np.random.default_rng(1).uniform(-6, 24, (12, 2, 2)).astype(np.float32)
    odd = [[3, 3, 3, 3], [4.1, 5.2, 4.4, 5.3], [-301, -203, 407, 509], [0, 0, 22, 18]]
    rois = np.concatenate([np.sort(corners, 1).reshape(-1, 4), np.float32(odd)])
    arrays = [normal(2, 3, 9, 11), rois, np.arange(len(rois)) % 2]
    body = f"y = RoiAlign<output_height=2, output_width=3, spatial_scale=0.5, {attributes}>(x, x1, x2)"
    model = onnx_model(body, *arrays, opset=opset)
    check(model, arrays, on_onnxruntime(model, arrays), EVERY_TARGET if everywhere else runtimes, atol=1e-5)


@pytest.mark.parametrize(("groups", "offset_groups"), [(1, 2), (2, 1), (2, 2)])
def test_deformable_convolution(groups, offset_groups, runtimes):
    arrays = [normal(2, 4, 6, 7), 2 * normal(2, 12 * offset_groups, 3, 7), normal(2, 6 * offset_groups, 3, 7)]
    attributes = (
        f"group={groups}, offset_group={offset_groups}, strides=[2,1], pads=[1,1,1,1], dilations=[1,2]"
    )
    body = f"y = DeformConv<{attributes}>(x, w, x1, b, x2)"
    model = onnx_model(body, *arrays, w=normal(6, 4 // groups, 3, 2), b=normal(6))
    expected = ReferenceEvaluator(model).run(None, dict(zip(("x", "x1", "x2"), arrays, strict=True)))
    check(model, arrays, expected, EVERY_TARGET if groups == 1 else runtimes, atol=2e-5)


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_torchvisions_ops(exporter, runtimes):
    ops = pytest.importorskip("torchvision.ops", reason="PyPI has no torchvision for this build of torch")
    torch.manual_seed(0)
    boxes = torch.tensor([[0, 1.0, 2, 7, 5], [0, -2, 0, 3, 30]])

    def forward(x, offsets, deform):
        shifts = offsets(x)
        y = deform(x, shifts[:, :24], shifts[:, 24:].sigmoid())
        regions = boxes + F.pad(x[0, 0, :2, :4], [1, 0])
        return (
            y,
            deform(x, shifts[:, :24]),
            ops.roi_align(y, regions, 2),
            ops.roi_align(y, regions, 3, 0.5, 2, True),
        )

    slides = (3, 2), (2, 1), 1, (1, 2)
    network = Net(forward, nn.Conv2d(4, 36, *slides), ops.DeformConv2d(4, 6, *slides, groups=2))
    check_network(network, [torch.randn(1, 4, 9, 8)], runtimes, exporter)


def linear_algebra(x):
    sides = x[..., :2] + 1
    solutions = torch.linalg.solve(x, sides), torch.linalg.solve(x, sides[..., 0])
    return torch.inverse(x), torch.linalg.inv(x[0]), torch.linalg.det(x), *solutions


@pytest.mark.parametrize("size", [2, 3, 4])
def test_small_matrices(size, runtimes):
    """The permutations have zeros on their diagonals, so they need pivoting."""
    torch.manual_seed(size)
    swapped = torch.stack([torch.eye(size).roll(1, 0), torch.eye(size).flip(0)])
    x = torch.cat([swapped, 3 * swapped + torch.randn(2, size, size) / 2])[None]
    check_network(Net(linear_algebra), [x], EVERY_TARGET if size == 2 else runtimes)


def test_a_singular_matrix_has_a_determinant(runtimes):
    x = torch.tensor([[[[0.0, 1, 2], [0, 3, 4], [0, 5, 6]], [[1, 2, 3], [2, 4, 6], [1, 0, 1]]]])
    check_network(Net(torch.det), [x], runtimes)


def denoised(x, layer, size=64, hop=16, **options):
    window = torch.hann_window(size) + 0.1
    spectrum = torch.stft(x, size, hop, window=window, return_complex=True)
    return torch.istft(spectrum * layer(spectrum.abs()).sigmoid(), size, hop, window=window, **options)


def test_a_transform_and_its_inverse_are_small():
    torch.manual_seed(0)
    network = Net(denoised, nn.Conv1d(33, 33, 3, padding=1))
    graph = check_network(network, [torch.randn(1, 16000)], EVERY_TARGET)
    assert len(write_tflite(graph)) < 13_200 + 20_000


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.fft.irfft(torch.complex(x, x.flip(2))),
        lambda x: torch.fft.irfft(torch.polar(x, x.flip(2)), 15, 1, "ortho"),
        lambda x: torch.fft.ifft(x * torch.exp(1j * x), 40, norm="forward").imag / 40,
        lambda x: torch.fft.irfft2(torch.fft.rfft2(x) * x[..., :17], x.shape[1:]),
        lambda x: denoised(x[0], nn.Identity(), 10, 4, length=40, normalized=True),
        lambda x: denoised(x[0, 0], nn.Identity(), 9, 3, center=False),
    ],
)
def test_inverse_transforms(function, runtimes):
    check_network(Net(function), [torch.from_numpy(normal(1, 6, 33))], runtimes, atol=1e-4)


def warped(x, **options):
    theta = torch.eye(2, 3) + x[:, 0, :2, :3] / 4
    grid = F.affine_grid(theta, x.shape, options.get("align_corners", False))
    return F.grid_sample(x, grid, **options)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: tuple(x.topk(3, 3)),
        lambda x: tuple(x.sort(2, descending=True)),
        warped,
        lambda x: warped(x, padding_mode="reflection", align_corners=True),
    ],
)
def test_sorting_and_sampling_at_varying_sizes(function, runtimes):
    samples = [torch.from_numpy(normal(1, 2, *sizes)) for sizes in ((12, 9), (3, 4), (5, 7))]
    model = traced(Net(function), samples[0])
    for runtime in {*runtimes, "c"} - {"micro"}:
        passes = OPTIMISATIONS if runtime in COMPILERS else TFLITE_PASSES
        graph, _ = lower(
            model, [(1, 2, "h", "w")], dims={"h": range(3, 13), "w": range(4, 10)}, passes=passes
        )
        for x in samples:
            for got, want in zip(run_on(runtime, graph, [x]), torch_outputs(Net(function), [x]), strict=True):
                np.testing.assert_allclose(got, want, atol=2e-5)
