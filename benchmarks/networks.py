"""The benchmark's networks that are not built in, with random weights of a realistic spread."""

from torch import Tensor, cat, nn


def _conv_bn(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1, relu: bool = True
) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    norm = nn.BatchNorm2d(outputs)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu" if relu else "linear")
    nn.init.normal_(norm.bias, std=0.1)  # Equal biases would be stored once, and flatter some converters.
    return nn.Sequential(conv, norm, *([nn.ReLU6()] if relu else []))


def _classifier(layers: list[nn.Module], features: int, classes: int) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, classes))


class _InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide = inputs * expansion
        widen = [_conv_bn(inputs, wide, 1)] if expansion > 1 else []
        self.body = nn.Sequential(
            *widen, _conv_bn(wide, wide, 3, stride, wide), _conv_bn(wide, outputs, 1, relu=False)
        )
        self.adds = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.adds else self.body(x)


def mobilenet_v2() -> nn.Module:
    """As in table 2 of Sandler et al., 2018. It takes (N, 3, 224, 224)."""
    layers: list[nn.Module] = [_conv_bn(3, 32, 3, 2)]
    width = 32
    for expansion, outputs, repeats, stride in (
        (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2),
        (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1),
    ):  # fmt: skip
        for index in range(repeats):
            layers.append(_InvertedResidual(width, outputs, 1 if index else stride, expansion))
            width = outputs
    return _classifier([*layers, _conv_bn(width, 1280, 1)], 1280, 1000)


def grouped() -> nn.Module:
    """Convs in 4 and 8 groups, on (N, 3, 32, 32)."""
    layers: list[nn.Module] = [
        _conv_bn(3, 32, 3),
        _conv_bn(32, 64, 3, 2, groups=4),
        _conv_bn(64, 64, 1),
        _conv_bn(64, 128, 3, 2, groups=8),
        _conv_bn(128, 128, 1),
    ]
    return _classifier(layers, 128, 10)


class LastStep(nn.Module):
    """An LSTM of 128 units, on (N, steps, features)."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(features, 128, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.lstm(x)[0][:, -1]


class _Bottleneck(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_conv_silu(width, width, 3), _conv_silu(width, width, 3))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


def _conv_silu(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(*_conv_bn(inputs, outputs, kernel, stride, relu=False), nn.SiLU())


class _Stage(nn.Module):
    """Halves the image. Half of the channels then pass a bottleneck, and all the parts are joined."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Sequential(_conv_silu(inputs, outputs, 3, 2), _conv_silu(outputs, outputs, 1))
        self.bottleneck, self.last = _Bottleneck(outputs // 2), _conv_silu(outputs * 3 // 2, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        kept, passed = self.first(x).chunk(2, 1)
        return self.last(cat([kept, passed, self.bottleneck(passed)], 1))


def yolo_like() -> nn.Module:
    """Dense convs with SiLU, in the manner of YOLOv8n's backbone and head. It takes (N, 3, 192, 192)."""
    stages = [_Stage(width, 2 * width) for width in (16, 32, 64)]
    head = _conv_silu(128, 64, 3), _conv_silu(64, 64, 3), nn.Conv2d(64, 84, 1)
    return nn.Sequential(_conv_silu(3, 16, 3, 2), *stages, *head)


def encoder() -> nn.Module:
    """Four transformer layers of width 256 with GELU. It takes (N, 64, 256)."""
    layers = (nn.TransformerEncoderLayer(256, 4, 1024, 0, "gelu", batch_first=True) for _ in range(4))
    return nn.Sequential(*layers)
