"""Convolutions with three taps along one axis, by Winograd's method.

Its only factors are halves, so whole numbers stay exact. It enlarges the weights, once they are loaded.
"""

from collections.abc import Sequence

from export.backends.compiled.builder import Builder
from export.backends.compiled.moves import reshaped, sliced
from export.backends.compiled.ops.conv import Conv, Kernel, Tile
from export.backends.compiled.ops.elementwise import activated
from export.backends.compiled.ops.float_weights import floats, operands
from export.backends.compiled.ops.products import float_products
from export.backends.compiled.ops.windows import Axis
from export.backends.compiled.values import Value, View, allocate, apply, stored
from export.ir.sizes import largest, maximum, minimum, smallest

_CACHED_VALUES = 2**15  # Beyond, the passes over a whole line's transforms cost more than they save.


def _has_three_taps(axis: Axis) -> bool:
    return (axis.taps, axis.stride, axis.dilation) == (3, 1, 1)


def suits_line(b: Builder, layer: Conv) -> bool:
    window = layer.window
    along, across = (window.x, window.y) if window.y.is_plain else (window.y, window.x)
    affords = b.machine.has_spare_memory and b.machine.unpacks_on_loading and not layer.repeats
    if not (affords and _has_three_taps(along) and across.is_plain):
        return False
    if largest(along.out_size) < 4 or smallest(along.out_size) == 0:
        return False
    pixels = largest(window.pixels)
    is_padded_plainly = 0 <= along.padding <= 1 and along.out_size - along.padding < along.size
    is_small = pixels * (window.channels + layer.outputs) <= _CACHED_VALUES
    return is_padded_plainly and is_small and min(window.channels, layer.outputs, pixels) >= 16


def line(b: Builder, layer: Conv, kernel: Kernel) -> View:
    """Computes F(2, 3), with four products for two outputs in place of six. Loops do all but the products."""
    x, bias, residual, y = operands(b, layer)
    window, depth, outputs = layer.window, layer.window.channels, layer.outputs
    along, inner = (window.x, 1) if window.y.is_plain else (window.y, window.x.size)
    outer, tiles = window.pixels // along.out_size // inner, -(-along.out_size // 2)
    x = reshaped(x, [outer, along.size, inner * depth])
    spread = allocate("float32", 4, outer, tiles, inner * depth)

    def tap(number: int, start: int, stop: int, outside: Sequence[int]) -> View:
        if number in outside:
            return stored(0, "float32")
        first = 2 * start + number - along.padding
        return sliced(x, 1, slice(first, first + 2 * (stop - start), 2))

    for point, (one, sign, other) in enumerate([(0, "-", 2), (1, "+", 2), (2, "-", 1), (1, "-", 3)]):
        # Only the first and the last tile can reach into the padding.
        early, late = sorted((one, other))
        start, stop = int(early < along.padding), minimum(tiles, (along.size + along.padding + 1 - late) // 2)
        low, high = minimum(start, stop), maximum(start, stop)
        for part in (
            (0, low, [early]),
            (low, start, [early, late]),
            (start, high, []),
            (high, tiles, [late]),
        ):
            if part[0] != part[1]:
                value = apply(f"{{0}} {sign} {{1}}", "float32", tap(one, *part), tap(other, *part))
                b.store(sliced(_part(spread, point), 1, slice(*part[:2])), value)

    (matrices,) = kernel.pack(b, layer, kernel.tile)
    products = float_products(b, kernel, reshaped(spread, [4, outer * tiles * inner, depth]), matrices)
    products = reshaped(products, [4, outer, tiles, inner, outputs])
    shape = [outer, along.out_size, inner, outputs]
    for first, template in enumerate(["{0} + {1} + {2}", "{0} - {1} - {2}"]):
        target = sliced(reshaped(y, shape), 1, slice(first, None, 2))
        terms = [sliced(_part(products, first + n), 1, slice(target.shape[1])) for n in range(3)]
        total: Value = apply(template, "float32", *terms)
        for more in (bias, residual and sliced(reshaped(residual, shape), 1, slice(first, None, 2))):
            total = apply("{0} + {1}", "float32", total, more) if more else total
        b.store(target, activated(total, layer.activation))
    return y


def _part(view: View, index: int) -> View:
    return reshaped(sliced(view, 0, slice(index, index + 1)), view.shape[1:])


def line_weights(b: Builder, layer: Conv, tile: Tile) -> list[View]:
    weights, shape = layer.arrange(floats(b, layer.weights)), [layer.outputs, 3, layer.window.channels]
    return [b.once(("line", weights), lambda: _spread_weights(b, b.reshape(weights, shape)))]


def _spread_weights(b: Builder, weights: Value) -> View:
    outputs, _, depth = weights.shape
    taps = [reshaped(sliced(weights, 1, slice(n, n + 1)), [outputs, depth]) for n in range(3)]
    matrices = allocate("float32", 4, outputs, depth)
    b.store(_part(matrices, 0), taps[0])
    b.store(_part(matrices, 1), apply("({0} + {2} + {1}) * 0.5f", "float32", *taps))
    b.store(_part(matrices, 2), apply("({0} + {2} - {1}) * 0.5f", "float32", *taps))
    b.store(_part(matrices, 3), taps[2])
    return matrices
