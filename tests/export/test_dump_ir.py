"""--dump-ir shows the graph on its way through the compiler."""

import re

import numpy as np
import pytest
import torch
from torch import nn


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))


def stages(text):
    """Maps each stage that changed the graph to the graph."""
    return dict(re.findall(r"^== after ([^:\n]+)\n(.*?)\n\n", text, re.MULTILINE | re.DOTALL))


@pytest.mark.parametrize(("target", "options"), [("tflite", {}), ("c", {"standalone": True}), ("wasm", {})])
def test_each_stage_is_shown(ship, capsys, target, options):
    samples = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32)
    ship(
        network(), target=target, inputs=samples, precision="int8-full", dump_ir=True, verify=False, **options
    )
    shown = stages(text := capsys.readouterr().out)
    assert list(shown) == ["lowering", "fold_scales_and_shifts", "fuse_activations", "quantising"]
    assert "= RELU(" in shown["lowering"] and "= RELU(" not in shown["fuse_activations"]
    assert "int8[" in shown["quantising"] and "int8[" not in shown["fuse_activations"]
    assert "== after drop_reshapes: no change" in text


def test_it_changes_no_file_and_is_off_by_default(ship, capsys, tmp_path):
    options = {"input_shapes": [(1, 4)], "batch": "dynamic", "verify": False}
    ship(network(), tmp_path / "plain.tflite", **options)
    assert "== after" not in capsys.readouterr().out
    ship(network(), tmp_path / "shown.tflite", dump_ir=True, **options)
    assert "float32[N,3]" in list(stages(capsys.readouterr().out).values())[-1]
    assert (tmp_path / "plain.tflite").read_bytes() == (tmp_path / "shown.tflite").read_bytes()


def test_a_tflite_file_is_shown_as_it_is_read(run, exported):
    done = run("export", "c", exported["tflite"], "--standalone", "--dump-ir", "--no-verify", "-o", "net")
    assert done.returncode == 0, done.stderr
    assert "FULLY_CONNECTED(" in stages(done.stdout)["reading"]
