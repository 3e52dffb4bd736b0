"""The reference is the model as its user runs it, and the file agrees with that or is refused."""

import numpy as np
import pytest
import torch
from torch import nn

import qship
from model.loading import adopt_network, load_network
from qship import BadInputError, CheckFailedError
from qship.names import UserPackages
from qship.settings.reading import ModelOptions
from tests.capture.direct import assert_right, capture, run_onnx, run_torch
from tests.export.networks import Net, with_statistics

X = torch.randn(1, 8, generator=torch.Generator().manual_seed(0))


def adopted(module, shape=(1, 8)):
    return adopt_network(module, ModelOptions(input_shapes=[shape]), UserPackages())


class Offset(nn.Module):
    def __init__(self, offset=1_700_000_050.0, dtype=torch.float64):
        super().__init__()
        self.register_buffer("offset", torch.full((8,), offset, dtype=dtype))
        self.fc = nn.Linear(8, 4)

    def forward(self, x):
        return self.fc(((x - self.offset) / 100).to(self.fc.weight.dtype))


def test_a_float64_constant_keeps_its_digits_in_the_reference(tmp_path):
    module, times = Offset(), 1.7e9 + 256 * torch.randn(64, 8)
    np.testing.assert_array_equal(adopted(module).call([times.numpy()])[0], run_torch(module, times)[0])
    with pytest.raises(CheckFailedError):
        qship.to_tflite(module, tmp_path / "a.tflite", inputs=times)


def test_a_checkpoint_of_doubles_is_not_rounded_to_its_class(tmp_path):
    module, times = Offset().double(), 1.7e9 + 256 * X
    torch.save(module.state_dict(), tmp_path / "a.pth")
    options = ModelOptions(arch=f"{__name__}:in_float32", input_shapes=[(1, 8)])
    (got,) = load_network(tmp_path / "a.pth", options).call([times.numpy()])
    np.testing.assert_allclose(got, run_torch(module, times.double())[0], rtol=1e-6)


def in_float32():
    return Offset(0, torch.float32)


def convs():
    return with_statistics(Net(nn.Unflatten(1, (2, 4)), nn.Conv1d(2, 3, 3), nn.BatchNorm1d(3), nn.GELU()))


@pytest.mark.parametrize(
    ("build", "dtype", "tolerance"),
    [
        (lambda: Offset(0.3), torch.float32, 1e-5),
        (lambda: convs().double(), torch.float64, 1e-5),
        (lambda: Net(lambda x, fc: fc(x.double()).tanh(), nn.Linear(8, 4).double()), torch.float32, 1e-5),
        (lambda: Net(lambda x: x.double().cumsum(1)), torch.float32, 1e-5),
        (lambda: Net(lambda x, rnn: rnn(x[:, None])[0], nn.LSTM(8, 4)).double(), torch.float64, 1e-5),
        (lambda: convs().half(), torch.float16, 1e-2),
        (lambda: convs().bfloat16(), torch.bfloat16, 5e-2),
        (lambda: Net(torch.autocast("cpu")(lambda x, fc: fc(x)), nn.Linear(8, 4)), torch.float32, 5e-2),
    ],
)
def test_other_float_types_run_as_they_are_and_give_float32(build, dtype, tolerance):
    module = build().eval()
    want = module(X.to(dtype)).detach().float().numpy()
    np.testing.assert_array_equal(adopted(module).call([X.numpy()])[0], want)
    (got,) = run_onnx(capture(module, X), X)
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, want, atol=tolerance * np.abs(want).max())


@pytest.mark.parametrize(
    "build",
    [
        lambda: convs().double(),
        lambda: convs().half(),
        lambda: Offset(1234.1),
        lambda: Net(torch.autocast("cpu")(lambda x, fc: fc(x).float()), nn.Linear(8, 4)),
    ],
)
def test_harmless_float_types_pass_the_gate(build, tmp_path):
    assert not qship.to_tflite(build(), tmp_path / "a.tflite", input_shapes=[(1, 8)]).warnings


@pytest.mark.parametrize(
    "build", [Offset, lambda: Net(lambda x: ((x.double() + -1_700_000_050) / 99).tanh())]
)
def test_a_lost_offset_is_refused_without_samples_too(build):
    with pytest.raises(CheckFailedError, match=r"offset 1,700,000,050.0 at .*test_reference.py"):
        capture(build(), X)


def test_an_ordinary_network_is_held_once():
    network = adopted(nn.Linear(8, 4))
    assert network.module is network.original


class Pooled(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2, norm)

    def forward(self, x, padding):
        return self.encoder(x, src_key_padding_mask=padding).mean(1)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("has_norm", [False, True])
def test_an_encoder_gives_zeros_at_its_padding_as_it_does_in_use(has_norm):
    module, x = with_statistics(Pooled(nn.LayerNorm(8) if has_norm else None)), torch.randn(1, 4, 8)
    captured = capture(module, x, torch.zeros(1, 4).bool())
    for padding in ([0, 0, 0, 0], [0, 0, 1, 1], [0, 1, 0, 1]):
        assert_right(captured, module, x, torch.tensor([padding]).bool())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "layer", [nn.BatchNorm1d(2), nn.Dropout(), nn.InstanceNorm1d(2, track_running_stats=True)]
)
@pytest.mark.parametrize("suffix", ["pt2", "pt"])
def test_a_program_recorded_in_training_mode_is_refused(layer, suffix, tmp_path):
    module, x, path = nn.Sequential(nn.Conv1d(2, 2, 1), layer), torch.randn(1, 2, 4), tmp_path / f"a.{suffix}"

    def load():
        if suffix == "pt2":
            torch.export.save(torch.export.export(module, (x,)), path)
        else:
            torch.jit.trace(module, x, check_trace=False).save(path)
        return load_network(path, ModelOptions(trust_pickle=True, input_shapes=[x.shape]))

    module.train()
    with pytest.raises(BadInputError, match=r"(?s)training mode.*eval\(\)"):
        load()
    module.eval()
    np.testing.assert_allclose(load().call([x.numpy()])[0], run_torch(module, x)[0], rtol=1e-6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("compiled", [torch.jit.script, lambda module: torch.jit.trace(module.eval(), X)])
def test_a_live_script_module_exports(compiled, tmp_path):
    module = with_statistics(nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4), nn.Dropout()))
    assert qship.to_tflite(compiled(module), tmp_path / "a.tflite", input_shapes=[(1, 8)]).path.exists()
    assert_right(capture(compiled(module), X), module, X)


IDS = torch.tensor([[0, 3, 9]])
WITH_NAN = torch.tensor([[1, np.nan, 3, np.nan, 2, 5, np.nan, -1]])


@pytest.mark.parametrize(
    ("build", "x"),
    [
        (lambda: nn.utils.parametrizations.orthogonal(nn.Linear(8, 4)), X),
        (lambda: nn.utils.parametrizations.orthogonal(nn.Linear(8, 8)), X),
        (lambda: nn.Embedding(10, 4, max_norm=1.5), IDS),
        (lambda: nn.EmbeddingBag(10, 4, max_norm=0.5, norm_type=1), IDS),
        (lambda: Net(lambda x: (torch.fmax(x[:, :3], x[:, 4:7]), x[:, :3].fmin(x[:, 4:7]))), WITH_NAN),
    ],
)
def test_less_usual_layers_export(build, x, tmp_path):
    module = build()
    assert_right(capture(module, x), module, x)
    types = [x.dtype]
    assert qship.to_tflite(build(), tmp_path / "a.tflite", input_shapes=[x.shape], input_types=types).path


@pytest.mark.parametrize(
    "keywords",
    [{"input_shapes": shapes} for shapes in ([(1, -1)], [(None, 8)], (1, 8), "1,8", [(1, 8.5)], {"x": 8}, 8)]
    + [{"input_types": "int64"}, {"input_types": [3]}, {"wrapper": nn.ReLU()}, {"key": 3}]
    + [{"atol": "small"}, {"seed": 1.5}, {"trust_pickle": "no"}, {"planes": 2}, {"states": [None]}],
)
def test_a_malformed_keyword_is_named(keywords, tmp_path):
    with pytest.raises(BadInputError, match=next(iter(keywords)).removesuffix("s").replace("_", ".")):
        qship.to_onnx(nn.Linear(8, 4), tmp_path / "a.onnx", **keywords)


@pytest.mark.parametrize("export", [qship.to_onnx, qship.to_tflite])
@pytest.mark.parametrize("threshold", [0.5, -0.5])
def test_an_output_whose_size_depends_on_values_is_refused(export, threshold, tmp_path):
    module = Net(lambda x: x[..., :4][x[..., 4] > threshold])
    with pytest.raises(BadInputError, match=r"(?s)size depends on.*topk"):
        export(module, tmp_path / f"a.{export.__name__[3:]}", input_shapes=[(1, 6, 5)])


def test_a_module_that_was_saved_in_half_precision_is_judged_in_float32(tmp_path):
    module = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 4)).half().eval()
    torch.save({"model": module}, tmp_path / "half.pt")
    loaded = load_network(tmp_path / "half.pt", ModelOptions(trust_pickle=True, input_shapes=[X.shape]))
    np.testing.assert_allclose(loaded.call([X.numpy()])[0], module.float()(X).detach(), atol=1e-6)
