"""Every kind of network fault, on LiteRT and on Micro, from both of PyTorch's exporters."""

from itertools import cycle

import pytest
import torch

from qship.runtimes.portability import refusals
from tests.capture.broken_torchscript.sitecustomize import without_torchscript
from tests.export.conftest import assert_same_as_torch
from tests.export.networks import CASES, with_statistics


def build(name, *shape):
    torch.manual_seed(0)
    network, samples = CASES[name](), torch.randn(*shape)
    network(samples.clone())  # Gives lazy layers their sizes.
    return with_statistics(network), samples


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_four_different_sizes(convert, name, exporter):
    network, samples = build(name, 6, 4, 6, 7)
    converted = convert(network, samples, exporter=exporter, batch=2)
    assert_same_as_torch(converted.content, network, [torch.randn(2, 4, 6, 7)])
    assert set(refusals(converted.file).items()) <= {("litert-js", "bool inputs and outputs")}


@pytest.mark.parametrize("name", CASES)
def test_equal_sizes_at_batch_one(convert, name):
    network, samples = build(name, 6, 4, 4, 4)
    assert_same_as_torch(convert(network, samples).content, network, [torch.randn(1, 4, 4, 4)])


@pytest.mark.parametrize("name", CASES)
def test_dynamic_batch(convert, name):
    network, samples = build(name, 6, 4, 5, 6)
    content = convert(network, samples, batch="dynamic").content
    for batch in (1, 8):
        assert_same_as_torch(content, network, [torch.randn(batch, 4, 5, 6)])


# A dynamic batch takes dynamo several times as long, so every fourth network gets one.
@pytest.mark.parametrize(("name", "batch"), list(zip(CASES, cycle(["dynamic", 1, 1, 1]))))
def test_dynamo_takes_over_when_torchscript_fails(convert, monkeypatch, capsys, name, batch):
    monkeypatch.setattr(torch.onnx, "export", without_torchscript(torch.onnx.export))
    network, samples = build(name, 6, 4, 4, 4)
    content = convert(network, samples, batch=batch, verify=False).content
    assert "dynamo" in capsys.readouterr().err
    for size in (1, 4) if batch == "dynamic" else (1,):
        assert_same_as_torch(content, network, [torch.randn(size, 4, 4, 4)])
