"""Sorting, sampling, volumes, spectra and windows, against PyTorch."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from export.backends.tflite.writer import write_tflite
from export.lowering import lower
from tests.export.conftest import run_tflite
from tests.export.networks import Net, with_statistics
from tests.lowering.direct import (
    COMPILERS,
    TFLITE_PASSES,
    captured,
    check,
    codes,
    lowered,
    onnx_model,
    torch_outputs,
)


def check_network(network, x, runtimes, atol=1e-5):
    """At batch 1 and at that of x, and with an open batch. Returns the first graph."""
    model, expected = captured(network, [x], batch=None), torch_outputs(network, [x])
    check(model, [x], expected, runtimes, atol=atol)
    content = write_tflite(lowered(model, [x], open_batch=True))
    for got, want in zip(run_tflite(content, [x.numpy()]), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=atol)
    return check(model, [x[:1]], torch_outputs(network, [x[:1]]), runtimes[:3], atol=atol)


@pytest.mark.parametrize("k", [1, 3, 20])
@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("kind", ["masked", "wide"])
def test_top_k_keeps_equals_in_order(k, largest, kind, runtimes):
    x = torch.randint(-2, 3, (2, 20, 3))
    x = x + 2**30 if kind == "wide" else x.float().masked_fill(x < 2 * largest, -torch.inf)
    x[0, 5] = 2**31 - 1 if kind == "wide" else torch.inf
    expected = [each[:, :k].numpy() for each in x.sort(dim=1, descending=bool(largest), stable=True)]
    for outputs, want in zip(("y, i", "v, y"), expected, strict=True):
        result = "float" if want.dtype == np.float32 else "int64"
        model = onnx_model(
            f"{outputs} = TopK<axis=1, largest={largest}>(x, k)", x.numpy(), result=result, k=[k]
        )
        check(model, [x], [want], runtimes)


def test_top_k_and_sort_in_a_network(runtimes):
    network = Net(lambda x, fc: (*fc(x).topk(3), *fc(x).sort(descending=True)), nn.Linear(6, 12))
    check_network(network, torch.randn(3, 6), runtimes)


@pytest.mark.parametrize(
    ("mode", "padding", "corners"),
    list(
        itertools.product(
            ["bilinear", "nearest", "bicubic"], ["zeros", "border", "reflection"], [False, True]
        )
    ),
)
def test_grid_sample(mode, padding, corners, runtimes):
    def warp(x):
        return F.grid_sample(x, x[:, :2, 1:].permute(0, 2, 3, 1), mode, padding, corners)

    check_network(Net(warp), torch.randn(2, 3, 5, 6) * 1.5, runtimes, atol=3e-5)


def test_grid_sample_in_a_volume_by_a_constant_grid(runtimes):
    x, grid = torch.randn(2, 2, 3, 4, 5), torch.randn(2, 2, 3, 2, 3)
    model = onnx_model("y = GridSample(x, grid)", x.numpy(), grid=grid.numpy())
    check(model, [x], [F.grid_sample(x, grid, align_corners=False).numpy()], runtimes, atol=1e-5)


def test_a_wild_grid_reads_nothing_outside_the_image(runtimes):
    x, grid = np.ones((1, 1, 2, 2), np.float32), np.float32([[[[1e30, 0], [-1e30, 5], [np.nan, 0]]]])
    model = onnx_model('y = GridSample<mode="nearest", padding_mode="border">(x, x1)', x, grid)
    check(model, [x, grid], [np.ones((1, 1, 1, 3))], runtimes)


VOLUMES = {
    "board": lambda: Net(nn.Conv3d(4, 6, 3, padding=1), nn.BatchNorm3d(6), nn.ReLU(), nn.Flatten()),
    "uneven": lambda: Net(nn.Conv3d(4, 1, (2, 3, 1), (2, 1, 2), (2, 0, 1), (2, 1, 1)), nn.Conv3d(1, 2, 2)),
    "groups": lambda: Net(nn.Conv3d(4, 4, 3, 1, 1, groups=4), nn.Conv3d(4, 6, 2, groups=2)),
    "transposed": lambda: Net(
        nn.ConvTranspose3d(4, 4, 3, 2, 1, 1), nn.ConvTranspose3d(4, 2, 2, groups=2, dilation=2)
    ),
    "pools": lambda: Net(
        lambda x: (
            F.max_pool3d(x, 2), F.max_pool3d(x, 3, 1, 1), F.max_pool3d(x, (1, 3, 2), 2, (0, 1, 1)),
            F.avg_pool3d(x, 3, 1, 1, count_include_pad=False), F.avg_pool3d(x, (3, 1, 1), 2, (1, 0, 0)),
            F.adaptive_avg_pool3d(x, 1),
        )
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", VOLUMES)
def test_volumes(name, runtimes):
    graph = check_network(with_statistics(VOLUMES[name]()), torch.randn(2, 4, 4, 5, 6), runtimes)
    if name == "board":  # The norm and the ReLU are folded into one convolution.
        assert [code for code in codes(graph) if code in ("CONV_2D", "MUL", "ADD", "RELU")] == ["CONV_2D"]


@pytest.mark.parametrize(("size", "step"), [(400, 160), (512, 128), (67, 30), (16, 20)])
def test_spectrogram(size, step, runtimes):
    x, window = torch.randn(2, 4000), torch.hann_window(size)
    spectrum = torch.stft(x, size, step, window=window, center=False, return_complex=True)
    model = onnx_model("y = STFT(x, step, window)", x.numpy(), step=step, window=window.numpy())
    graph = check(model, [x], [torch.view_as_real(spectrum.mT).numpy()], runtimes, atol=3e-5)
    assert len(write_tflite(graph)) < 45_000


@pytest.mark.parametrize("n", [10, 15, 100])
def test_inverse_real_transform(n, runtimes):
    x = torch.randn(2, 8, 2)
    model = onnx_model("y = DFT<inverse=1, onesided=1>(x, n)", x.numpy(), n=n)
    check(model, [x], [torch.fft.irfft(torch.view_as_complex(x), n)[..., None].numpy()], runtimes, atol=1e-6)


@pytest.mark.parametrize(("size", "step", "most"), [(400, 160, 3), (401, 160, 10), (100, 1, 24), (50, 77, 5)])
def test_unfold_is_compact(size, step, most, runtimes):
    x = torch.randn(1, 16_000)
    places = torch.arange(16_000).unfold(0, size, step).numpy()
    model = onnx_model("y = Gather<axis=1>(x, places)", x.numpy(), places=places)
    graph = check(model, [x], [x.unfold(1, size, step).numpy()], runtimes)
    assert len(graph.ops) <= most
    assert len(write_tflite(graph)) < 8000


def test_a_linear_layer_on_a_sequence_takes_its_bias(runtimes):
    graph = check_network(Net(nn.Linear(6, 4), nn.ReLU()), torch.randn(2, 5, 6), runtimes)
    assert codes(graph) == ["FULLY_CONNECTED", "RESHAPE"]


def test_pixel_shuffle_is_compact(runtimes):
    network = Net(
        nn.Conv2d(3, 8, 1), nn.PixelShuffle(2), nn.Conv2d(2, 2, 1), nn.PixelUnshuffle(2), nn.Conv2d(8, 3, 1)
    )
    graph = check_network(network, torch.randn(2, 3, 4, 5), runtimes)
    assert codes(graph)[1:-1] == ["CONV_2D", "DEPTH_TO_SPACE", "CONV_2D", "SPACE_TO_DEPTH", "CONV_2D"]


def test_a_mask_of_rows_clears_rows(runtimes):
    body = """m = Greater(x1, nought) n = NonZero(m) cells = Transpose(n) size = Shape<end=1>(cells)
        shape = Concat<axis=0>(size, three) zeros = Expand(nought, shape) rows = Reshape(zeros, shape)
        y = ScatterND(x, cells, rows)"""
    arrays = [np.ones((3, 3), np.float32), np.float32([1, -1, -1])]
    model = onnx_model(body, *arrays, nought=np.float32(0), three=[3])
    check(model, arrays, [np.float32([[0, 0, 0], [1, 1, 1], [1, 1, 1]])], runtimes)


def test_a_gather_along_a_width_that_varies():
    x = np.arange(64, dtype=np.float32).reshape(1, 2, 4, 8)
    model = onnx_model("y = Gather<axis=3>(x, order)", x, order=[0, 2, 1])
    graph, _ = lower(model, [(1, 2, 4, "w")], dims={"w": (8, 16)}, passes=TFLITE_PASSES)
    np.testing.assert_array_equal(run_tflite(write_tflite(graph), [x])[0], x[..., [0, 2, 1]])


def test_tf_half_pixel_for_nn(runtimes):
    x = np.arange(5, dtype=np.float32).reshape(1, 1, 1, 5)
    node = 'Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">'
    model = onnx_model(f"y = {node}(x, no, no, sizes)", x, opset=11, no=np.float32([]), sizes=[1, 1, 1, 3])
    check(model, [x], [np.float32([[[[0, 2, 4]]]])], runtimes)


def test_one_of_each_in_c_and_webassembly():
    def forward(x, volume, lstm, gru):
        images = F.max_pool3d(volume(x), 2).flatten(1, 2)
        steps = F.grid_sample(images, images[:, :2].permute(0, 2, 3, 1), align_corners=False).flatten(2)
        spectrum = torch.stft(x.flatten(1), 80, 30, window=torch.hann_window(80), return_complex=True)
        return *gru(lstm(steps)[0])[0].topk(2), spectrum.abs().atan(), (x * 1e9).long() % 1000 // 7

    recurrent = (nn.LSTM(6, 4, batch_first=True), nn.GRU(4, 3, batch_first=True, bidirectional=True))
    network, x = Net(forward, nn.Conv3d(2, 2, 3, padding=1), *recurrent), torch.rand(1, 2, 4, 4, 6)
    check(captured(network, [x]), [x], torch_outputs(network, [x]), COMPILERS, atol=1e-5)
