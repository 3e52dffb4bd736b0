"""Small networks of the kinds that run on devices, and the single ops that they are made of."""

import torch
from torch import nn
from torch.nn import functional as F


class Net(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*inputs, *self.layers)


def settled(network, samples):
    """With weights that keep the signal alive, and the statistics of those samples in its batch norms."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            nn.init.kaiming_normal_(module.weight)
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        network.train()(samples)
    return network.eval()


def pictures(count, channels, height, width):
    """Smooth, and unlike one another even after a global pooling."""
    coarse = torch.randn(count, channels, 4, 4) + 2 * torch.randn(count, channels, 1, 1)
    return F.interpolate(coarse, (height, width), mode="bilinear").tanh()


def _unit(inputs, outputs, kernel=3, stride=1, groups=1, activation=nn.ReLU):
    padding = tuple((size - 1) // 2 for size in kernel) if isinstance(kernel, tuple) else kernel // 2
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


def _classifier(channels, classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def keyword_spotter(width=32):
    blocks = [
        layer for _ in range(4) for layer in (_unit(width, width, groups=width), _unit(width, width, 1))
    ]
    return nn.Sequential(_unit(1, width, (10, 4), 2), *blocks, _classifier(width, 12), nn.Softmax(1))


def residual(inputs, outputs, stride):
    body = nn.Sequential(_unit(inputs, outputs, 3, stride), _unit(outputs, outputs, activation=nn.Identity))
    skip = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
    return Net(lambda x, body, skip: (body(x) + skip(x)).relu(), body, skip)


def resnet8(width=16):
    stages = residual(width, width, 1), residual(width, 2 * width, 2), residual(2 * width, 4 * width, 2)
    return nn.Sequential(_unit(3, width), *stages, _classifier(4 * width, 10))


def _inverted(inputs, wide, outputs, kernel, stride, activation):
    gate = nn.Sequential(
        nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, 8, 1), nn.ReLU(), nn.Conv2d(8, wide, 1), nn.Hardsigmoid()
    )
    body = nn.Sequential(
        _unit(inputs, wide, 1, activation=activation),
        _unit(wide, wide, kernel, stride, wide, activation),
        Net(lambda x, gate: x * gate(x), gate),
        _unit(wide, outputs, 1, activation=nn.Identity),
    )
    return Net(lambda x, body: x + body(x), body) if (stride, inputs) == (1, outputs) else body


def mobilenet_v3():
    return nn.Sequential(
        _unit(3, 16, 3, 2, activation=nn.Hardswish),
        _inverted(16, 32, 16, 3, 1, nn.ReLU),
        _inverted(16, 48, 24, 5, 2, nn.Hardswish),
        _inverted(24, 64, 24, 5, 1, nn.Hardswish),
        _unit(24, 64, 1, activation=nn.Hardswish),
        _classifier(64, 32),
        nn.Hardswish(),
        nn.Linear(32, 10),
    )


def u_net():
    def forward(x, first, second, bottom, up, third, last, head):
        a = first(x)
        b = second(F.max_pool2d(a, 2))
        c = third(torch.cat([up(bottom(F.max_pool2d(b, 2))), b], 1))
        return head(last(torch.cat([F.interpolate(c, scale_factor=2, mode="bilinear"), a], 1))).sigmoid()

    layers = _unit(3, 8), _unit(8, 16), _unit(16, 16), nn.ConvTranspose2d(16, 16, 2, 2), _unit(32, 8)
    return Net(forward, *layers, _unit(16, 8), nn.Conv2d(8, 2, 1))


DEVICE_NETWORKS = {
    "keyword spotter": (keyword_spotter, (1, 49, 10)),
    "ResNet-8": (resnet8, (3, 32, 32)),
    "MobileNetV3": (mobilenet_v3, (3, 32, 32)),
    "U-Net": (u_net, (3, 32, 32)),
}

_CAUSAL = torch.full((6, 6), -torch.inf).triu(1)


def _attention(x, mask):
    return mask(x @ x.flip(1).transpose(-1, -2) / 3).softmax(-1) @ x


# Each takes (N, 4, 6, 6) with values of about -2 to 2.
SINGLE_OPS = {
    **{name: getattr(F, name) for name in ("relu", "relu6", "sigmoid", "tanh", "hardswish", "hardsigmoid")},
    **{name: getattr(F, name) for name in ("leaky_relu", "elu", "selu", "gelu", "silu", "mish")},
    **{name: getattr(F, name) for name in ("softplus", "softsign", "hardtanh", "logsigmoid")},
    **{name: getattr(torch, name) for name in ("exp", "sin", "erf", "abs", "neg", "square", "atan")},
    "prelu": lambda x: F.prelu(x, torch.tensor([0.1, -0.2, 0.5, 1.5])),
    "log": lambda x: (x * x + 0.5).log(),
    "rsqrt": lambda x: (x.abs() + 0.5).rsqrt(),
    "power": lambda x: (x.abs() + 0.1) ** 1.7,
    "where": lambda x: torch.where(x > 0, x, 0.1 * x),
    "divide": lambda x: x / (x.flip(1).abs() + 1),
    "scale and shift": lambda x: 1 - x * torch.arange(6.0) / 3,
    "gate": lambda x: x * x.mean((2, 3), keepdim=True).sigmoid(),
    "maximum": lambda x: torch.maximum(x, 2 * x.flip(2)) + torch.minimum(x, x.flip(3)),
    "max pool": lambda x: F.max_pool2d(x, 3, 2, 1),
    "average pool": lambda x: F.avg_pool2d(x, 3, 2, 1),
    "sum": lambda x: x.sum(2),
    "running sum": lambda x: x.cumsum(2),
    "mean": lambda x: x.mean(1),
    "max": lambda x: x.amax((2, 3)),
    "min": lambda x: x.amin(1),
    "concatenate": lambda x: torch.cat([x, 3 * x.tanh(), x.relu()], 1),
    "slice and pad": lambda x: F.pad(x[:, 1:, ::2], (1, 2), value=3.0),
    "split": lambda x: torch.mul(*x.chunk(2, 1)),
    "reflect": lambda x: F.pad(x, (1, 1, 1, 1), "reflect"),
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    "bilinear": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "bilinear by 3": lambda x: F.interpolate(x, scale_factor=3, mode="bilinear"),
    "bilinear by 4": lambda x: F.interpolate(x, scale_factor=4, mode="bilinear"),
    "corners aligned": lambda x: F.interpolate(x, (11, 8), mode="bilinear", align_corners=True),
    "bilinear down": lambda x: F.interpolate(x, (4, 5), mode="bilinear"),
    "gather": lambda x: x[:, [2, 0, 0, 3, 1]],
    "max apart": lambda x: x.amax((1, 3)),
    "shuffle": lambda x: F.pixel_unshuffle(F.max_pool2d(F.pixel_shuffle(F.avg_pool2d(x, 3, 1), 2), 2), 2),
    "softmax": lambda x: x.softmax(1),
    "log softmax": lambda x: (8 * x).log_softmax(-1),
    "layer norm": lambda x: F.layer_norm(x, (6, 6)),
    "normalise": lambda x: F.normalize(x.flatten(1)),
    "attention": lambda x: _attention(x, lambda scores: scores),
    "added mask": lambda x: _attention(x, lambda scores: scores + _CAUSAL),
    "filled mask": lambda x: _attention(x, lambda scores: scores.masked_fill(_CAUSAL < 0, -1e9)),
}
