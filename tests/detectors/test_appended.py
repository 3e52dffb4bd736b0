"""`--nms` after a YOLO-style head."""

import numpy as np
import onnx
import pytest
import torch

from qship import BadInputError
from qship.formats.model_file import ModelFile
from tests.detector import CLASSES, pictures, trained
from tests.detectors.support import Head, assert_padded, overlap, run, scenes, wanted
from tests.export.networks import Net

SAMPLES = {"x": scenes(16, 0)}


def assert_detects(path, samples, layout="v8", **limits):
    counts = set()
    for x, got in zip(samples, run(path, samples), strict=True):
        expected = wanted(Head(layout)(torch.from_numpy(x[None]))[0].numpy(), layout, **limits)
        for name, want in zip(("boxes", "scores", "classes"), expected, strict=True):
            assert_padded(got[name][0], want, got["count"].item())
        counts.add(got["count"].item())
    assert {0, limits["most"]} < counts


@pytest.mark.parametrize(
    ("target", "layout", "options"),
    [("tflite", "v8", {}), ("onnx", "v5", {}), ("c", "v5", {"standalone": True}), ("wasm", "v8", {})],
)
def test_none_few_and_too_many(ship, target, layout, options):
    limits = {"score_threshold": 0.2, "iou_threshold": 0.3, "max_detections": 20}
    exported = ship(Head(layout), target=target, nms=True, inputs=SAMPLES, **limits, **options)
    assert_detects(exported.path, scenes(12, 1), layout, score=0.2, iou=0.3, most=20)
    detections = ModelFile.read(exported.path).contract.detections
    assert (detections.head.layout, detections.most, list(detections.axes)) == (
        layout, 20, ["boxes", "scores", "classes"]
    )  # fmt: skip


@pytest.mark.filterwarnings("ignore")
def test_an_onnx_head_of_any_length(ship, check, tmp_path):
    axes = {"input_names": ["x"], "output_names": ["boxes"], "dynamic_axes": {"x": {0: "batch", 2: "n"}}}
    example, source = (torch.from_numpy(scenes(1, 0)),), tmp_path / "head.onnx"
    torch.onnx.export(Head(), example, source, dynamo=False, opset_version=11, **axes)
    for target, options in (("tflite", {}), ("onnx", {}), ("c", {"standalone": True})):
        output = tmp_path / f"nms.{target}"
        ship(source, output, target, nms=True, max_detections=12, dims={"n": range(8, 97, 8)}, **options)
        assert_detects(
            output, [x[:, :n] for x, n in zip(scenes(4, 2), (8, 96, 40, 16), strict=True)], most=12
        )
    assert onnx.load(tmp_path / "nms.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1
    assert check(source, tmp_path / "nms.tflite", dims={"n": range(8, 97, 8)}).passed


@pytest.mark.parametrize(
    ("target", "options"),
    [("tflite", {"precision": "int8-full"}), ("c", {"precision": "int8", "standalone": True})],
)
def test_a_trained_detector_in_integers(ship, tmp_path, target, options):
    (tmp_path / "labels.txt").write_text("\n".join(CLASSES))
    inputs, labels = {"x": pictures(192, 0)}, tmp_path / "labels.txt"
    exported = ship(trained(), target=target, nms=True, inputs=inputs, labels=labels, **options)
    unseen, kept, extra = pictures(64, 1), [], 0
    with torch.no_grad():
        heads = trained()(unseen).numpy()
    for head, got in zip(heads, run(exported.path, unseen.numpy()), strict=True):
        (boxes, _, classes), count = wanted(head), got["count"].item()
        found = list(zip(got["boxes"][0, :count], got["classes"][0, :count], strict=True))
        kept += [
            any(c == d and overlap(a, b) > 0.8 for b, d in found) for a, c in zip(boxes, classes, strict=True)
        ]
        extra += max(0, count - len(boxes))
    assert len(kept) > 80 and np.mean(kept) > 0.93 and extra < 8
    assert exported.agreement > 0.9
    assert ModelFile.read(exported.path).contract.outputs[2].labels == CLASSES


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        (Net(lambda x: x.mean(2)), {}, "needs an output"),
        (Net(lambda x: 5 * x - 2), {}, "scores from 0 to 1"),
        (Net(lambda x: Head("v5")(x[..., :95])), {}, "--nms-layout v5 if"),
        (Head(), {"batch": 2}, "one picture"),
        (Head(), {"iou_threshold": 45}, "between 0 and 1"),
        (Head(), {"nms": False, "score_threshold": 0.5}, "only with --nms"),
    ],
)
def test_what_cannot_be_read_is_refused(ship, network, options, message):
    with pytest.raises(BadInputError, match=message):
        ship(network, **{"nms": True, "inputs": SAMPLES, **options})
