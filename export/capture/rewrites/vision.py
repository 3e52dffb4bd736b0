"""torchvision's deformable convolution, which the tracer lacks and few versions of onnxruntime run."""

import torch
from torch import Tensor
from torch.nn import functional

from export.capture.rewrites.table import replaces, sizes_of


@replaces("deform_conv2d")
def deform_conv(
    x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *numbers: int
) -> Tensor:
    """Each tap is sampled into channels of its own, and a 1x1 layer weighs them."""
    *slides, groups, offset_groups, has_mask = map(int, numbers)
    (outputs, _, *kernel), channels = sizes_of(weight), int(x.shape[1])
    taps, (height, width), (rows, columns) = kernel[0] * kernel[1], x.shape[2:], offset.shape[2:]
    shifts = offset.reshape(-1, taps, 2, rows, columns)
    places = []
    for axis, (size, steps) in enumerate(((height, rows), (width, columns))):
        stride, padding, dilation = slides[axis::2]
        cells = [tap % kernel[1] if axis else tap // kernel[1] for tap in range(taps)]
        first = torch.tensor(cells, dtype=x.dtype)[:, None, None] * dilation - padding
        along = torch.arange(steps).to(x.dtype) * stride
        place = shifts[:, :, axis] + first + (along if axis else along[:, None])
        places.append((2 * place + 1) / size - 1)
    grid = torch.stack(places[::-1], -1).reshape(-1, taps * rows, columns, 2)
    planes = x.reshape(-1, channels // offset_groups, height, width)
    sampled = functional.grid_sample(planes, grid, align_corners=False)
    if has_mask:
        sampled = sampled * mask.reshape(-1, 1, taps * rows, columns)
    patches = sampled.reshape(-1, channels * taps, rows, columns)
    return functional.conv2d(patches, weight.reshape(outputs, -1, 1, 1), bias, groups=groups)
