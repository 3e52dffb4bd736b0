"""Kinds of network that converters' bug reports are full of, against PyTorch."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from export.lowering import UnsupportedOpsError
from tests.export.networks import Net, with_statistics
from tests.lowering.direct import captured, check, lowered, onnx_model, torch_outputs
from tests.lowering.test_wider_ops import check_network


def ids(x, count):
    return (x * 1000).long() % count


def bags(**options):
    return lambda: Net(lambda x, bag: bag(ids(x.flatten(1)[:, :2], 2)), nn.EmbeddingBag(2, 3, **options))


# Each takes (N, 3, 5, 6).
NETWORKS = {
    "pooling with indices": lambda: Net(
        lambda x: (
            *F.max_pool2d(x.round(), 3, 2, 1, return_indices=True),
            *F.max_pool1d(x.flatten(2), 2, 3, 1, 2, return_indices=True),
        )
    ),
    "scatter": lambda: Net(
        lambda x: (
            x.scatter(3, ids(x[..., :4], 6), x[..., :4] * 2),
            x.scatter(2, ids(x[:, :2, :1, :5], 5), 0.5),
            x.scatter_reduce(1, ids(x, 3), -x, "sum"),
            x.scatter_reduce(2, ids(x, 5), -x, "prod"),
        )
    ),
    "gather": lambda: Net(lambda x, c: c(x).gather(2, ids(x[..., :4], 5)), nn.Conv2d(3, 4, 1)),
    "einsum": lambda: Net(
        lambda x: (
            torch.einsum("nci,ij,ncj->nc", x[..., 0], torch.arange(30.0).view(5, 6) / 30, x[:, :, 0]),
            torch.einsum("ncii->ni", x[..., :5]),
        )
    ),
    "order statistics": lambda: Net(lambda x: (*x.median(3), *x.kthvalue(2, 1, True))),
    "running totals": lambda: Net(
        lambda x: (x.tanh().cumprod(3), x.logcumsumexp(1), *x.round().cummax(2), *x.round().cummin(-1))
    ),
    "mean of a bag": bags(),
    "padded mean of a bag": bags(padding_idx=0),
    "padded largest of a bag": bags(padding_idx=-1, mode="max"),
    "shifts": lambda: Net(lambda x: ((ids(x, 999) - 500) >> torch.arange(6), ids(x, 9) << 3)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_at_any_batch(name, runtimes):
    check_network(NETWORKS[name](), torch.randn(2, 3, 5, 6), runtimes)


@pytest.mark.parametrize(
    ("kernel", "dilation", "pads", "stride"),
    [([3, 3], [1, 1], [1, 1], [1, 1]), ([2, 3], [2, 1], [0, 1], [1, 2])],
)
def test_fold(kernel, dilation, pads, stride, runtimes):
    x = torch.randn_like(F.unfold(torch.zeros(2, 3, 5, 6), kernel, dilation, pads, stride))
    body = f"y = Col2Im<dilations={dilation}, pads={pads * 2}, strides={stride}>(x, size, kernel)"
    want = F.fold(x, (5, 6), kernel, dilation, pads, stride).numpy()
    check(onnx_model(body, x.numpy(), size=[5, 6], kernel=kernel), [x], [want], runtimes, atol=1e-6)


def test_batch_norm_without_running_statistics(runtimes):
    network, x = with_statistics(Net(nn.BatchNorm2d(3, track_running_stats=False))), torch.randn(1, 3, 5, 6)
    check(captured(network, [x]), [x], torch_outputs(network, [x]), runtimes, atol=1e-5)


def test_convolution_with_computed_weights(runtimes):
    def forward(x, head):
        made = head(x.mean((2, 3)))[0]
        return (
            F.conv2d(x, made.view(4, 3, 3, 2), made[:4], (2, 1), (1, 2), (1, 2)),
            F.conv2d(x, x[0, :, None, :3, :3], groups=3),
            F.conv1d(x.flatten(2), head.weight[:6].view(2, 3, 3), made[:2]),
            F.conv3d(x[:, None], made.view(3, 1, 2, 3, 4), padding=1),
        )

    network, x = Net(forward, nn.Linear(3, 72)), torch.randn(1, 3, 5, 6)
    check(captured(network, [x]), [x], torch_outputs(network, [x]), runtimes, atol=1e-5)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize("indices", ["x2", "places"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_messages_along_edges(reduction, indices, dtype, runtimes):
    x, updates = ((torch.randn(rows, 3) * 9).numpy().astype(dtype) for rows in (5, 6))
    places, want = np.array([[1], [-1], [1], [0], [4], [1]]), x.copy()
    combine = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
    for (place,), update in zip(places, updates, strict=True):
        want[place] = combine[reduction](want[place], update) if reduction in combine else update
    body, arrays = f'y = ScatterND<reduction="{reduction}">(x, {indices}, x1)', [x, updates, places]
    model = onnx_model(body, *arrays, result="float" if dtype is np.float32 else "int32", places=places)
    check(model, arrays, [want], runtimes, 1e-6, 1e-5)


def test_a_scatter_that_would_exhaust_memory_is_refused():
    x, places = np.zeros((1, 10_000), np.float32), np.zeros((1, 5000), np.int64)
    model = onnx_model("u = Cast<to=1>(x1) y = ScatterElements<axis=1>(x, x1, u)", x, places)
    with pytest.raises(UnsupportedOpsError, match="5,000 computed indices into 10,000 places"):
        lowered(model, [x, places])


def test_bit_masks(runtimes):
    x = np.array([[-1], [2**31 - 1], [-77], [123_456_789]])
    masks = np.array([0, 1, 8, 255, 0b1011010, 2**29 + 3])
    model = onnx_model("y = BitwiseAnd(masks, x)", x, result="int64", masks=masks)
    check(model, [x], [x & masks], runtimes)


@pytest.mark.parametrize("divisor", [2, -3, 100, 2 ** torch.arange(6)])
def test_integer_division_raises_no_doubt(divisor, runtimes):
    network = Net(
        lambda t: (t // divisor, t % divisor, t.fmod(divisor), t.div(divisor, rounding_mode="trunc"))
    )
    x = torch.tensor([[1 - 2**31, -50, -1, 0, 7, 2**31 - 1]])
    check(captured(network, [x]), [x], torch_outputs(network, [x]), runtimes)
