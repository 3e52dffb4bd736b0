"""Planted faults are caught and placed, and correct files raise no alarm."""

import numpy as np
import pytest
import torch
from torch import nn

import export
import verify
from model.networks import ConvNetNoMem
from qship.settings.judging import CheckSettings
from tests.export.networks import CASES, Net
from tests.tiny_tflite import linear_player
from tests.verify.faults import TFLITE_FAULTS, Editable, onnx_with_wrong_padding, planted, swap_groups
from verify.checking import check_files
from verify.tolerance import typical_size


@pytest.mark.parametrize("model", ["checkpoint", "onnx"])
def test_planted_faults_are_placed(tmp_path, checkpoint, exported, model):
    blamed = {}
    for fault, module in TFLITE_FAULTS.items():
        (path := tmp_path / f"{fault.__name__}.tflite").write_bytes(planted(exported["tflite"], fault))
        blamed[path] = module
        if fault is not swap_groups:  # With its first layer wrong, a foreign file has nothing to go by.
            (path := tmp_path / f"foreign_{path.name}").write_bytes(
                planted(exported["tflite"], fault, Editable.as_foreign)
            )
            blamed[path] = module
    (tmp_path / "padding.onnx").write_bytes(onnx_with_wrong_padding(exported["onnx"]))
    blamed[tmp_path / "padding.onnx"] = "l2"
    blamed[export.to_tflite(ConvNetNoMem(), tmp_path / "stale.tflite", verify=False).path] = "l1"
    report = verify.check(
        exported.get(model, checkpoint), *blamed, runtimes=["litert", "onnxruntime"], boards=64
    )
    assert {result.status for result in report.results} == {"fail"}
    assert {r.file: r.diagnosis.module for r in report.results} == {
        str(path): module for path, module in blamed.items()
    }
    findings = {result.file: " ".join(result.diagnosis.findings) for result in report.results}
    assert "output q is mirrored" in findings[str(tmp_path / "mirror_output.tflite")]
    assert "elu after module l2" in findings[str(tmp_path / "drop_activation.tflite")]


def only_result(network, path, content, **options):
    path.write_bytes(content)
    [result] = verify.check(network, path, runtimes="litert", boards=32, **options).results
    return result


@pytest.mark.parametrize("where", ["graph", "signature", "both"])
def test_swapped_outputs(tmp_path, where):
    network, shapes = CASES["two heads"](), [(1, 4, 3, 5)]
    file = Editable(export.to_tflite(network, tmp_path / "a.tflite", input_shapes=shapes).path.read_bytes())
    if where != "signature":
        file.graph.outputs = file.graph.outputs[::-1].copy()
    if where != "graph":
        first, second = file.model.signatureDefs[0].outputs
        first.tensorIndex, second.tensorIndex = second.tensorIndex, first.tensorIndex
    result = only_result(network, tmp_path / "b.tflite", file.content(), input_shapes=shapes)
    assert result.status == "fail"
    assert "swapped" in " ".join([result.reason, *result.diagnosis.findings])


@pytest.mark.parametrize("shape", [(1, 3, 5, 4), (1, 3, 3, 3)])
def test_a_transposed_input_is_pointed_out(tmp_path, shape):
    network = nn.Conv2d(3, 2, 2)
    channels_last = Net(lambda x, conv: conv(x.permute(0, 3, 1, 2)), network)
    export.to_tflite(channels_last, tmp_path / "a.tflite", input_shapes=[(1, *shape[2:], 3)])
    result = only_result(
        network,
        tmp_path / "b.tflite",
        planted(tmp_path / "a.tflite", Editable.as_foreign),
        input_shapes=[shape],
    )
    assert result.status == "fail"
    assert "transposed, in the axis order (0, 2, 3, 1)" in result.diagnosis.findings[0]


def test_foreign_files_pass_or_are_said_to_be_unmatched(tmp_path):
    network = nn.Sequential(nn.Flatten(), nn.Linear(42, 7))
    weights, bias = (value.numpy() for value in network.state_dict().values())
    assert (
        only_result(network, tmp_path / "a.tflite", linear_player(weights, bias, batch=5)[0]).status == "pass"
    )
    wrong = only_result(network, tmp_path / "a.tflite", linear_player(weights)[0])
    assert "cannot be matched" in wrong.diagnosis.findings[0]
    assert (
        "has the shape (1,6), not (1,7)"
        in only_result(network, tmp_path / "a.tflite", linear_player(weights[:6])[0]).reason
    )
    two_outputs = Net(lambda x, inner: (inner(x), x), network)
    assert (
        "outputs are missing"
        in only_result(two_outputs, tmp_path / "a.tflite", linear_player(weights, bias)[0]).reason
    )


def test_samples_on_which_the_model_gives_nan_are_counted_and_left_out(tmp_path):
    network, inputs = Net(torch.sqrt), {"x": np.array([[1.0, 4], [-1, 9], [2, 3], [5, 6], [7, 8]])}
    export.to_tflite(network, tmp_path / "a.tflite", inputs=inputs, verify=False)
    report = verify.check(network, tmp_path / "a.tflite", runtimes="litert-reference", inputs=inputs)
    assert (report.passed, report.coverage.judged, report.coverage.reference_failed) == (True, 4, 1)
    [result] = verify.check(
        network, tmp_path / "a.tflite", runtimes="litert", inputs={"x": -abs(inputs["x"])}
    ).results
    assert (result.status, "no finite" in result.reason) == ("fail", True)


def test_a_mask_does_not_widen_the_tolerance():
    assert typical_size(np.array([[2, -1e9, -2, -np.inf], [-1e9, -1e9, 2, -2]])) == 2
    assert typical_size(np.array([3000.0, -4000, 3500])) > 3000


def test_no_false_alarm_over_20_seeds(checkpoint, exported, workers):
    for seed in range(20):
        settings = CheckSettings(runtimes=["onnxruntime", "litert"], boards=128, seed=seed)
        report = check_files(checkpoint, list(exported.values()), settings, workers)
        assert [(result.status, result.decisions.changed) for result in report.results] == [("pass", 0)] * 2
