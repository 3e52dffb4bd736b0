"""Promise 1: every released flag, keyword and field still works. Each release adds its own; none leaves."""

import importlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import export
import qship
import verify
from qship.__main__ import PACKAGES
from tests.conftest import ROOT
from tests.export.conftest import run_tflite

# For each command and flag: its choices, or whether it takes a value.
FLAGS = json.loads((Path(__file__).parent / "samples" / "flags-v1.json").read_text())
READING = {
    "arch": None,
    "arch_args": None,
    "key": None,
    "input_shapes": [(1, 3)],
    "input_types": ["float32"],
    "trust_pickle": False,
    "planes": (),
    "top_row_first": False,
    "q_output": None,
    "wrapper": None,
}
JUDGING = {
    "inputs": {"x": np.eye(3).repeat(2, 0) * np.arange(1, 7)[:, None]},
    "seed": 1,
    "atol": 0.01,
    "rtol": 0.01,
    "min_agreement": 0.5,
}
WRITING = {"batch": 1, "exporter": "torchscript", "max_size": 10_000, "verify": True}
TFLITE = {"precision": "fp32", "group_conv": "native", "converter": "builtin"}


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command, capsys):
    first, *rest = command.split()
    with pytest.raises(SystemExit):
        importlib.import_module(f"{PACKAGES[first]}.cli").main([*rest, "--help"], first)
    usages = [
        usage
        for line in re.findall(r"(?m)^  (-\S.*?)(?:  |$)", capsys.readouterr().out)
        for usage in line.split(", ")
    ]
    values = dict(usage.partition(" ")[::2] for usage in usages)
    for flag, released in FLAGS[command].items():
        assert bool(values[flag]) == bool(released), flag
        assert not isinstance(released, list) or set(released) <= set(values[flag].strip("{}").split(",")), (
            flag
        )


def has(value, names):
    return [name for name in names.split() if not hasattr(value, name)] == []


@pytest.mark.parametrize(
    ("function", "name", "more"),
    [("to_tflite", "a.tflite", TFLITE), ("to_onnx", "a.onnx", {}), ("to_c", "c", TFLITE)],
)
def test_export_keywords_and_fields(tmp_path, micro, function, name, more):
    if function == "to_c" and not micro:
        pytest.skip("tflite-micro has no build for this platform")
    keywords = READING | JUDGING | WRITING | more
    result = getattr(export, function)(model=nn.Linear(3, 2), output=tmp_path / name, **keywords)
    assert isinstance(result, export.Exported)
    assert (result.path, result.size > 0, result.max_error < 1e-5, result.agreement) == (
        tmp_path / name,
        True,
        True,
        1,
    )
    assert result.summary.startswith("Wrote")
    assert export.Exported(result.path, 1, None, None, "").warnings == []
    with pytest.raises(TypeError, match="unexpected keyword argument 'colour'"):
        getattr(export, function)("pretrained", colour=1)
    if function == "to_c":
        sources = {path.name: path.read_text() for path in result.path.iterdir() if path.is_file()}
        names = {
            "linear.h": "LINEAR_ARENA_SIZE LINEAR_TFLITE_SIZE linear_tflite",
            "linear.c": "linear_tflite",
            "linear_ops.h": "linear_op_resolver linear_add_ops",
            "linear_example.cc": "linear_set_up linear_run",
        }
        assert all(word in sources[file] for file, words in names.items() for word in words.split())


def test_check_keywords_and_fields(ship):
    path = ship(nn.Linear(3, 2)).path
    report = verify.check(nn.Linear(3, 2), path, runtimes=["litert"], boards=5, **READING, **JUDGING)
    assert isinstance(report, verify.Report)
    assert (report.passed, report.status, report.inputs[:9]) == (False, 1, "5 samples")
    assert has(report, "reference")
    assert all(has(file, "path sha256 bytes") for file in (report.model, *report.files))
    [result] = report.results
    assert isinstance(result, verify.Result)
    assert has(result, "file runtime runtime_version precision status reason max_error latency_ms")
    assert has(result.outputs[0], "name max_error mean_error atol rtol passing_atol histogram")
    assert has(
        result.decisions, "what same near_ties changed agreement required mean_value_lost max_value_lost"
    )
    assert has(result.diagnosis, "module layer findings worst_input replay")


def test_errors():
    kinds = qship.CheckFailedError, qship.BadInputError, qship.NotInstalledError
    assert [kind.status for kind in kinds] == [1, 2, 3]
    assert all(issubclass(kind, qship.QshipError) and has(kind("a", "b"), "cause remedy") for kind in kinds)
    assert qship.__version__


def test_the_api_beside_a_script_named_export_py(run, tmp_path):
    (tmp_path / "verify.py").write_text("raise SystemExit('theirs')")
    (tmp_path / "export.py").write_text(
        "import torch\nfrom qship import check, to_c, to_onnx, to_tflite, to_wasm\n"
        "layer = torch.nn.Linear(2, 2)\nlayer.load_state_dict(torch.load('w.pth'))\n"
        "size: int = to_tflite(layer, 'a.tflite', precision='fp16').size\n"
        "assert check(layer, 'a.tflite', runtimes=['litert']).passed and to_c and to_onnx and to_wasm\n"
    )
    torch.save({"weight": torch.eye(2) * 2, "bias": torch.ones(2)}, tmp_path / "w.pth")
    done = run("export")
    assert done.returncode == 0, done.stderr
    assert run_tflite((tmp_path / "a.tflite").read_bytes(), [np.ones((1, 2))])[0].tolist() == [[3, 3]]


def test_the_api_has_types(run, tmp_path):
    (tmp_path / "use.py").write_text(
        "from qship import check, to_wasm\n"
        "size: int = to_wasm('a.pth', 'out', precision='int8', max_ram=1).size\n"
        "passed: bool = check('a.pth', 'a.onnx', boards=5).passed or check('a.pth', *['b', 'c']).passed\n"
        "to_wasm('a.pth', precision='int3')\n"
        "check('a.pth', 'a.onnx', boards='many')\n"
    )
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nmypy_path = {ROOT}\nfollow_imports = silent\nno_site_packages = true\n"
    )
    errors = [line for line in run("mypy", "use.py").stdout.splitlines() if ": error" in line]
    assert [line.split(":")[1] for line in errors] == ["4", "5"]
