"""The ONNX file itself is right where PyTorch's exporters, left alone, are wrong or refuse."""

from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.nn import functional as F

from qship.formats.model_file import ModelFile
from tests.capture.direct import assert_right, capture, op_types, run_onnx, run_torch
from tests.export.conftest import assert_same_as_torch, run_tflite
from tests.export.networks import Net, with_statistics

pytestmark = pytest.mark.filterwarnings("ignore")

SIZES = torch.cat([torch.logspace(-30, 30, 121), torch.linspace(0.05, 30, 150), torch.tensor([1.0, 90])])
REALS = torch.cat([SIZES, -SIZES, torch.zeros(1)])[None]
WHOLE = torch.tensor([[-(2**31), -(2**24) - 1, -50, -15, -14, -8, -1, 0, 1, 7, 50, 2**24 + 1, 2**31 - 1]])


def stable(x):
    other = x.roll(100, 1)
    return (
        *(function(x) for function in (torch.log1p, torch.expm1, F.logsigmoid, torch.sinh, torch.asinh)),
        torch.arctanh(x.clamp(-0.9, 0.9)),
        F.softplus(x, 2, 3),
        F.softplus(x.clamp(-80, -1)).log(),
        x.clamp(-80, -1).sigmoid().log(),
        torch.logaddexp(x, other),
        torch.logaddexp(x.clamp(-80, 80), torch.full_like(x, -torch.inf)),
        F.binary_cross_entropy_with_logits(x, x * 0, reduction="none"),
        x % 0.3,
        x % -2,
        x % other,
        x.clamp(-1e5, 1e5) // 0.1,
        torch.hypot(x, other),
        x.copysign(other * 0),
        x.copysign(-2),
        torch.atan2(x, other),
        torch.atan2(x, x.abs() * 0),
        torch.atan2(x * 0, x),
        torch.atan2(other * 0, x * 0),
    )


def whole(t):
    return (
        *(t // 7, t // -7, t.int() // 7, 100 // t.clamp(min=3), t % 7, t % -7, t.fmod(7), t >> 2),
        *(torch.div(t, t.flip(1).clamp(max=-2), rounding_mode=mode) for mode in ("floor", "trunc")),
    )


def test_functions_keep_their_digits_from_1e_30_to_1e30(exporter):
    module = Net(stable)
    results = zip(
        run_onnx(capture(module, REALS, exporter=exporter), REALS), run_torch(module, REALS), strict=True
    )
    for index, (got, want) in enumerate(results):
        defined = ~np.isnan(want)
        np.testing.assert_allclose(
            got[defined], want[defined], rtol=2e-5, atol=1e-37, err_msg=f"output {index}"
        )


def test_integers_are_exact(exporter):
    got = run_onnx(capture(Net(whole), WHOLE, exporter=exporter), WHOLE)
    assert got[0][0, 2:7].tolist() == [-8, -3, -2, -2, -1]
    assert [x.tolist() for x in got] == [x.tolist() for x in whole(WHOLE)]


def test_a_roll_follows_its_shift(exporter):
    module = Net(lambda x: (x.roll(x.argmax(), 1), torch.roll(x, -x.argmax())))
    assert_right(
        capture(module, torch.zeros(1, 5), exporter=exporter), module, torch.tensor([[1.0, 2, 3, 9, 4]])
    )


def test_unfold_takes_no_op_for_each_window(exporter):
    module, x = Net(lambda x: x.unfold(1, 400, 160)), torch.randn(1, 16000)
    captured = capture(module, x, exporter=exporter, batch=None)
    assert len(op_types(captured)) < 5  # There are 98 windows.
    assert_right(captured, module, torch.randn(3, 16000))
    patches = Net(lambda x: (x.unfold(2, 2, 2).unfold(-2, 3, 1), F.unfold(x, 2)))
    image = torch.randn(1, 2, 4, 5)
    assert_right(capture(patches, image, exporter=exporter), patches, image)


def log_mel(x):
    spectrum = torch.stft(x, 400, 160, window=torch.hann_window(400), return_complex=True)
    return torch.linspace(0, 1, 201 * 8).reshape(8, 201).matmul(spectrum[..., :-1].abs() ** 2).log10()


def packed_batch(x):
    window = torch.hamming_window(200, periodic=False)
    spectrum = torch.stft(x.reshape(-1, x.shape[-1]), 256, 100, 200, window, return_complex=True)
    spectrum = spectrum.reshape(x.shape[:-1] + spectrum.shape[-2:])
    spectrum /= window.pow(2).sum().sqrt()
    return torch.abs(spectrum).pow(2), (spectrum * spectrum.conj()).real, torch.view_as_real(spectrum)


SPECTRA = {
    "log mel": log_mel,
    "packed batch": packed_batch,
    "real pairs": lambda x: x.stft(64, center=False, normalized=True, onesided=False, return_complex=False),
    "rfft": lambda x: (torch.fft.rfft(x.unfold(1, 128, 64)).abs(), torch.fft.rfft(x, 512, norm="ortho").imag),
    "fft2 by axes": lambda x: torch.fft.fft(torch.fft.fft(x.reshape(-1, 40, 40)), dim=1).real,
}


@pytest.mark.parametrize("name", SPECTRA)
def test_spectra(exporter, name):
    module = Net(SPECTRA[name])
    captured = capture(module, torch.zeros(1, 1600), exporter=exporter, batch=None)
    assert_right(captured, module, torch.randn(3, 1600), tolerance=5e-5)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN, partial(nn.RNN, nonlinearity="relu")])
@pytest.mark.parametrize(
    "options", [{}, {"num_layers": 2, "bidirectional": True, "batch_first": True, "bias": False}]
)
def test_recurrent_layers_stay_single_ops(exporter, kind, options):
    module, x = kind(6, 12, **options), torch.randn(1, 10, 6)
    captured = capture(module, x, exporter=exporter)
    assert op_types(captured).count(type(module).__name__) == module.num_layers
    assert_right(captured, module, x)


@pytest.mark.parametrize(
    "options", [{}, {"num_layers": 2, "bidirectional": True, "batch_first": True, "bias": False}]
)
def test_lstm_with_a_projection(exporter, options):
    module, x = nn.LSTM(6, 12, proj_size=5, **options), torch.randn(2, 3, 6)
    assert_right(capture(module, x, exporter=exporter), module, x)


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM, nn.RNN])
@pytest.mark.parametrize("batch", [1, None])
def test_the_last_state_of_a_packed_sequence(exporter, kind, batch):
    class Packs(kind):
        def forward(self, x, lengths):
            state = super().forward(nn.utils.rnn.pack_padded_sequence(x, lengths, True, False))[1]
            return (state[0] if kind is nn.LSTM else state).transpose(0, 1)

    module, lengths = Packs(3, 4, 2, bidirectional=True), torch.tensor([4, 6, 2][: batch or 3])
    x = torch.randn(len(lengths), 6, 3)
    assert_right(capture(module, x[:1], lengths[:1], exporter=exporter, batch=batch), module, x, lengths)


def test_a_packed_sequence_is_padded_again(exporter):
    class Unpacks(nn.GRU):
        def forward(self, x, lengths):
            steps = super().forward(nn.utils.rnn.pack_padded_sequence(x, lengths, True, False))[0]
            return nn.utils.rnn.pad_packed_sequence(steps, True, total_length=6)[0]

    module, x, lengths = Unpacks(3, 4, bidirectional=True), torch.randn(3, 6, 3), torch.tensor([4, 6, 2])
    assert_right(capture(module, x, lengths, exporter=exporter), module, x, lengths)


def test_attention_without_an_axis_of_heads(exporter):
    module = Net(lambda x: F.scaled_dot_product_attention(x, x, x * 2, x[:, None, :, 0] > -1))
    x = torch.randn(3, 5, 4)
    assert_right(capture(module, x[:1], exporter=exporter, batch=None), module, x)


def test_windows(exporter):
    def forward(x):
        kinds = torch.hann_window, torch.hamming_window, torch.blackman_window, torch.bartlett_window
        windows = [kind(9, periodic) for kind in (*kinds, torch.kaiser_window) for periodic in (True, False)]
        return x * torch.stack([*windows, torch.kaiser_window(9, True, beta=3.0)])

    module, x = Net(forward), torch.randn(1, 1, 9)
    assert_right(capture(module, x, exporter=exporter), module, x)


def test_ranks_and_sampling(exporter):
    def forward(x):
        warp = F.affine_grid(x[:, 0, :2, :3], x.shape, align_corners=False)
        return (
            *(*x.topk(3), *x.sort(1, descending=True), x.argsort(), x.topk(2, 2, largest=False).indices),
            *(F.grid_sample(x, warp, mode, align_corners=False) for mode in ("bilinear", "nearest")),
        )

    module, x = Net(forward), torch.randn(1, 3, 4, 5)
    assert_right(capture(module, x, exporter=exporter), module, x)


def trained_for_int8(backend):
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(36, 3)
    module = with_statistics(nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub()))
    module.qconfig = quantization.get_default_qat_qconfig(backend)
    quantization.fuse_modules_qat(module, [["1", "2", "3"]], inplace=True)
    module = quantization.prepare_qat(module)
    module(torch.randn(64, 2, 5, 5))
    return module


@pytest.mark.parametrize("backend", ["x86", "qnnpack"])
def test_learned_scales_become_quantize_linear(exporter, backend):
    module, x = trained_for_int8(backend), torch.randn(1, 2, 5, 5) * 3
    captured = capture(module, x, exporter=exporter)
    assert op_types(captured).count("QuantizeLinear") == 5  # The input, and each layer's weights and output.
    assert set(op_types(captured)) <= {
        "QuantizeLinear",
        "DequantizeLinear",
        "Clip",
        "Conv",
        "Relu",
        "Flatten",
        "Reshape",
        "Gemm",
    }
    assert_right(captured, module.apply(quantization.disable_observer), x)


def test_learned_scales_are_right_on_onnxruntime_as_users_open_it(ship, capfd):
    module, x = trained_for_int8("qnnpack").apply(quantization.disable_observer), torch.randn(300, 2, 5, 5)
    path = ship(module, target="onnx", input_shapes=[(1, 2, 5, 5)]).path
    capfd.readouterr()
    got = onnxruntime.InferenceSession(path).run(None, {"input": x.numpy()})[0]
    assert capfd.readouterr().err == ""
    steps = np.abs(got - run_torch(module, x)[0]) / float(module[5].activation_post_process.scale)
    assert steps.max() < 1.01  # It rounds each bias, as every integer kernel does.
    assert steps.mean() < 0.05
    # Signed weights saturate only on some processors.
    assert all(x.data_type != x.INT8 for x in ModelFile.read(path).onnx.graph.initializer)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_large_recurrent_layers_reach_tflite_through_dynamo(ship, kind):
    module = Net(lambda x, layer: layer(x)[0], kind(64, 96, batch_first=True, bidirectional=True))
    path = ship(module, input_shapes=[(1, 3, 64)], exporter="dynamo", batch="dynamic", verify=False).path
    assert_same_as_torch(path.read_bytes(), module, [torch.randn(2, 3, 64)])


def test_learned_scales_reach_int8_through_dynamo(ship):
    module, x = trained_for_int8("qnnpack").apply(quantization.disable_observer), torch.randn(1, 2, 5, 5)
    options = {"precision": "int8", "exporter": "dynamo", "verify": False}
    [got] = run_tflite(ship(module, input_shapes=[x.shape], **options).path.read_bytes(), [x.numpy()])
    assert np.abs(got - run_torch(module, x)[0]).max() < 1.01 * float(module[5].activation_post_process.scale)


def test_an_overflow_stays_infinite():
    module = Net(lambda x: (x * x.exp().log1p().tanh(), 1 / torch.hypot(x.exp(), x)))
    x = torch.tensor([[1.0, -1, 50, 100]])
    assert_right(capture(module, x), module, x)


def test_arguments_may_have_numpy_s_names():
    module = Net(
        lambda x: (x.cumprod(axis=1), x.median(axis=1, keepdims=True)[0], torch.fmax(x1=x, x2=x * x))
    )
    x = torch.tensor([[0.5, 4, 2, 3]])
    assert_right(capture(module, x), module, x)


def test_a_write_to_a_view_that_a_size_indexes():
    def forward(x):
        y = torch.stack([x, x * 2], 1)
        y[:, y.size(1) - 1][x > 100] = 0
        y[:, y.size(1) - 2].copy_(x[0] * 5)
        return y + 1

    x = torch.tensor([[5.0, 1, 200, 3]])
    assert_right(capture(Net(forward), x, exporter="torchscript"), Net(forward), x)
