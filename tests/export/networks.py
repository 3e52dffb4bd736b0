"""Small networks, each with one thing that converters get wrong, and three well-known large ones."""

import torch
from torch import nn
from torch.nn import Conv1d, Conv2d, ConvTranspose2d, Linear
from torch.nn import functional as F


class Net(nn.Module):
    """`forward(x, *layers)`, or the layers in a row."""

    def __init__(self, *parts):
        super().__init__()
        self.function = None if isinstance(parts[0], nn.Module) else parts[0]
        self.layers = nn.ModuleList(part for part in parts if isinstance(part, nn.Module))

    def forward(self, x):
        if self.function:
            return self.function(x, *self.layers)
        for layer in self.layers:
            x = layer(x)
        return x


def with_statistics(network):
    """Fresh norm layers do nothing, which would hide their mistakes."""
    for layer in network.modules():
        if "Norm" in type(layer).__name__ or isinstance(layer, nn.PReLU):
            for name, value in layer.state_dict().items():
                if value.is_floating_point():
                    value.uniform_(0.6, 1.4) if name in ("weight", "running_var") else value.normal_(0, 0.2)
    return network


def masked_planes(x, conv):
    board = x[:, 0].round()
    planes = torch.zeros(board.shape[0], 3, *board.shape[1:])
    planes[:, 0][board > 0] = 1
    planes[:, 1][board == 0] = 1
    planes[:, 2, :, :] = (board < 0).float()
    return conv(planes)


def masked_like(x, conv):
    mine, theirs = torch.zeros_like(x), torch.ones_like(x)
    mine[x > 0] = 1
    theirs[x >= 0] = 0
    theirs[x < -1] = 2 * x[x < -1]
    return conv(torch.cat([mine, theirs, torch.ones_like(x[:, :1])], 1))


def assign_slices(x):
    y = x.clone()
    y[:, 1:3, :, 2] = x[:, :2, :, 0] * 2
    y[:, 0, ::2] = 0
    y[:, 3] += 1
    return y


def shuffle(x, groups=2):
    n, c, h, w = x.shape
    return x.view(n, groups, c // groups, h, w).transpose(1, 2).reshape(n, c, h, w)


def attention(x, conv):
    q, k, v = conv(x).flatten(2).transpose(1, 2).chunk(3, dim=2)
    return (q @ k.transpose(1, 2) / 2).softmax(-1) @ v


def stacked_booleans(x, conv):
    board = x[:, 0].round()
    return conv(torch.stack([board < 0, board == 0, board > 0], 1).float())


def after_conv(function):
    return lambda: Net(lambda x, conv: function(conv(x)), Conv2d(4, 4, 3, padding=1))


def conv_then(*layers):
    return Net(Conv2d(4, 8, 3, padding=1), *layers)


ACTIVATIONS = (
    nn.ReLU,
    nn.ReLU6,
    nn.LeakyReLU,
    nn.ELU,
    nn.SELU,
    nn.CELU,
    nn.GELU,
    nn.SiLU,
    nn.Mish,
    nn.Sigmoid,
    nn.Tanh,
    nn.Hardswish,
    nn.Hardsigmoid,
    nn.Hardtanh,
    nn.Softplus,
    nn.Softsign,
    nn.LogSigmoid,
    nn.Tanhshrink,
    nn.Softshrink,
    lambda: nn.Threshold(0.1, 2),
    lambda: nn.GELU("tanh"),
    lambda: nn.ELU(0.3),
    lambda: nn.PReLU(4),
    nn.PReLU,
)

# Each takes (N, 4, H, W) for H and W of 4 or more.
CASES = {
    "two groups": lambda: Net(Conv2d(4, 4, 3, groups=2), nn.ReLU()),
    "twelve groups, strided, no bias": lambda: Net(
        Conv2d(4, 24, 1), Conv2d(24, 36, 3, 2, 1, groups=12, bias=False)
    ),
    "depthwise": lambda: Net(Conv2d(4, 32, 1), Conv2d(32, 32, 3, padding=2, dilation=2, groups=32)),
    "depthwise with a multiplier": lambda: Net(Conv2d(4, 12, (3, 2), (1, 2), groups=4)),
    "even kernel, same": lambda: Net(
        Conv2d(4, 5, 4, padding="same"), Conv2d(5, 3, 2, padding="same", dilation=3)
    ),
    "stride 2": lambda: Net(Conv2d(4, 5, 3, 2, 1), Conv2d(5, 3, (1, 3), 2, (0, 2))),
    "padding modes": lambda: Net(
        *(Conv2d(4, 4, (3, 5), padding=(1, 2), padding_mode=m) for m in ("reflect", "replicate", "circular"))
    ),
    "uneven pads": after_conv(lambda x: F.pad(F.pad(x, (1, -1, 2, 0), value=0.5), (0, 0, 0, 0, 1, 2))),
    "add, reshape, padded conv": lambda: Net(
        lambda x, c: c((x.flatten(1) + 1).reshape(-1, 2, 2 * x.shape[2], x.shape[3])),
        Conv2d(2, 3, 3, padding=2),
    ),
    "1-D": lambda: Net(
        nn.Flatten(2),
        Conv1d(4, 6, 3, 2, 2, 2, 2),
        nn.BatchNorm1d(6),
        nn.ReLU(),
        nn.MaxPool1d(2),
        nn.ConvTranspose1d(6, 2, 3, 2),
        nn.AvgPool1d(3, 2, 1),
    ),
    "transposed": lambda: Net(
        ConvTranspose2d(4, 6, 3, 2, 1, 1),
        nn.BatchNorm2d(6),
        nn.ReLU(),
        ConvTranspose2d(6, 4, 2, (1, 3), 0, (0, 2), 2, dilation=2),
    ),
    "ceil mode": after_conv(
        lambda x: (
            F.max_pool2d(x, 2, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, True),
        )
    ),
    "counted padding": after_conv(
        lambda x: tuple(F.avg_pool2d(x, 3, s, 1, count_include_pad=c) for c in (True, False) for s in (1, 2))
    ),
    "padded max of negatives": after_conv(
        lambda x: (F.max_pool2d(-x.abs() - 1, 3, 2, 1), F.max_pool2d(x, 2, 1, 1, 2))
    ),
    "adaptive": after_conv(
        lambda x: (
            F.adaptive_avg_pool2d(x, (2, 3)),
            F.adaptive_max_pool2d(x, (3, 2)),
            F.adaptive_avg_pool2d(x, 1),
            F.adaptive_max_pool2d(x, 1),
        )
    ),
    "other pools": after_conv(
        lambda x: (
            F.lp_pool2d(x, 2, 2),
            F.avg_pool2d(x, 3, 2, 1, divisor_override=2),
            F.max_pool3d(x[:, None], 2),
            F.avg_pool3d(x[:, None], 2, 1),
        )
    ),
    "flatten order": lambda: conv_then(
        nn.ReLU(), nn.AdaptiveAvgPool2d((1, None)), nn.Flatten(), nn.LazyLinear(5)
    ),
    "flatten into a concatenation": lambda: Net(
        lambda x, c, fc: fc(torch.cat([x[:, 0, 0], c(x).flatten(1).tanh()], 1)),
        Conv2d(4, 3, 2),
        nn.LazyLinear(5),
    ),
    "unsqueezed channel": lambda: Net(lambda x, c: c(x.sum(1).unsqueeze(1)).squeeze(1), Conv2d(1, 1, 3)),
    "two heads": lambda: Net(
        lambda x, a, b: {"value": a(x), "policy": b(x)}, Conv2d(4, 2, 1), Conv2d(4, 2, 1)
    ),
    "masked planes": lambda: Net(masked_planes, Conv2d(3, 2, 3)),
    "masks like the input": lambda: Net(masked_like, Conv2d(9, 2, 3)),
    "assigned slices": after_conv(assign_slices),
    "stacked booleans": lambda: Net(stacked_booleans, Conv2d(3, 6, 3, groups=3)),
    "batch norm and dropout": lambda: Net(
        nn.BatchNorm2d(4),
        Conv2d(4, 6, 3),
        nn.BatchNorm2d(6),
        nn.Dropout2d(),
        nn.Flatten(),
        nn.LazyLinear(5),
        nn.BatchNorm1d(5),
        nn.Dropout(),
    ),
    "group and instance norm": lambda: conv_then(
        nn.GroupNorm(2, 8), nn.ReLU(), nn.InstanceNorm2d(8, affine=True)
    ),
    "channels-last layer norm": lambda: Net(
        lambda x, c, n, fc: fc(n(c(x).permute(0, 2, 3, 1))).permute(0, 3, 1, 2) + x,
        Conv2d(4, 6, 1),
        nn.LayerNorm(6),
        Linear(6, 4),
    ),
    "other norms": after_conv(
        lambda x: (F.layer_norm(x, x.shape[1:]), F.normalize(x), F.local_response_norm(x, 3), x.std((2, 3)))
    ),
    "activations": lambda: Net(
        lambda x, *each: torch.cat([f(3 * x) for f in each], 1), *(make() for make in ACTIVATIONS)
    ),
    "softmax on every axis": after_conv(
        lambda x: tuple(f(x, axis) for f in (F.softmax, F.log_softmax) for axis in (1, 2, 3))
    ),
    "masked softmax": after_conv(
        lambda x: x.flatten(1).masked_fill(x.flatten(1) > 0.5, -torch.inf).softmax(1)
    ),
    "attention": lambda: Net(attention, Conv2d(4, 9, 1)),
    "linear at rank 4": lambda: conv_then(nn.LazyLinear(3), nn.ReLU()),
    "einsum": after_conv(lambda x: torch.einsum("nchw,ndhw->ncd", x, x[:, :3])),
    "squeeze and excite": lambda: Net(
        lambda x, c, fc: c(x) * fc(c(x).mean((2, 3))).sigmoid()[:, :, None, None],
        Conv2d(4, 6, 1),
        Linear(6, 6),
    ),
    "arithmetic": after_conv(
        lambda x: (
            x**3 - 2 / (x.abs() + 1) ** 1.5 + x[:, :1].exp() * x[..., :1].sin(),
            torch.maximum(x, x.flip(1)).clamp(-0.2, 0.4),
            2**x,
        )
    ),
    "logic": lambda: Net(
        lambda x: (
            torch.where((x > 0) & ~(x.flip(2) <= 1) | (x[:, :1] == 0), x, -x),
            (x > 0).any(1),
            (x > -2).all(3),
            (x > 0) ^ (x > 1),
            (x > 0).sum(2),
            x.sign(),
            (3 * x).long() % 2,
        )
    ),
    "reductions": after_conv(
        lambda x: (
            x.sum(1),
            (x + 1).prod(3),
            x.mean((1, 3)),
            x.amax(2, True),
            x.min(3).values,
            x.logsumexp(1),
            x.cumsum(2),
            x.flatten(1).norm(dim=1),
            x.mean((1, 2, 3)),
        )
    ),
    "argmax": after_conv(lambda x: (x.argmax(1), x.argmin(3, True), x.gather(1, x.argmax(1, True)))),
    "channel shuffle": lambda: Net(lambda x, a, b: b(shuffle(a(x))), Conv2d(4, 6, 1), Conv2d(6, 3, 1)),
    "slices": after_conv(
        lambda x: (
            x[:, 1::2, -3:, ::3],
            x.flip(2, 3),
            x[:, [3, 0, 0]],
            x.roll(1, 3),
            *x.split([1, 3], 1),
            x.unbind(2)[1],
        )
    ),
    "expand and repeat": after_conv(
        lambda x: (
            x[:, :1].expand(-1, 3, -1, -1),
            x.repeat(1, 2, 1, 2),
            torch.stack([x, -x], 2).transpose(1, 3),
            x.repeat_interleave(2, 2),
        )
    ),
    "resize": after_conv(
        lambda x: (
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, (7, 9)),
            F.interpolate(x, (9, 5), mode="bilinear"),
            F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True),
            F.interpolate(x, scale_factor=1.5, mode="bicubic"),
        )
    ),
    "pixel shuffle": lambda: conv_then(nn.PixelShuffle(2), Conv2d(2, 2, 1), nn.PixelUnshuffle(2)),
    "embedding and one-hot": lambda: Net(
        lambda x, e: (
            e(x[:, 0].clamp(-1, 1).long() + 1).permute(0, 3, 1, 2),
            F.one_hot(x[:, 0].clamp(0, 2).long(), 3).float(),
        ),
        nn.Embedding(3, 5),
    ),
}


def conv_bn(inputs, outputs, kernel, stride=1, groups=1, activation=nn.ReLU):
    conv = Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="linear" if activation is nn.Identity else "relu")
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


class Residual(nn.Module):
    def __init__(self, body, shortcut, activation):
        super().__init__()
        self.body, self.shortcut, self.activation = body, shortcut, activation

    def forward(self, x):
        return self.activation(self.body(x) + self.shortcut(x))


def classifier(layers, features):
    return with_statistics(
        nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), Linear(features, 1000))
    )


def resnet18():
    layers, width = [conv_bn(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for outputs in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = outputs // width
        body = nn.Sequential(
            conv_bn(width, outputs, 3, stride), conv_bn(outputs, outputs, 3, activation=nn.Identity)
        )
        shortcut = conv_bn(width, outputs, 1, 2, activation=nn.Identity) if stride > 1 else nn.Identity()
        layers.append(Residual(body, shortcut, nn.ReLU()))
        width = outputs
    return classifier(layers, width)


class ShuffleUnit(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        half, stride = outputs // 2, 1 if inputs == outputs else 2
        self.left = (
            None
            if stride == 1
            else nn.Sequential(conv_bn(inputs, inputs, 3, 2, inputs, nn.Identity), conv_bn(inputs, half, 1))
        )
        self.right = nn.Sequential(
            conv_bn(half if stride == 1 else inputs, half, 1),
            conv_bn(half, half, 3, stride, half, nn.Identity),
            conv_bn(half, half, 1),
        )

    def forward(self, x):
        left, right = (self.left(x), x) if self.left else x.chunk(2, dim=1)
        return shuffle(torch.cat([left, self.right(right)], 1))


def shufflenet_v2():
    widths = [24] + [116] * 4 + [232] * 8 + [464] * 4
    units = map(ShuffleUnit, widths, widths[1:])
    return classifier([conv_bn(3, 24, 3, 2), nn.MaxPool2d(3, 2, 1), *units, conv_bn(464, 1024, 1)], 1024)
