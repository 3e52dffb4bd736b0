"""The gate pairs detections. It passes a right file at any tie or edge, and fails a wrong one."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from qship.formats import detections
from qship.formats.onnx_file import onnx_contract, record_contract
from qship.formats.signature import Signature, TensorSpec
from qship.settings.judging import Limits
from tests.detectors.support import Head, scenes
from tests.export.networks import Net
from verify.matching import Matching

SAMPLES = {"x": scenes(32, 0)}


@pytest.fixture
def right(ship):
    return ship(Head(), target="onnx", nms=True, max_detections=20, inputs=SAMPLES, verify=False).path


def changed(path, precision, output=None, body="", operand=None):
    """`body` turns the output x into y. `operand` replaces one of NMS's own, by its place."""
    model = onnx.load(path)
    if operand:
        (node,) = (node for node in model.graph.node if node.op_type == "NonMaxSuppression")
        node.input[operand[0]] = "changed"
        model.graph.initializer.append(onnx.numpy_helper.from_array(operand[1], "changed"))
    if output:
        next(node for node in model.graph.node if output in node.output).output[0] = "old"
        model.graph.node.extend(
            onnx.parser.parse_graph(f"g () => () {{ {body.replace('NEW', output)} }}").node
        )
    contract = onnx_contract(model)
    record_contract(model, type(contract)(**{**vars(contract), "precision": precision}))
    onnx.save(model, wrong := path.with_name("wrong.onnx"))
    return wrong


def scaled(factor):
    return f"k = Constant<value_float={factor}>()  NEW = Mul(old, k)"


FAULTS = {
    "another overlap": {"operand": (3, np.float32([0.9]))},
    "another score": {"operand": (4, np.float32([0.7]))},
    "too few": {"operand": (2, np.int64([10]))},
    "one class": {"output": "classes", "body": "NEW = Sub(old, old)"},
    "no count": {"output": "count", "body": "NEW = Sub(old, old)"},
    "twice the count": {"output": "count", "body": "NEW = Add(old, old)"},
    "larger boxes": {"output": "boxes", "body": scaled(1.2)},
    "lower scores": {"output": "scores", "body": scaled(0.88)},
    "a rare NaN": {
        "output": "boxes",
        "body": "k = Constant<value_float=40.0>()  a = Add(old, k)  b = Sqrt(a)  c = Sub(b, b)"
        "  NEW = Add(old, c)",
    },
}
SMALL_FAULTS = {
    "a slightly other overlap": {"operand": (3, np.float32([0.43]))},
    "a slightly other score": {"operand": (4, np.float32([0.26]))},
    "one too few": {"operand": (2, np.int64([19]))},
    "slightly larger boxes": {"output": "boxes", "body": scaled(1.0005)},
}


@pytest.mark.parametrize(("precision", "faults"), [("fp32", FAULTS | SMALL_FAULTS), ("int8", FAULTS)])
def test_wrong_files_fail(check, right, precision, faults):
    """The settings of --nms come from the file."""
    assert check(Head(), changed(right, precision), inputs=SAMPLES).passed
    reports = {
        name: check(Head(), changed(right, precision, **x), inputs=SAMPLES) for name, x in faults.items()
    }
    assert [name for name, report in reports.items() if report.passed] == []
    assert not any("onnxruntime" in report.results[0].reason for report in reports.values())


def test_another_order_fails(check, ship):
    """Only the order differs, and the scores are far apart."""
    path = ship(Head(), target="onnx", nms=True, max_detections=20, inputs=SAMPLES, verify=False).path
    model = onnx.load(path)
    place, node = next(x for x in enumerate(model.graph.node) if x[1].op_type == "NonMaxSuppression")
    body = (
        "a = Constant<value_ints=[-1]>()  b = Constant<value_ints=[-999]>()  c = Constant<value_ints=[0]>() "
        "reversed = Slice(kept, a, b, c, a)"
    )
    *constants, last = onnx.parser.parse_graph(f"g () => () {{ {body} }}").node
    last.output[0], node.output[0] = node.output[0], "kept"
    for added in (last, *constants):
        model.graph.node.insert(place + 1, added)
    onnx.save(model, path)
    assert "another order" in check(Head(), path, inputs=SAMPLES).results[0].reason


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_near_ties_raise_no_alarm(ship, precision):
    """The scores lie within a few units of rounding of each other, and of the threshold."""
    torch.manual_seed(0)
    mixer = nn.Sequential(nn.Conv1d(7, 64, 3, padding=1), nn.Tanh(), nn.Conv1d(64, 7, 1, bias=False))
    scale = torch.tensor([1.0] * 4 + [1e-5] * 3)[:, None]
    network = Net(lambda x, mixer: Head()(mixer(x) * scale), mixer)
    options = {"score_threshold": 0.5, "max_detections": 20, "precision": precision}
    assert ship(network, nms=True, inputs=SAMPLES, **options).path.exists()


def test_a_rounded_detector_shows_a_sample_whose_detections_differ(check, right):
    """The first sample holds no object, so it could show nothing."""
    [result] = check(Head(), changed(right, "int8", **FAULTS["too few"]), inputs=SAMPLES).results
    worst = result.grounds.worst
    assert worst.expected[worst.worst] != 0 == worst.actual[worst.worst]


def matched(pictures, has_head=True, **limits):
    """Each picture has the model's scores and the file's. It is a batch of its own, as a large one is."""

    def outputs(scores):
        padded = np.float32([[[*scores, *[0] * (4 - len(scores))]]])
        boxes = np.float32([0.5, 0.5, 20.5, 20.5] + 50 * np.arange(4)[:, None]) * (padded > 0)[..., None]
        return [boxes, padded, np.zeros((1, 1, 4), np.int32), np.int32([[len(scores)]])]

    names = "boxes", "scores", "classes", "count"
    specs = (TensorSpec(name, x.shape[1:], x.dtype.name) for name, x in zip(names, outputs([]), strict=True))
    head = detections.Head(0, 2, "v8", 2, 0.25, 0.45) if has_head else None
    found = detections.Detections(dict.fromkeys(names[:3], 1), 4, head=head)
    matching = Matching(found, Signature((), tuple(specs)), "int8", Limits(**limits))
    for wanted, given in pictures:
        matching.aligned(outputs(wanted), outputs(given), None, 1.0)
    return matching


@pytest.mark.parametrize("has_head", [True, False])
def test_only_a_detection_at_the_threshold_may_be_lost(has_head):
    pictures = [([0.95, 0.26], [0.94]), ([0.255], []), *[([0.95, 0.9], [0.94])] * 5]
    decisions = matched(pictures, has_head).decisions
    assert (decisions.same, decisions.near_ties, decisions.changed) == (6, 2, 5)


@pytest.mark.parametrize(("least", "fails"), [(None, True), (0, False)])
def test_no_agreement_may_be_asked_for(least, fails):
    rulings = matched([([0.95, 0.9], [0.95])] * 5, min_agreement=least).rulings(is_real=False)
    assert any(ruling.problem for ruling in rulings) == fails
