"""A float file may be as far from the truth as PyTorch's own float32 is, and no further."""

import os
import resource
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.export.networks import Net

SHAPE = {"input_shapes": [(1, 8)]}


def far_from_zero():
    layer = nn.Linear(8, 32)
    layer.bias.data += 3000
    return layer


@pytest.mark.parametrize("target", ["tflite", "onnx", "wasm"])
@pytest.mark.parametrize(
    ("step", "layer"),
    [
        (lambda y: F.layer_norm(y, (32,)), far_from_zero),
        (lambda y: (y - 20).sigmoid(), lambda: nn.Linear(8, 4)),
        (lambda y: (y * 3 - torch.tensor([0, 14, 14, 30])).sigmoid(), lambda: nn.Linear(8, 4)),
    ],
)
def test_float32_has_a_floor(ship, step, layer, target):
    network = Net(lambda x, f: step(f(x)), layer())
    for options in (SHAPE, {"inputs": {"x": torch.randn(100, 8)}}):
        assert ship(network, target=target, **options).warnings == []


def test_the_floor_hides_no_fault(ship, check):
    layer, inputs = far_from_zero(), {"x": torch.randn(100, 8)}
    path = ship(Net(lambda x, f: F.layer_norm(f(x), (32,), eps=0.01), layer), inputs=inputs).path
    assert check(Net(lambda x, f: F.layer_norm(f(x), (32,)), layer), path, inputs=inputs).status == 1


def test_a_tiny_output_that_is_no_probability_counts(ship, check):
    layer = nn.Linear(8, 4)
    path = ship(Net(lambda x, f: f(x) * 0, layer), verify=False, **SHAPE).path
    assert check(Net(lambda x, f: f(x).abs() * 1e-9, layer), path, **SHAPE).status == 1


def test_what_varies_is_judged_apart_from_its_offset(ship, check):
    layer, inputs = nn.Linear(8, 2), {"x": torch.randn(100, 8)}
    path = ship(Net(lambda x, f: 48.85 + f(x) * 0.0005, layer), inputs=inputs, strict=True).path
    assert check(Net(lambda x, f: 48.85 + f(x) * 0.001, layer), path, inputs=inputs).status == 1


def test_a_large_batch_is_tried(ship, check, tmp_path):
    layer, path = nn.Linear(8, 4), tmp_path / "chunked.onnx"
    chunked = Net(lambda x, f: torch.cat([f(x[at : at + 32]) for at in range(0, len(x), 32)]), layer)
    axes = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "n"}, "y": {0: "n"}}}
    torch.onnx.export(chunked, torch.zeros(2, 8), path, dynamo=False, **axes)
    assert check(layer, path).status == 1


def test_a_full_temporary_folder_is_named(tmp_path):
    script = (
        "import torch, qship\n"
        "try: qship.to_tflite(torch.nn.Linear(800, 2), 'a.tflite', inputs={'x': torch.randn(500, 800)})\n"
        "except qship.QshipError as error: print(error.status, error)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith(f"2 There is no room left in {tmp_path}"), done.stderr


def test_probabilities_are_known_in_torchscript_too(ship):
    network = torch.jit.trace(
        Net(lambda x, f: (f(x) - 20).sigmoid().view(-1, 2, 2), nn.Linear(8, 4)), torch.ones(1, 8)
    )
    assert ship(network, inputs={"x": torch.randn(100, 8)}).warnings == []


@pytest.mark.parametrize("fill", [1e7, -1e9, -3.4e38, torch.finfo().min, torch.inf])
def test_a_huge_value_excuses_no_error_beside_it(ship, check, fill):
    """The file is wrong on too few samples to fail for how many are left out."""
    layer, inputs, mask = nn.Linear(8, 4), {"x": torch.randn(64, 8)}, torch.tensor([0, 0, 0, fill])
    wrong = Net(lambda x, f: f(x) + torch.eye(4)[0] * (x[:, :1] - 0.5).relu() + mask, layer)
    path = ship(wrong, target="onnx", inputs=inputs).path
    report = check(Net(lambda x, f: f(x) + mask, layer), path, inputs=inputs)
    assert (report.status, report.coverage.ill_conditioned) == (1, 0)
