"""Layers take over the PAD before them and the ADD after them, so neither needs a pass over memory."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace

import numpy as np

from export.ir.graph import Op, Tensor
from export.ir.loops import Scan

_CONVS = ("CONV_2D", "DEPTHWISE_CONV_2D")


@dataclass(eq=False)
class Fused(Op):
    """Its first input is not yet padded, and its output is that of the ADD."""

    padding: tuple[tuple[int, int], ...] = ((0, 0), (0, 0))
    add: Op | None = None
    unadded: Tensor | None = None  # What the layer alone gives.

    @property
    def residual(self) -> Tensor | None:
        return next(x for x in self.add.inputs if x is not self.unadded) if self.add else None


def fuse(
    ops: Sequence[Op | Scan], producers: Mapping[Tensor, Op], readers: Mapping[Tensor, Sized]
) -> list[Op | Scan]:
    """A PAD that is fused away stays in the list, but nothing reads it. No layer moves into a loop."""
    # A layer's only use so far, and the reshapes before it.
    chains: dict[Tensor, tuple[Fused, list[Op]]] = {}
    places: dict[Op | Scan, int] = {}
    for place, op in enumerate(ops):
        if isinstance(op, Scan):
            places[op] = place
            continue
        ready = [x for x in op.inputs if x in chains and len(readers[x]) == 1]
        if op.code in (*_CONVS, "FULLY_CONNECTED"):
            op = Fused(op.code, list(op.inputs), op.outputs, op.options, unadded=op.output)
            chains[op.output] = op, []
            if op.code in _CONVS and (rounding := _take_padding(op, producers, readers)):
                places[rounding] = place
        elif op.code == "RESHAPE" and op.data in ready and same_scale(op.data, op.output):
            chains[op.output] = chains[op.data][0], [*chains[op.data][1], op]
        elif op.code == "ADD" and ready:
            latest = max(ready, key=lambda x: places[chains[x][0]])
            layer, reshapes = chains[latest]
            if _can_add(layer, op):
                for moved in (layer, *reshapes):
                    del places[moved]
                layer.add, layer.outputs, layer.unadded, op = op, op.outputs, latest, layer
        places[op] = place
    return list(places)


def _take_padding(layer: Fused, producers: Mapping[Tensor, Op], readers: Mapping[Tensor, Sized]) -> Op | None:
    """A QUANTIZE may stand between, since it keeps a zero. One of the unpadded image is then returned."""
    x, rounding = layer.data, producers.get(layer.data)
    is_rounded = rounding is not None and rounding.code == "QUANTIZE" and len(readers[x]) == 1
    pad = producers.get(rounding.data) if rounding and is_rounded else rounding
    if not pad or not _pads_image(pad, layer):
        return None
    layer.padding = tuple(map(tuple, pad.inputs[1].values[1:3].tolist()))
    layer.inputs[0] = replace(x, shape=pad.data.shape) if is_rounded else pad.data
    return Op("QUANTIZE", [pad.data], [layer.data]) if is_rounded else None


def _pads_image(pad: Op, layer: Op) -> bool:
    if pad.code != "PAD" or layer.option("padding") != "VALID" or (pads := pad.inputs[1].data) is None:
        return False
    fits = pads.shape == (4, 2) and pads.dtype.kind == "i" and pads.min() >= 0 and not pads[[0, 3]].any()
    return fits and same_scale(pad.data, pad.output)


def _can_add(layer: Op, add: Op) -> bool:
    if layer.code == "DEPTHWISE_CONV_2D" or any(x.shape != add.output.shape for x in add.inputs):
        return False
    if add.output.dtype == "float32":
        return layer.activation == "NONE"
    is_grouped = layer.code == "CONV_2D" and layer.data.shape[-1:] != layer.inputs[1].shape[-1:]
    return add.output.dtype == "int8" and not is_grouped


def same_scale(a: Tensor, b: Tensor) -> bool:
    """Whether both have the same scale and the same zero point, or neither has any."""
    one, other = a.quantisation, b.quantisation
    if one is None or other is None:
        return one is other
    return one.zero_point == other.zero_point and np.array_equal(one.scale, other.scale)
