"""The gate refuses what it can show wrong, warns where its evidence is thin, and is else silent."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from qship import BadInputError, CheckFailedError
from qship.formats.model_file import ModelFile
from tests.export.conftest import assert_same_as_torch, run_tflite
from tests.export.networks import Net

SHAPE = {"input_shapes": [(1, 8)]}


def mlp(inputs=8, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, outputs))


def each(path, samples):
    content = path.read_bytes()
    return np.concatenate([run_tflite(content, [x[None].numpy()])[0] for x in samples])


@pytest.mark.parametrize(
    ("right", "wrong", "kind", "found"),
    [
        (lambda x: x, lambda x: x.clamp(max=50), "float32", "0 to 255"),
        (lambda x: x, lambda x: x.clamp(min=-3000), "float32", "ten thousands"),
        (lambda x: (x.clone() * 1e6).tanh(), lambda x: x.sign(), "float32", "millionths"),
        (lambda x: (x >= 7.3).float(), lambda x: (x > 7.3).float(), "float32", "about 7.3"),
        (lambda x: x.clamp(max=4e6), lambda x: x, "float32", "about 4e+06"),
        (lambda x: x.float(), lambda x: x.float().abs(), "int64", "-16 to 16"),
        (lambda x: F.one_hot(x, 90).sum(1)[:, -8:].float(), lambda x: x * 0.0, "int64", ""),
    ],
)
def test_the_search_finds_what_small_noise_misses(ship, check, right, wrong, kind, found):
    layers, options = mlp(), SHAPE | {"input_types": [kind]}
    path = ship(Net(lambda x, f: f(wrong(x)), layers), verify=False, **options).path
    [result] = check(Net(lambda x, f: f(right(x)), layers), path, runtimes=["litert"], **options).results
    assert result.status == "fail"
    assert found in result.reason
    assert "Worst input" in result.diagnosis.worst_input


def test_a_batch_does_not_hide_what_one_sample_does(ship, check):
    layer = nn.Linear(2, 3)
    path = ship(layer).path
    rarely_all_large = Net(lambda x, f: f(x) + 1000 * (x.abs().min() > 6000), layer)
    assert check(rarely_all_large, path, runtimes=["litert"]).status == 1


def test_the_search_goes_on_until_a_numb_network_wakes(ship, check):
    layer = nn.Linear(8, 4)
    layer.weight.data *= 1e-9
    path = ship(Net(lambda x, f: f(x.clamp(-1e6, 1e6)), layer), verify=False, **SHAPE).path
    assert check(layer, path, runtimes=["litert"]).status == 1
    assert ship(layer).warnings == []


def test_a_stated_range_bounds_the_search(ship, check):
    layers = mlp()
    path = ship(Net(lambda x, f: f(x.clamp(max=50)), layers), **SHAPE).path
    report = check(layers, path, input_ranges=[(-50, 50)], strict=True)
    assert (report.status, report.warnings, report.coverage.ranges) == (0, [], {"input": [-50, 50]})
    assert check(layers, path, input_ranges=[(0, 51)]).status == 1
    with pytest.raises(BadInputError, match="once per input"):
        check(layers, path, input_ranges=[(0, 1), (0, 1)])


@pytest.mark.parametrize(
    ("step", "options"),
    [
        (lambda x: (x - x.mean(1, True)) / x.std(1, keepdim=True), {}),
        (lambda x: x.log(), {}),
        (lambda x: (x * 1.1).sin(), {}),
        (lambda x: x.exp() / x.exp().sum(1, keepdim=True), {}),
        (lambda x: torch.where(x.max() > 10, x / 255, x), {}),
        (lambda x: F.one_hot(x[:, :4], 2).flatten(1).float(), {"input_types": ["int64"]}),
    ],
)
def test_what_pytorch_itself_cannot_answer_is_not_the_files_fault(ship, step, options):
    network = Net(lambda x, f: f(step(x)), mlp())
    exported = ship(network, strict=True, **SHAPE, **options)
    x = torch.randint(0, 2, (1, 8)) if options else torch.rand(1, 8) * 30 + 1
    assert_same_as_torch(exported.path.read_bytes(), network, [x])
    assert "warning" not in exported.summary


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x.softmax(1).topk(5),
        lambda x: x.relu().sort(descending=True),
        lambda x: torch.topk(x.relu(), k=20, largest=False),
        lambda x: x.round().argsort(1),
        lambda x: x.relu().sort(axis=1)[0].topk(20, axis=1),
    ],
)
def test_ties_are_judged_on_every_sample(ship, step):
    exported = ship(Net(lambda x, f: step(f(x)), nn.Linear(8, 30)), strict=True, **SHAPE)
    assert "fails" not in exported.summary


def test_samples_that_are_left_out_are_counted(ship):
    summary = ship(Net(lambda x, f: f(x.sqrt()), mlp()), **SHAPE).summary
    assert "samples on which the model itself fails" in summary
    assert "checked on" in summary


def test_integers_that_a_file_cannot_take_are_named(ship):
    network, kind = Net(lambda ids, f: f((ids % 1000).float()), mlp()), {"input_types": ["int64"]}
    assert "x must stay within ±2,147,483,647" in ship(network, **SHAPE, **kind).summary
    assert "must stay" not in ship(network, input_ranges=[(0, 10**9)], **SHAPE, **kind).summary
    with pytest.raises(CheckFailedError, match="int32"):
        ship(network, inputs={"x": torch.randint(2**40, 2**41, (9, 8))})


def test_inputs_may_hold_nan(ship):
    network, x = Net(lambda x, f: f(torch.where(x.isnan(), 0.0, x)), mlp()), torch.randn(40, 8)
    x[x > 1] = torch.nan
    path = ship(network, inputs={"x": x}, strict=True).path
    assert_same_as_torch(path.read_bytes(), network, [torch.tensor([[1, torch.nan] * 4])])


def test_one_sample_is_a_request_for_more(ship):
    with pytest.raises(BadInputError, match=r"(?s)has 1 sample\..*at least 2"):
        ship(mlp(), inputs={"x": np.ones((1, 8))})


@pytest.mark.parametrize("precision", ["int8", "int8-full", "int16x8"])
def test_calibration_needs_real_samples(ship, tmp_path, precision):
    with pytest.raises(BadInputError, match=r"(?s)there are none.*--inputs FILE"):
        ship(mlp(), precision=precision)
    with pytest.raises(BadInputError, match="a range does not say"):
        ship(mlp(), precision=precision, input_ranges=[(-1000, 1000)], verify=False)
    with pytest.raises(BadInputError, match="--domain connect4"):
        ship(nn.Sequential(nn.Flatten(), mlp(42, 7)), precision=precision)
    with pytest.raises(BadInputError, match="at least 16"):
        ship(mlp(), precision=precision, inputs={"x": torch.randn(8, 8)})
    assert list(tmp_path.iterdir()) == []
    assert ship(mlp(), precision=precision, inputs={"x": torch.randn(400, 8)}).warnings == []


@pytest.mark.parametrize("target", ["tflite", "wasm"])
def test_random_inputs_try_size_and_speed_and_the_file_says_so(ship, target):
    ruined = Net(lambda x, f: f(x) * torch.tensor([500, 1e-3, 1, 1]), mlp())
    options = {"precision": "int8-full", "inputs": "random", "target": target, **SHAPE}
    exported = ship(ruined, **options)
    assert [warning[:13] for warning in exported.warnings] == ["RANDOM INPUTS"]
    assert ModelFile.read(exported.path).contract.calibration == "random"
    with pytest.raises(CheckFailedError, match="--strict"):
        ship(ruined, strict=True, **options)
    real = ship(Net(mlp()), **options | {"inputs": {"x": torch.randn(400, 8)}})
    assert ModelFile.read(real.path).contract.calibration == ""


def test_rounded_weights_need_no_samples(ship):
    network, x = mlp(), 300 * torch.rand(100, 8)
    path, want = ship(network, precision="int8-weights", strict=True).path, network(x).detach().numpy()
    assert np.abs(each(path, x) - want).mean() < 0.03 * want.std(axis=0).mean()


def test_a_range_may_be_left_open(ship):
    class Two(nn.Module):
        def forward(self, x, gain):
            return x * gain

    options = {"input_shapes": [(1, 8), (1, 1)]}
    assert "gain from 2 to 3" in ship(Two(), input_ranges=[None, (2, 3)], **options).summary
    with pytest.raises(BadInputError, match="is not a range"):
        ship(Two(), input_ranges=[(None, 1), "any"], **options)


def test_too_few_samples_warn(ship):
    [warning] = ship(
        mlp(), precision="int8-weights", inputs={"x": torch.randn(18, 8)}, min_agreement=0
    ).warnings
    assert "only 9 samples" in warning


def test_every_index_is_judged(ship):
    network = Net(
        lambda s, f: f(torch.cat([F.one_hot(s[:, 0], 16), F.one_hot(s[:, 1], 40)], 1).float()),
        nn.Linear(56, 4),
    )
    path = ship(
        network, precision="int8-weights", input_shapes=[(1, 2)], input_types=["int64"], strict=True
    ).path
    states = torch.cartesian_prod(torch.arange(16), torch.arange(40))
    assert np.abs(each(path, states) - network(states).detach().numpy()).max() < 0.01


def test_a_bound_is_found_without_trying_huge_values(ship):
    tried = []

    def nth(n, layer):
        tried.append(n)
        return layer.weight[0].gather(0, n)

    summary = ship(Net(nth, nn.Linear(6, 1)), input_shapes=[(1,)], input_types=["int64"]).summary
    assert "x from 0 to 5" in summary
    assert (
        max(int(n.max()) for n in tried if not n.is_meta) < 10_000
    )  # As a length, it would allocate that many.


def test_inputs_that_are_no_boards_are_no_game(ship):
    network, inputs = nn.Sequential(nn.Flatten(), mlp(42, 7)), {"x": torch.randn(600, 6, 7)}
    with pytest.raises(CheckFailedError, match="the top class is the same on"):
        ship(network, precision="int8", inputs=inputs, min_agreement=1)
    with pytest.raises(CheckFailedError, match="no agreement"):
        ship(network, precision="int8", inputs=inputs, domain="connect4")
    assert "legal boards" in ship(network).summary
    assert "legal boards" not in ship(network, domain="none").summary


def test_a_shape_that_only_looks_like_a_board_is_searched_too(ship, check):
    layers = nn.Sequential(nn.Flatten(), mlp(42, 7))
    path = ship(Net(lambda x, f: f(x.clamp(-1, 1)), layers)).path
    assert "--domain connect4" in check(layers, path).results[0].diagnosis.findings[-1]
    assert check(layers, path, domain="connect4", strict=True).passed


def test_warnings_stand_in_every_report_and_strict_fails(run, ship, tmp_path):
    network = mlp()
    ship(network, tmp_path / "a.onnx", target="onnx")
    ship(network, tmp_path / "a.tflite", precision="int8", inputs=(inputs := {"input": torch.rand(400, 8)}))
    np.savez(tmp_path / "real.npz", **inputs)
    words = ["verify", "a.onnx", "a.tflite", "--json", "r.json", "--junit", "r.xml", "--html", "r.html"]
    done = run(*words, "--runtimes", "litert", "--strict")
    assert (done.returncode, "warning: GUESSED INPUTS" in done.stdout) == (1, True)
    assert "GUESSED" in json.loads((tmp_path / "r.json").read_text())["warnings"][0]
    assert "GUESSED" in ElementTree.parse(tmp_path / "r.xml").find(".//failure").get("message")
    assert "GUESSED" in (tmp_path / "r.html").read_text()
    done = run(*words, "--runtimes", "litert", "--strict", "--inputs", "real.npz")
    assert (done.returncode, "of what it varies by" in done.stdout) == (0, True)


def test_a_stated_range_rules_out_a_side_and_samples_do_not(ship):
    network, x = Net(lambda x, f: f(x / 255 if x.max() > 10 else x), mlp()), torch.rand(50, 8)
    path = ship(network, input_ranges=[(0, 1)], strict=True, **SHAPE).path
    assert_same_as_torch(path.read_bytes(), network, [x[:1]])
    both = ship(network, inputs={"x": x}).path.read_bytes()
    for sample in (x[:1], x[:1] * 255):
        assert_same_as_torch(both, network, [sample])


def test_a_crash_while_looking_for_the_cause_keeps_the_remedy(ship):
    """With the inputs swapped, the runtime meets an index beyond its table."""

    class Two(nn.Module):
        def __init__(self):
            super().__init__()
            self.users, self.kinds, self.last = nn.Embedding(500, 32), nn.Embedding(2, 32), nn.Linear(32, 256)

        def forward(self, user, kind):
            return (1e4 * self.last(self.users(user) + self.kinds(kind))).clamp(-1, 1)

    inputs = {"user": torch.randint(500, (128,)), "kind": torch.randint(2, (128,))}
    with pytest.raises(CheckFailedError, match="This passes"):
        ship(Two(), target="onnx", precision="int4-weights", inputs=inputs)
