"""Calling the tiled kernels on int8."""

from typing import NamedTuple

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.fixed_point import multiplier_of, params_of, rescale, stored_range
from export.backends.compiled.machine import Machine
from export.backends.compiled.ops.conv import Conv, Kernel, Tile
from export.backends.compiled.ops.integer_layers import addition, factors_of, int8_weights
from export.backends.compiled.ops.quantised import suits_tiled_add
from export.backends.compiled.ops.row_major import is_a_table
from export.backends.compiled.ops.tiled import Tiling, Walk
from export.backends.compiled.program import Argument, Struct
from export.backends.compiled.values import View, allocate, stored
from qship.arrays import Array

_MOST_ODD = 16  # Each one takes a step of its own, to copy it into place.


def tiling_of(machine: Machine, depthwise: bool = False) -> Tiling:
    names = "QS_INT_ROWS", "QS_INT_LANES", "QS_INT_VECTORS", "QS_GROUP", "QS_PATCH_BYTES"
    rows, lanes, vectors, group, size = map(machine.tile_size, names)
    band = "uint8" if machine.tile_size("QS_PATCH_OFFSET") else f"int{8 * size}"
    if depthwise:
        return Tiling(rows, 2 * lanes, 2 * lanes, band=band)
    return Tiling(rows, vectors * lanes, (vectors + 1) // 2 * lanes, group, band)


def _walk(b: Builder, layer: Conv) -> Walk:
    tiling = tiling_of(b.machine, layer.depthwise)
    return Walk(b.machine, layer.window, "int8", layer.group_outputs, tiling, layer.depthwise)


class _Prepared(NamedTuple):
    weights: Array  # A row for each output.
    parameters: Array  # Each output's bias, multiplier and places.
    odd: list[int]  # These outputs break tiled_int8.h's conditions, so the tiles give them zeros.


def _prepared(b: Builder, layer: Conv) -> _Prepared:
    values = int8_weights(b, layer).array
    assert values is not None
    weights = np.array(
        values.reshape(-1, layer.outputs).T if layer.depthwise else values.reshape(layer.outputs, -1)
    )
    zero, result = params_of(layer.op.data).zero_point, params_of(layer.result)
    input_scale, scales = factors_of(layer)
    above, below = (pick(weights, 0).sum(1, np.int64).tolist() for pick in (np.maximum, np.minimum))
    biases = layer.bias.values.ravel().tolist() if layer.bias else [0] * layer.outputs
    rows, odd, lowest = [], [], weights.min(1).tolist()
    for index, scale in enumerate(np.broadcast_to(scales, layer.outputs).tolist()):
        multiplier, shift = multiplier_of(float(input_scale) * scale / float(result.scale))
        bias = biases[index] - zero * (above[index] + below[index])
        # Every partial sum lies between these as well.
        least = bias - 128 * above[index] + 127 * below[index]
        most = bias + 127 * above[index] - 128 * below[index]
        overflows = multiplier < 0 or max(-least, most) << max(shift, 0) >= 2**31
        if overflows or shift >= 0 or max(-least, most) >= 2**30 or lowest[index] == -128:
            ends = {min(max(rescale(x, multiplier, shift), -256), 256) for x in (least, most)}
            if overflows or len(ends) > 1:
                odd.append(index)
                ends = {0}
            weights[index], bias, multiplier, shift = (
                0,
                4 * ends.pop(),
                2**30,
                -1,
            )  # The output is a constant.
        rows.append((bias, multiplier, -shift))
    return _Prepared(weights, np.array(rows, np.int32), odd)


def odd_outputs(b: Builder, layer: Conv) -> list[int]:
    return _prepared(b, layer).odd


def _may_be_tiled(b: Builder, layer: Conv) -> bool:
    if not b.machine.tile_size("QS_INT_ROWS") or b.borrows_weights:
        return False
    if layer.add and not suits_tiled_add(layer.add):
        return False
    # The input must outlive the tiles if a few odd outputs are computed after them.
    may_mend = b.machine.has_spare_memory and not (layer.add or layer.repeats)
    most_odd = min(layer.outputs // 4, _MOST_ODD) if may_mend else 0
    return _walk(b, layer).is_affordable and len(odd_outputs(b, layer)) <= most_odd


def suits_conv(b: Builder, layer: Conv) -> bool:
    """Tiling would copy weights that are a table too."""
    return (
        not (layer.depthwise or layer.repeats)
        and _may_be_tiled(b, layer)
        and not is_a_table(b, layer.weights)
    )


def suits_groups(b: Builder, layer: Conv) -> bool:
    """Each group is padded to whole panels, which a microcontroller could not afford."""
    return bool(layer.repeats) and b.machine.has_spare_memory and _may_be_tiled(b, layer)


def suits_depthwise(b: Builder, layer: Conv) -> bool:
    return layer.depthwise and _may_be_tiled(b, layer)


def in_groups(machine: Machine, panels: list[Array]) -> View:
    """Lays out panels of weights, each with its outputs first, as the tiles read them."""
    lanes, group, adjacent = map(machine.tile_size, ("QS_INT_LANES", "QS_GROUP", "QS_ADJACENT"))
    cut = (panel.reshape(len(panel) // lanes, lanes, -1, group // adjacent, adjacent) for panel in panels)
    return stored(np.concatenate([panel.transpose(2, 0, 3, 1, 4).ravel() for panel in cut]))


def panels(b: Builder, layer: Conv, tile: Tile) -> list[View]:
    """Gives the weights and the parameters."""
    prepared, tiling, walk = _prepared(b, layer), tiling_of(b.machine, layer.depthwise), _walk(b, layer)
    (weights, parameters, _), groups = prepared, layer.window.groups
    if layer.depthwise:
        taps = tiling.panels(np.pad(weights, [(0, 0), (0, walk.runs % 2)]))
        packed = stored(np.concatenate([panel.T.ravel() for panel in taps]))
    else:
        runs = weights.reshape(layer.outputs, walk.runs, -1)
        runs = np.pad(runs, [(0, 0), (0, 0), (0, walk.run - runs.shape[2])])
        packed = in_groups(b.machine, tiling.panels(runs, groups))
    parameters[:, 0] -= b.machine.tile_size("QS_PATCH_OFFSET") * weights.sum(1, np.int32)
    tables = tiling.panels(parameters, groups)
    for table in tables:
        table[:, 2] = np.maximum(table[:, 2], 1)  # Outputs to spare are shifted too.
    return [packed, stored(np.concatenate([table.T.ravel() for table in tables]))]


def emit(b: Builder, layer: Conv, kernel: Kernel) -> View:
    walk, result = _walk(b, layer), params_of(layer.result)
    x, y = layer.image(b), allocate("int8", *layer.window.output_shape(layer.outputs))
    low, high = stored_range(result, layer.op.activation)
    zeros = {"input_zero": params_of(layer.op.data).zero_point, "output_zero": result.zero_point}
    shape = Struct("qs_tiled_int8_shape", {"walk": walk.fields(), **zeros, "low": low, "high": high})
    scratch, residual = walk.scratch(), b.memory(layer.residual) if layer.residual else None
    arguments: list[Argument] = [shape, x, *kernel.pack(b, layer, kernel.tile), y, *scratch]
    if layer.repeats:
        arguments.append(layer.window.groups)
    elif not layer.depthwise:
        scratch.append(residual and allocate("int8", walk.block * layer.outputs))
        arguments += [residual and addition(layer), residual, scratch[-1]]
    return kernel.call(b, arguments, y, scratch=scratch, replaces=residual, trail=walk.trail(layer, x))
