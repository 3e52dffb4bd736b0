"""The gate's three answers: it refuses what it can show wrong, warns where it guessed, and is else silent."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from qship import BadInputError, CheckFailedError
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
        (lambda x: (x * 1e6).tanh(), lambda x: x.sign(), "float32", "millionths"),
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
    assert "ten millions" in check(layer, path, runtimes=["litert"]).warnings[0]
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


@pytest.mark.parametrize("precision", ["int8-weights", "int8"])
def test_guessed_calibration_always_warns(ship, precision):
    exported = ship(mlp(), precision=precision)
    assert [warning[:14] for warning in exported.warnings] == ["GUESSED INPUTS"]
    assert "warning    GUESSED INPUTS" in exported.summary
    exported.path.unlink()
    with pytest.raises(CheckFailedError, match="--strict"):
        ship(mlp(), precision=precision, strict=True)
    assert not exported.path.exists()
    assert ship(mlp(), precision=precision, inputs={"x": torch.randn(400, 8)}).warnings == []


def test_a_range_settles_a_few_inputs_but_no_picture(ship):
    network = Net(lambda x, f: f(x.flatten(1) / 255), mlp())
    exported = ship(network, precision="int8", input_ranges=[(0, 255)], strict=True, **SHAPE)
    x = torch.rand(200, 8) * 255
    assert np.abs(each(exported.path, x) - network(x).detach().numpy()).max() < 0.02
    picture = Net(lambda x, f: f(x.flatten(1) / 255), mlp(192))
    assert ship(picture, precision="int8", input_ranges=[(0, 255)], input_shapes=[(1, 3, 8, 8)]).warnings


def test_too_few_samples_warn(ship):
    [warning] = ship(
        mlp(), precision="int8-weights", inputs={"x": torch.randn(18, 8)}, min_agreement=0
    ).warnings
    assert "only 9 samples" in warning


def test_every_index_calibrates_and_judges(ship):
    network = Net(
        lambda s, f: f(torch.cat([F.one_hot(s[:, 0], 16), F.one_hot(s[:, 1], 40)], 1).float()),
        nn.Linear(56, 4),
    )
    path = ship(network, precision="int8", input_shapes=[(1, 2)], input_types=["int64"], strict=True).path
    states = torch.cartesian_prod(torch.arange(16), torch.arange(40))
    assert np.abs(each(path, states) - network(states).detach().numpy()).max() < 0.01


def test_a_bound_is_found_without_trying_huge_values(ship):
    tried = []

    def nth(n, layer):
        tried.append(n)
        return layer.weight[0].gather(0, n)

    summary = ship(Net(nth, nn.Linear(6, 1)), input_shapes=[(1,)], input_types=["int64"]).summary
    assert "x from 0 to 5" in summary
    assert max(int(n.max()) for n in tried) < 10_000  # As a length, it would allocate that many.


@pytest.mark.parametrize("shape", [(1, 8), (1, 3, 8)])
def test_each_column_has_its_own_scale(ship, check, shape):
    layer = nn.Linear(8, 2)
    layer.bias.data[:] = torch.tensor([500.0, 1.0])
    inputs = {"x": torch.randn(300, *shape[1:])}
    dead = Net(lambda x, f: f(x) * torch.tensor([1.0, 0.0]), layer)
    path = ship(dead, precision="int8-weights", inputs=inputs).path
    [result] = check(layer, path, runtimes=["litert"], inputs=inputs).results
    assert (result.status, "output[..., 1]" in result.reason) == ("fail", True)
    on_noise = check(layer, path, runtimes=["litert"], input_shapes=[shape])
    assert (on_noise.status, "output[..., 1]" in on_noise.warnings[-1]) == (0, True)


def test_a_quantised_classifier_must_keep_its_top_choice(ship, check):
    layers, inputs = mlp(), {"x": torch.randn(300, 8)}
    path = ship(Net(lambda x, f: f(x).flip(1) + 50, layers), precision="int8-weights", inputs=inputs).path
    [result] = check(Net(lambda x, f: f(x) + 50, layers), path, runtimes=["litert"], inputs=inputs).results
    assert result.reason.startswith("the top score is the same on")


def test_an_output_that_rounding_drowns_warns(ship, check):
    layer, inputs = nn.Linear(8, 1), {"x": torch.randn(300, 8)}
    path = ship(Net(lambda x, f: f(x) * 0.01 + 50, layer), precision="int8-weights", inputs=inputs).path
    report = check(Net(lambda x, f: f(x) + 50, layer), path, runtimes=["litert"], inputs=inputs)
    assert (report.status, "drowns" in report.warnings[0]) == (0, True)


def test_inputs_that_are_no_boards_are_no_game(ship):
    network, inputs = nn.Sequential(nn.Flatten(), mlp(42, 7)), {"x": torch.randn(600, 6, 7)}
    with pytest.raises(CheckFailedError, match="the top score is the same on"):
        ship(network, precision="int8", inputs=inputs, min_agreement=1)
    with pytest.raises(CheckFailedError, match="no agreement"):
        ship(network, precision="int8", inputs=inputs, domain="connect4")
    assert "legal boards" in ship(network).summary
    assert "legal boards" not in ship(network, domain="none").summary


def test_a_shape_that_only_looks_like_a_board_is_searched_too(ship, check):
    layers = nn.Sequential(nn.Flatten(), mlp(42, 7))
    path = ship(Net(lambda x, f: f(x.clamp(-1, 1)), layers)).path
    assert "--domain connect4" in check(layers, path).warnings[0]
    assert check(layers, path, domain="connect4").warnings == []


def test_warnings_stand_in_every_report_and_strict_fails(run, ship, tmp_path):
    network = mlp()
    ship(network, tmp_path / "a.onnx", target="onnx")
    ship(network, tmp_path / "a.tflite", precision="int8-weights")
    words = ["verify", "a.onnx", "a.tflite", "--json", "r.json", "--junit", "r.xml", "--html", "r.html"]
    done = run(*words, "--runtimes", "litert", "--strict")
    assert (done.returncode, "warning: GUESSED INPUTS" in done.stdout) == (1, True)
    assert "GUESSED" in json.loads((tmp_path / "r.json").read_text())["warnings"][0]
    assert "GUESSED" in ElementTree.parse(tmp_path / "r.xml").find(".//failure").get("message")
    assert "GUESSED" in (tmp_path / "r.html").read_text()
    done = run(*words, "--runtimes", "litert", "--strict", "--input-range", "-1,1")
    assert (done.returncode, "from -1 to 1" in done.stdout) == (0, True)
