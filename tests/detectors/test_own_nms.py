"""Detectors that call NMS themselves, in PyTorch or in ONNX."""

import numpy as np
import onnx
import pytest
import torch
from onnx.backend.test.case import node
from onnx.backend.test.case.node import nonmaxsuppression  # noqa: F401  Importing it makes the cases.
from torch.nn import functional as F

from export.ir.ops import SUPPRESSION
from export.passes import OPTIMISATIONS
from qship import BadInputError
from qship.formats.detections import Detections
from qship.formats.model_file import ModelFile
from qship.formats.onnx_detections import padded_signature, with_detections
from qship.formats.onnx_file import onnx_signature
from tests.detectors.support import Head, assert_padded, run, scenes, torchvision_nms
from tests.export.networks import Net
from tests.lowering.direct import lowered, onnx_model, run_on
from tests.lowering.test_vision_ops import on_onnxruntime
from verify.torch_probes import FirstAmongEquals

SAMPLES = {"x": scenes(16, 0)}


def decoded(x):
    rows = Head()(x)[0].T
    return torch.cat([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2], 1), *rows[:, 4:].max(1)


def filtered_first(x):
    boxes, scores, classes = decoded(x)
    mask = scores > 0.3
    boxes, scores, classes = boxes[mask], scores[mask], classes[mask]
    if not boxes.shape[0]:
        return {"boxes": torch.empty(0), "scores": torch.empty(0), "labels": torch.empty(0)}
    keep = torchvision_nms()(boxes + classes[:, None] * (boxes.abs().max() * 2), scores, 0.4)
    return {"boxes": boxes[keep], "scores": scores[keep], "labels": classes[keep]}


def filtered_last(x):
    boxes, scores, _ = decoded(x)
    keep = torchvision_nms()(boxes, scores, 0.5)
    keep = keep[scores[keep] > 0.3][:30]
    return torch.cat([boxes[keep], scores[keep, None]], 1)[None], keep, scores.mean()[None]


def like_yolov5s(x):
    rows = Head()(x)[0].T
    rows = rows[rows[:, 4:].amax(1) > 0.2]
    boxes = torch.empty_like(rows[:, :4])
    boxes[:, :2], boxes[:, 2:] = rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2
    anchors, classes = torch.where(rows[:, 4:] > 0.2)
    found = torch.cat([boxes[anchors], rows[anchors, 4 + classes, None], classes[:, None].float()], 1)
    found = found[found[:, 4].argsort(descending=True)[:200]]
    return [found[torchvision_nms()(found[:, :4] + 4096 * found[:, 5:], found[:, 4], 0.45)]]


@pytest.mark.parametrize(
    ("function", "target", "options"),
    [
        (filtered_first, "tflite", {"labels": ["a", "b", "c", "d"]}),
        (filtered_first, "onnx", {}),
        (filtered_last, "wasm", {}),
        (like_yolov5s, "c", {"standalone": True}),
    ],
)
def test_outputs_are_padded_and_counted(ship, function, target, options):
    torchvision_nms()
    exported = ship(Net(function), target=target, inputs=SAMPLES, max_detections=16, **options)
    samples, counts = scenes(8, 1), set()
    for x, got in zip(samples, run(exported.path, samples), strict=True):
        with FirstAmongEquals():
            results, count = function(torch.from_numpy(x[None])), got.pop("count").item()
        counts.add(count)
        for rows, want in zip(
            got.values(), results.values() if isinstance(results, dict) else results, strict=True
        ):
            rows, want = (rows[0], want[0]) if rows.ndim == 3 else (rows, want)
            if len(rows) == 1:
                np.testing.assert_allclose(rows, want, atol=1e-5)
            else:
                assert_padded(rows, want[:16].numpy().reshape(-1, *rows.shape[1:]), count)
    assert {0, 16} < counts
    labelled = [port.stored.name for port in ModelFile.read(exported.path).contract.outputs if port.labels]
    assert labelled == (["labels"] if "labels" in options else [])


def test_labels_go_to_neither_boxes_nor_indices(ship):
    torchvision_nms()
    with pytest.raises(BadInputError, match="which output of this detector holds the classes"):
        ship(Net(filtered_last), inputs=SAMPLES, labels=list("abcde"), exporter="torchscript")


def test_a_model_that_pads_for_itself_keeps_its_outputs(ship):
    def padded(x):
        rows = filtered_last(x)[0]
        return F.pad(rows, (0, 0, 0, 30 - rows.shape[1]))

    torchvision_nms()
    samples = scenes(4, 1)
    for x, got in zip(samples, run(ship(Net(padded), inputs=SAMPLES).path, samples), strict=True):
        assert list(got) == ["output"]
        np.testing.assert_allclose(got["output"], padded(torch.from_numpy(x[None])), atol=1e-4)


def test_two_counts_are_refused(ship):
    torchvision_nms()
    with pytest.raises(BadInputError, match="different numbers of detections"):
        ship(Net(lambda x: (filtered_first(x)["boxes"], filtered_first(-x)["boxes"])), inputs=SAMPLES)


def test_rows_are_repeated_across_but_not_along(ship):
    def repeated(*times):
        return Net(lambda x: filtered_first(x)["boxes"].repeat(*times))

    torchvision_nms()
    samples = scenes(4, 1)
    for x, got in zip(samples, run(ship(repeated(1, 2), inputs=SAMPLES).path, samples), strict=True):
        with FirstAmongEquals():
            want = repeated(1, 2)(torch.from_numpy(x[None]))
        assert_padded(got["output"], want.numpy().reshape(-1, 8), got["count"].item())
    with pytest.raises(BadInputError, match="rows that depends on the data"):
        ship(repeated(2, 1), inputs=SAMPLES)


def test_torchvisions_batched_nms(ship):
    ops = pytest.importorskip("torchvision.ops", reason="PyPI has no torchvision for this build of torch")

    def detect(x):
        boxes, scores, classes = decoded(x)
        keep = ops.remove_small_boxes(boxes, 12)
        keep = keep[ops.batched_nms(boxes[keep] + 500, scores[keep], classes[keep], 0.4)]
        return boxes[keep]

    samples = scenes(4, 1)
    for x, got in zip(samples, run(ship(Net(detect), inputs=SAMPLES).path, samples), strict=True):
        assert_padded(got["output"], detect(torch.from_numpy(x[None])), got["count"].item())


PER_CLASS = """
    boxes = Slice(x, zero, four, one)  corners = Transpose<perm=[0, 2, 1]>(boxes)
    logits = Slice(x, four, end, one)  scores = Sigmoid(logits)
    kept = NonMaxSuppression<center_point_box=1>(corners, scores, most, overlap, least)
    places = Gather<axis=1>(kept, two)  rows = Squeeze(corners, zero)  y = Gather(rows, places)
"""


def per_class(x):
    sizes = {"zero": [0], "one": [1], "two": 2, "four": [4], "end": [99], "most": [9]}
    limits = {"overlap": np.float32([0.2]), "least": np.float32([0.3])}
    return onnx_model(PER_CLASS, x, result="float[n, 4]", **sizes, **limits)


@pytest.mark.parametrize(("target", "options"), [("tflite", {}), ("c", {"standalone": True})])
def test_onnx_suppresses_each_class(ship, tmp_path, target, options):
    samples, others = scenes(16, 0), scenes(8, 1)
    samples[:, 2:4], others[:, 2:4] = np.abs(samples[:, 2:4]), np.abs(others[:, 2:4])
    onnx.save(model := per_class(samples[:1]), tmp_path / "own.onnx")
    exported = ship(tmp_path / "own.onnx", target=target, inputs={"x": samples}, max_detections=24, **options)
    for x, got in zip(others, run(exported.path, others), strict=True):
        assert_padded(got["y"], on_onnxruntime(model, [x[None]])[0][:24], got["count"].item())


def test_onnxs_own_cases():
    cases = [case for case in node._NodeTestCases if case.name.startswith("test_nonmaxsuppression")]
    assert len(cases) > 5
    for case in cases:
        model, (arrays, (expected,)) = (
            onnx.ModelProto.FromString(case.model.SerializeToString()),
            case.data_sets[0],
        )
        for port, array in zip(model.graph.input[2:], arrays[2:], strict=True):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, port.name))
        detections = Detections({model.graph.output[0].name: 0}, 8)
        model = with_detections(model, detections, padded_signature(onnx_signature(model), detections))
        rows, count = run_on("litert", lowered(model, arrays[:2], most_unrolled=1), arrays[:2])
        assert_padded(rows, expected, count.item())


def test_nms_stops_at_the_rows_that_are_read():
    boxes, scores = np.zeros((1, 500, 4), np.float32), np.zeros((1, 1, 500), np.float32)
    body = "kept = NonMaxSuppression(x, x1, most)  y = Slice(kept, zero, seven, zero)"
    model = onnx_model(body, boxes, scores, result="int64", most=[2**62], zero=[0], seven=[7])
    (op,) = (op for op in lowered(model, [boxes, scores], OPTIMISATIONS).ops if op.code == SUPPRESSION)
    assert op.output.shape == (7,)


@pytest.mark.parametrize("threshold", [0.0, 0.5, 1.0])
def test_empty_equal_and_swapped_boxes(threshold):
    """On a grid of whole numbers, many overlaps are exactly the threshold, and many scores are equal."""
    rng = np.random.default_rng(0)
    arrays = [rng.integers(4, size=shape).astype(np.float32) for shape in ((1, 60, 4), (1, 1, 60))]
    body = "y = NonMaxSuppression(x, x1, most, overlap)"
    model = onnx_model(body, *arrays, result="int64[n, 3]", most=[99], overlap=np.float32([threshold]))
    (expected,), detections = on_onnxruntime(model, arrays), Detections({"y": 0}, 64)
    model = with_detections(model, detections, padded_signature(onnx_signature(model), detections))
    for runtime, options in (("litert", {}), ("c", {"passes": OPTIMISATIONS})):
        rows, count = run_on(runtime, lowered(model, arrays, **options), arrays)
        assert_padded(rows, expected, count.item())
