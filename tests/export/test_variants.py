"""An op that needs a plain number is named, and a short list of sizes then compiles as variants."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from export.backends import TARGETS
from qship import BadInputError
from qship.runtimes.in_process import LoadedFile
from tests.export.networks import Net

WIDTHS = (12, 20, 33)
SHAPES = {"input_shapes": [(1, 4, 6, "w")], "dims": {"w": WIDTHS}}


def looping_network():
    """No exporter can follow a Python loop over an open axis."""

    def forward(x, conv, head):
        features = conv(x).relu()
        columns = [features[..., start : start + 8].amax(3) for start in range(0, x.shape[3] - 2, 8)]
        return head(sum(columns).flatten(1) / len(columns)), features.mean((1, 2))

    return Net(forward, nn.Conv2d(4, 64, 3), nn.Linear(256, 128)).eval()


def product_model(path):
    graph = onnx.parser.parse_graph(
        "g (float[1,4,6,w] x) => (float[1,4,6,1] y) <int64[1] axes = {3}> { y = ReduceProd(x, axes) }"
    )
    onnx.save(
        onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)], ir_version=10), path
    )
    return path


def reopened(target, exported, **keywords):
    target = TARGETS[target]
    return LoadedFile(target.backend(target.settings(**keywords)).reopen(exported.path))


@pytest.mark.parametrize(
    ("target", "keywords", "tolerance"),
    [("wasm", {}, 1e-5), ("c", {"standalone": True, "precision": "int8", "io_type": "int8"}, 0.05)],
)
def test_variants_are_right_and_share_their_weights(ship, tmp_path, target, keywords, tolerance):
    network = looping_network()
    samples = [torch.randn(1, 4, 6, WIDTHS[index % 3]) for index in range(48)]
    keywords = keywords | {"exporter": "torchscript"}
    exported = ship(network, tmp_path / "all", target, inputs=samples, **SHAPES, **keywords)
    one = ship(network, tmp_path / "one", target, inputs=samples[2::3], verify=False, **keywords)
    assert "variant x3" in exported.summary
    assert exported.size < 1.3 * one.size
    file = reopened(target, exported, **keywords)
    for width in WIDTHS:
        x = torch.randn(1, 4, 6, width)
        for actual, expected in zip(file.run([x.numpy()]), network(x), strict=True):
            np.testing.assert_allclose(actual, expected.detach(), atol=tolerance)


def test_the_op_and_its_axis_are_named_and_the_remedy_works(ship, tmp_path):
    model = product_model(tmp_path / "product.onnx")
    with pytest.raises(BadInputError, match="ReduceProd with an input whose axis 3 varies with w") as refusal:
        ship(model, tmp_path / "any", "wasm", dims={"w": range(2, 100)})
    assert "--dim w=160,320,640" in refusal.value.remedy
    file = reopened("wasm", ship(model, tmp_path / "few", "wasm", dims={"w": WIDTHS}))
    for width in WIDTHS:
        x = np.random.default_rng(width).uniform(0.5, 1.5, (1, 4, 6, width)).astype(np.float32)
        (expected,) = onnxruntime.InferenceSession(model).run(None, {"x": x})
        np.testing.assert_allclose(file.run([x])[0], expected, rtol=1e-5)
