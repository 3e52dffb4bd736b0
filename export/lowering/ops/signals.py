"""Fourier transforms"""

import math

import numpy as np

from export.ir.graph import constant
from export.ir.sizes import smallest
from export.lowering.arithmetic import add, mul
from export.lowering.framing import frames
from export.lowering.movement import pad, take_ranges
from export.lowering.registry import fixed, lowers
from export.lowering.value import Builder, UnsupportedError, Value
from qship.arrays import Array

_LARGEST_TABLE = 4096  # A transform that needs more numbers is made of two shorter ones.


def _fourier(z: Value, sign: int, n: int, bins: int, kept: int = 2) -> Value:
    """Transforms n points, of which z is the first (rows, length, 1 or 2), to (rows, bins, `kept` parts)."""
    g, z = z.builder, _resized(z, min(n, z.shape[1]))
    rows, length, parts = z.shape
    first = max(factor for factor in range(1, math.isqrt(n) + 1) if n % factor == 0)
    if length * parts * bins * kept > _LARGEST_TABLE and first > 1:
        return take_ranges(_in_two_steps(_resized(z, n), sign, first), {1: range(bins), 2: range(kept)})
    cos, sin = _turns(length, bins, n, sign)
    table = np.stack([np.stack([cos, sin][:kept], -1), np.stack([-sin, cos][:kept], -1)][:parts], 1)
    # Not a layer with weights, so no precision rounds the table: a spectrum needs all its range.
    operands = [z.reshape([rows, length * parts]).plain(), constant(table.reshape(length * parts, -1))]
    return g.value(g.emit("BATCH_MATMUL", operands, adjX=False)).reshape([rows, bins, kept])


def _in_two_steps(z: Value, sign: int, first: int) -> Value:
    rows, n, parts = z.shape
    second = n // first

    def along_first(x: Value) -> Value:
        _, length, others, width = x.shape
        done = _fourier(
            x.transpose([0, 2, 1, 3]).reshape([rows * others, length, width]), sign, length, length
        )
        return done.reshape([rows, others, length, 2])

    z = along_first(z.reshape([rows, first, second, parts]))
    cos, sin = _turns(second, first, n, sign)
    swapped = take_ranges(z, {3: range(1, -1, -1)})
    z = add(mul(z, cos[..., None]), mul(swapped, np.stack([-sin, sin], -1)))
    return along_first(z).transpose([0, 2, 1, 3]).reshape([rows, n, 2])


def _turns(height: int, width: int, n: int, sign: int) -> tuple[Array, Array]:
    angles = np.outer(np.arange(height), np.arange(width)) % n * (sign * 2 * np.pi / n)
    return np.cos(angles).round(12), np.sin(angles).round(12)  # So that a zero is one.


def _resized(z: Value, length: int) -> Value:
    return (
        pad(z, [(0, 0), (0, length - z.shape[1]), (0, 0)])
        if length > z.shape[1]
        else take_ranges(z, {1: range(length)})
    )


@lowers("DFT")
def dft(
    g: Builder,
    x: Value,
    dft_length: Array | None = None,
    given_axis: Array | None = None,
    *,
    axis: int | None = None,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    if axis is None:  # It became an input in opset 20, with another default.
        axis = fixed(given_axis, "axis").item() if given_axis is not None else -2 if g.opset >= 20 else 1
    axes = [*(other for other in range(x.ndim - 1) if other != x.axis(axis)), x.axis(axis), x.ndim - 1]
    x = x.transpose(axes)
    *outer, length, parts = x.shape
    usual = 2 * (length - 1) if inverse and onesided else length
    n = usual if dft_length is None else fixed(dft_length, "length").item()
    z = x.reshape([math.prod(outer), length, parts])
    if inverse and onesided:  # Each bin stands for its mirror image too, and the result is real.
        counts = np.where(2 * np.arange(n // 2 + 1) % n, 2.0, 1.0)[:, None]
        z = _fourier(mul(_resized(z, len(counts)), counts / n), 1, n, n, kept=1)
    elif inverse:
        z = mul(_fourier(z, 1, n, n), 1 / n)
    else:
        z = _fourier(z, -1, n, n // 2 + 1 if onesided else n)
    return z.reshape([*outer, *z.shape[1:]]).transpose(np.argsort(axes).tolist())


@lowers("STFT")
def stft(
    g: Builder,
    x: Value,
    frame_step: Array,
    window: Value | Array | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int = 1,
) -> Value:
    x = x.reshape([*x.shape, 1]) if x.ndim == 2 else x  # As PyTorch writes it.
    step = fixed(frame_step, "step").item()
    n = (
        fixed(frame_length, "length").item()
        if frame_length is not None
        else x.shape[1]
        if window is None
        else window.size
    )
    if n > smallest(x.shape[1]):
        raise UnsupportedError("a frame longer than the signal", "Check the input shape and --dim.")
    framed = frames(x, 1, n, step, (x.shape[1] - n) // step + 1)
    framed = framed if window is None else mul(framed, window.reshape([n, 1]))
    return dft(g, framed, axis=2, onesided=onesided)
