"""The windows that ONNX's convolutions and pools describe."""

from collections.abc import Sequence
from dataclasses import replace

from export.ir.sizes import largest, smallest
from export.ir.window import Window
from export.lowering.value import UnsupportedError

Ints = Sequence[int] | None


def windows(
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
    ceil: bool = False,
) -> list[Window]:
    rank, result = len(sizes), []
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    for axis, size in enumerate(sizes):
        stride, dilation = (each[axis] if each else 1 for each in (strides, dilations))
        window = Window(size, kernel[axis], stride, dilation, pads[axis], pads[axis + rank])
        if auto_pad.startswith("SAME"):
            window = window.same(extra_first=auto_pad == "SAME_LOWER")
        elif ceil and auto_pad == "NOTSET":
            # The last window may not start in the padding.
            window = replace(window, overhang=max(0, min(stride - 1, window.span - window.after - 1)))
        if smallest(window.steps) < 1:
            remedy = (
                "Check the input shape." if largest(window.steps) < 1 else "Raise the lower bound in --dim."
            )
            raise UnsupportedError("a kernel larger than its input", remedy)
        result.append(window)
    return result


def builtin_padding(slides: Sequence[Window]) -> str | None:
    """Gives TFLite's name for this padding, if it has one."""
    if not any(any(window.pads) for window in slides):
        return "VALID"
    if all((window.before, window.steps) == (window.same().before, window.same().steps) for window in slides):
        return "SAME"
    return None
