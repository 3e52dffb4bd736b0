"""Named dimensions, from the flags through capture to the gate, on ONNX, which needs no lowering."""

import math
import operator

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper
from torch import nn
from torch.nn import functional

from qship import BadInputError, CheckFailedError
from qship.formats.model_file import ModelFile
from qship.settings.declaring import as_flags
from qship.settings.reading import ModelOptions
from qship.settings.shapes import parse_dimension, parse_shape
from tests.export.conftest import run_tflite

LENGTH = {"input_shapes": [(1, "n", 4)], "dims": {"n": range(1, 201)}}


class Steps(nn.Module):
    def __init__(self, finish=lambda y: y):
        super().__init__()
        self.layer, self.finish = nn.Linear(4, 6), finish

    def forward(self, x):
        return self.finish(self.layer(x))


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 8), nn.Embedding(40, 8)

    def forward(self, ids, mask):
        y = (self.words(ids) + self.places(torch.arange(ids.shape[1]))) * mask[..., None]
        return y, y.sum(1)


def assert_right(path, network, *tensors):
    session = onnxruntime.InferenceSession(path)
    feed = {entry.name: x.numpy() for entry, x in zip(session.get_inputs(), tensors, strict=True)}
    with torch.no_grad():
        expected = network(*tensors)
    expected = expected if isinstance(expected, tuple) else [expected]
    for got, want in zip(session.run(None, feed), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4, strict=True)


def save_onnx(path, node, inputs, output):
    graph = helper.make_graph([node], "g", inputs, [output])
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)


def test_flags_and_keywords_say_the_same():
    options = ModelOptions(
        input_shapes=[(1, "max_len", "w"), ()], dims={"max_len": range(32, 97, 32), "w": [9, 4]}
    )
    flags = "--input-shape 1,max_len,w --input-shape scalar --dim max_len=32..96:32 --dim w=4,9"
    assert as_flags(options) == flags.split()
    assert (parse_shape("1,max_len,w"), parse_shape("scalar")) == options.input_shapes
    assert (parse_dimension("max_len=32..96:32"), parse_dimension("w=9,4")) == options.dimensions
    assert parse_shape("1x3xhxw") == (1, 3, "h", "w")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"input_shapes": [(1, "n", 4)]}, "n has no bounds"),
        ({"input_shapes": [(1, 5, 4)], "dims": {"n": range(1, 9)}}, "that no input has"),
        ({**LENGTH, "dims": {"n": range(9)}}, "sizes above 0"),
        ({**LENGTH, "dims": {"n": "2..9:2"}}, "do not reach 9"),
        ({**LENGTH, "dims": {"n": range(1, 10**9)}}, "over the limit"),
        ({"input_shapes": [("n", 4)], "dims": {"n": range(1, 9)}, "batch": 2}, "both set the first axis"),
        ({"input_shapes": [(1, "n")], "dims": {"n": [4, 5]}}, "itself fails at n=5"),
        ({**LENGTH, "inputs": [np.ones((1, 201, 4))]}, "has n=201, and --dim allows n=1..200"),
        ({**LENGTH, "target": "c"}, "Micro has fixed shapes"),
    ],
)
def test_mistakes_are_named(ship, settings, message):
    with pytest.raises(BadInputError, match=message):
        ship(Steps(), **{"target": "onnx", **settings})


def test_outputs_keep_their_axes(ship):
    with pytest.raises(BadInputError, match=r"and \(6\) at n=1"):
        ship(Steps(torch.squeeze), target="onnx", **LENGTH)


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_inputs_share_a_dimension_and_the_file_records_it(ship, check, exporter):
    network = Tokens()
    shapes = {"input_shapes": [(1, "n")] * 2, "input_types": ["int64"] * 2, "dims": {"n": range(1, 41)}}
    path = ship(network, target="onnx", exporter=exporter, **shapes).path
    axes = [
        [x.dim_param or x.dim_value for x in y.type.tensor_type.shape.dim]
        for y in onnx.load(path).graph.output
    ]
    assert axes == [["batch", "n", 8], ["batch", 8]]
    for size in (1, 23, 40):
        assert_right(path, network, torch.randint(50, (3, size)), torch.randint(2, (3, size)))
    report = check(network, path)
    assert report.passed
    assert "from n=1 to n=40" in report.inputs


BAKED = {
    "a size as a number": lambda y: y.sum(1) / operator.index(y.shape[1]),
    "a loop": lambda y: sum(y[:, step] for step in range(y.shape[1])),
    "a mean over the traced length": lambda y: y[:, : operator.index(y.shape[1])].mean(1),
}


def test_a_size_that_the_tracer_bakes_in_is_caught(ship):
    for finish in BAKED.values():
        with pytest.raises(CheckFailedError, match=r"n=\d+"):
            ship(Steps(finish), target="onnx", exporter="torchscript", **LENGTH)


class Idioms(nn.Module):
    """Each of these would hold a size as a plain number, were it not rewritten."""

    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, x):
        n, rows = x.shape[1], x.transpose(1, 2)
        return (
            self.attention(x, x, x)[0],
            x[:, : int(n * 0.7) + 1],
            x.sum(1) / math.sqrt(n) / float(n) / len(x[0]),
            functional.max_pool1d(rows, n),
            functional.avg_pool2d(x[:, None], (n, 2)),
            functional.adaptive_avg_pool2d(x[:, None], (3, None)),
            functional.pad(rows, (2, 2)).unfold(2, 5, 2),
            functional.pad(rows, ((9 - n) // 2, 9 - n - (9 - n) // 2)),
        )


def test_the_tracer_follows_sizes_through_python_and_pools(ship):
    network = Idioms().eval()
    path = ship(network, target="onnx", exporter="torchscript", batch=1, **LENGTH).path
    for size in (1, 2, 90, 170, 199):  # In float32, 0.7 times 90 or 170 would round up to a whole number.
        assert_right(path, network, torch.randn(1, size, 4))
    assert "int" not in globals()


def test_the_other_exporter_takes_over_and_computes_with_sizes_as_python_does(ship):
    def finish(y):
        n = y.shape[1]
        return (
            y[:, : math.floor(n * 0.7) + 1],
            y[:, : math.ceil(n / 10 * 3)],
            y * (1 / n) + 0.7 * n,
            y / n**0.5,
            y.sum(1) / max(n, 30),
            2 / n - y,
            torch.full((2,), 1 / n),
            torch.arange(n) / (n / 2),
            y.clamp(max=n / 99),
            torch.add(y, y, alpha=1 / n),
            torch.where(y > 1 / n, y, n / 3),
            torch.linspace(0, n / 2, 4),
        )

    path = ship(network := Steps(finish), target="onnx", batch=1, **LENGTH).path
    for size in range(1, 201):
        assert_right(path, network, torch.randn(1, size, 4))


@pytest.mark.parametrize(
    "finish",
    [
        lambda y: -y if y.shape[1] == 177 else y,
        lambda y: -y if 150 < y.shape[1] < 153 else y,
        lambda y: -y if y.shape[1] % 2 else y,
        lambda y: -y if y[:, ::2].shape[1] * 7 % 101 == 3 else y,
        lambda y: -y if (n := len(y[0])) % 19 == 0 and n % 9 == 0 else y,
        lambda y: -y if y.sum() > -1e30 and int(math.sqrt(y.shape[1]) * 100) == 1319 else y,
    ],
)
def test_a_branch_on_a_size_between_the_bounds_is_caught(ship, finish):
    with pytest.raises(CheckFailedError, match=r"n=\d+"):
        ship(Steps(finish), target="onnx", exporter="torchscript", **LENGTH)


def test_a_small_column_is_judged_among_samples_of_all_sizes(ship, check):
    scales = torch.tensor([1, 1, 1, 1, 1, 1e-4])
    network, rng = Steps(lambda y: y * scales), np.random.default_rng(0)
    path = ship(network, target="onnx", **LENGTH).path
    samples = [rng.standard_normal((size, 4)) for size in range(3, 60)]
    assert check(network, path, inputs=samples).passed
    scales[5] *= 1.1
    (result,) = check(network, path, inputs=samples).results
    assert "57 samples from the given inputs, worst at n=" in result.reason


@pytest.mark.parametrize("precision", ["fp16", "int8-weights", "int8-full"])
def test_rounded_files_hold_at_sizes_that_no_sample_has(ship, precision):
    network, rng = Steps(lambda y: (y, y.mean(1))), np.random.default_rng(0)
    samples = [rng.uniform(-1, 1, (rng.integers(20, 40), 4)) for _ in range(200)]
    path = ship(network, precision=precision, inputs=samples, **LENGTH).path
    contract = ModelFile.read(path).contract
    for size in (1, 200):
        x = rng.uniform(-1, 1, (1, size, 4)).astype(np.float32)
        stored = run_tflite(path.read_bytes(), [contract.inputs[0].to_stored(x)])
        for got, want in zip(contract.real_outputs(stored), network(torch.tensor(x)), strict=True):
            np.testing.assert_allclose(got, want.detach(), atol=0.05)


def test_texts_that_are_all_cut_to_their_first_token_raise_no_alarm(ship):
    class Pooled(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.layer = nn.Embedding(50, 64), nn.Linear(64, 64)

        def forward(self, ids):
            return functional.normalize(self.layer(self.words(ids)).mean(1))

    rng = np.random.default_rng(0)
    texts = [np.array([7, *rng.integers(50, size=rng.integers(2, 9))]) for _ in range(80)]
    shapes = {"input_shapes": [(1, "n")], "dims": {"n": range(1, 17)}}
    assert ship(Pooled(), precision="int8-weights", inputs=texts, **shapes).warnings == []


def test_samples_of_different_sizes_come_in_several_forms(ship, tmp_path):
    rng = np.random.default_rng(0)
    rows = [{"ids": rng.integers(50, size=size), "mask": np.ones(size, int)} for size in range(2, 12)]
    np.savez(tmp_path / "a.npz", **{f"{k}_{at}": x for at, row in enumerate(rows) for k, x in row.items()})
    columns = {name: [row[name].tolist() for row in rows] for name in rows[0]}
    shapes = {"input_shapes": [(1, "n")] * 2, "dims": {"n": range(1, 41)}}
    for inputs in (rows, columns, tmp_path / "a.npz"):
        assert "on 10 samples from" in ship(Tokens(), target="onnx", inputs=inputs, **shapes).summary
    with pytest.raises(BadInputError, match="n=2 in ids and 3 in mask"):
        ship(Tokens(), target="onnx", inputs=[{"ids": rows[0]["ids"], "mask": rows[1]["mask"]}], **shapes)


def test_a_project_keeps_dimensions_and_pins(run, tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, "n"]) for name in "xy")
    gain = helper.make_tensor_value_info("gain", TensorProto.FLOAT, [])
    save_onnx(tmp_path / "a.onnx", helper.make_node("Mul", ["x", "gain"], ["y"]), [x, gain], y)
    saved = run("qship", "export", "tflite", "a.onnx", "--dim", "n=2..20:2", "--pin", "gain=1.5", "--save")
    assert saved.returncode == 0, saved.stderr
    assert (checked := run("qship", "check")).returncode == 0, checked.stdout
    project = tmp_path / "qship.toml"
    project.write_text(project.read_text().replace("2..20", "2..40"))
    assert run("qship", "check").returncode == 1


def test_pictures_keep_their_proportions(tmp_path):
    from PIL import Image

    from qship.formats.contract import Normalisation
    from qship.formats.signature import TensorSpec
    from verify.images import image_samples

    Image.new("RGB", (200, 50)).save(tmp_path / "a.png")
    h, w = parse_dimension("h=8..96:8"), parse_dimension("w=8..96:8")
    for sides, expected in (((16, w), (16, 64)), ((h, w), (24, 96))):
        (sample,) = image_samples(tmp_path, TensorSpec("x", (1, 3, *sides), "float32"), Normalisation())
        assert sample.shape == (1, 3, *expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"dims": {"p2o.DynamicDimension.1": range(2, 30)}},
        {"input_shapes": [(1, "w")], "dims": {"w": range(2, 30)}},
    ],
)
def test_an_onnx_file_has_names_of_its_own(ship, check, tmp_path, settings):
    x, y = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, [None, "p2o.DynamicDimension.1"]) for n in "xy"
    )
    save_onnx(tmp_path / "a.onnx", helper.make_node("Tanh", ["x"], ["y"]), [x], y)
    path = ship(tmp_path / "a.onnx", target="onnx", **settings).path
    assert [each.sizes for each in ModelFile.read(path).signature.dims.values()] == [range(2, 30)]
    assert check(tmp_path / "a.onnx", path).passed
    with pytest.raises(BadInputError, match=r"no dimension n\. Its inputs are x \(\?,p2o"):
        ship(tmp_path / "a.onnx", target="onnx", dims={"n": range(2, 30)})
