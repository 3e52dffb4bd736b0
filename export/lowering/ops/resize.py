"""Resizing"""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from export.ir.graph import integers
from export.ir.sizes import Size, VaryingSizeError, values_of, varies
from export.lowering import interpolation
from export.lowering.movement import take
from export.lowering.ops.convolution import channels_last
from export.lowering.ops.linear import times_matrix
from export.lowering.registry import fixed, fixed_ints, lowers
from export.lowering.value import Builder, UnsupportedError, Value
from qship.arrays import Array

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}
# What TFLite's two flags mean, in ONNX's words.
_BUILTIN_MODES = {
    "asymmetric": {"alignCorners": False, "halfPixelCenters": False},
    "half_pixel": {"alignCorners": False, "halfPixelCenters": True},
    "align_corners": {"alignCorners": True, "halfPixelCenters": False},
}


class _Change(NamedTuple):
    """How one axis is resized."""

    old: int
    new: int
    scale: float | None  # None stands for the ratio of the sizes.

    @classmethod
    def by(cls, old: int, scale: float) -> "_Change":
        ratio = Fraction(scale).limit_denominator(1024)
        rounded = (np.asarray(values_of(old), np.float32) * np.float32(scale)).astype(np.int64)
        new = old * ratio.numerator // ratio.denominator if isinstance(old, Size) else int(rounded)
        if np.any(values_of(new) != rounded):
            raise VaryingSizeError(old)
        return cls(old, new, scale)

    def cases(self) -> list[tuple[int, int, float]]:
        """Gives each pair of sizes that can occur, with its scale."""
        pairs = np.column_stack(np.broadcast_arrays(values_of(self.old), values_of(self.new)))
        return [(old, new, self.scale or new / old) for old, new in np.unique(pairs, axis=0).tolist()]


@lowers("Resize", limits="nearest, linear and cubic, without cropping")
def resize(
    g: Builder,
    x: Value,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    if keep_aspect_ratio_policy != "stretch":
        raise UnsupportedError("keep_aspect_ratio_policy")
    by_size = sizes is not None and sizes.size > 0
    given = fixed_ints(sizes, "size") if by_size else fixed(scales, "size").tolist()
    changes = {
        axis: _Change(x.shape[axis], amount, None) if by_size else _Change.by(x.shape[axis], amount)
        for axis, amount in zip(map(x.axis, axes or range(x.ndim)), given, strict=True)
        if amount != (x.shape[axis] if by_size else 1)
    }

    def places(old: int, new: int, scale: float) -> Array:
        exact = _source_places(coordinate_transformation_mode, old, new, scale)
        return _ROUNDINGS[nearest_mode](exact.round(5)) if mode == "nearest" else exact

    shrinks = any(scale < 1 for change in changes.values() for _, _, scale in change.cases())
    is_plain = mode == "nearest" or (mode == "linear" and not (antialias and shrinks))
    if changes and is_plain and (result := _builtin(x, changes, mode == "nearest", places)):
        return result
    kernel = _linear if mode == "linear" else lambda distance: _cubic(distance, cubic_coeff_a)
    for axis, change in changes.items():
        if varies(change[:2]):
            if exclude_outside or (antialias and shrinks):
                raise VaryingSizeError(change.old if isinstance(change.old, Size) else change.new)
            found = interpolation.source_places(g, coordinate_transformation_mode, *change)
            if mode == "nearest":
                x = interpolation.nearest(x, axis, found, nearest_mode)
            else:
                x = interpolation.blended(x, axis, found, cubic_coeff_a if mode == "cubic" else None)
            continue
        ((old, new, scale),) = change.cases()
        if mode == "nearest":
            x = take(x, axis, places(old, new, scale).clip(0, old - 1))
        else:
            zoom = min(scale, 1) if antialias else 1
            x = times_matrix(
                x, axis, _blend(places(old, new, scale), old, kernel, zoom, bool(exclude_outside))
            )
    return x


def _source_places(mode: str, old: int, new: int, scale: float) -> Array:
    cells = np.arange(new, dtype=np.float64)
    match mode:
        case "asymmetric":
            return cells / scale
        case "align_corners":
            return cells * (old - 1) / max(new - 1, 1)
        case "pytorch_half_pixel" if new == 1:
            return cells
        case "half_pixel" | "pytorch_half_pixel":
            return (cells + 0.5) / scale - 0.5
        case "tf_half_pixel_for_nn":
            return (cells + 0.5) / scale
        case "half_pixel_symmetric":
            return old / 2 * (1 - new / (old * scale)) + (cells + 0.5) / scale - 0.5
    raise UnsupportedError(f"the coordinate mode {mode}")


def _nearest(places: Array, old: int) -> Array:
    return np.eye(old)[np.clip(places, 0, old - 1).astype(int)]


def _linear(distance: Array) -> Array:
    return np.maximum(1 - distance, 0)


def _cubic(d: Array, a: float) -> Array:
    return np.where(
        d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, np.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0)
    )


def _blend(
    places: Array, old: int, kernel: Callable[[Array], Array], zoom: float = 1, inside_only: bool = False
) -> Array:
    margin = int(2 / zoom) + 2
    cells = np.arange(-margin, old + margin)
    shares = kernel(np.abs(cells - places[:, None]) * zoom)
    if inside_only:
        shares *= (cells >= 0) & (cells < old)
    return shares / shares.sum(axis=1, keepdims=True) @ _nearest(cells, old)  # Outside cells repeat the edge.


def _builtin(
    x: Value, changes: dict[int, _Change], is_nearest: bool, places: Callable[[int, int, float], Array]
) -> Value | None:
    """Uses TFLite's own op, where one of its settings reads from the same places at every size."""
    if x.ndim == 3 and set(changes) == {2} and varies(changes[2][:2]):
        row = x.reshape([*x.shape[:2], 1, x.shape[2]])
        result = _builtin(row, {3: changes[2]}, is_nearest, places)
        return result and result.reshape([*x.shape[:2], changes[2].new])
    if x.ndim != 4 or not set(changes) <= {2, 3}:
        return None

    def agrees(coordinates: str, old: int, new: int, scale: float) -> bool:
        if is_nearest:  # The runtimes round in float32.
            own = np.floor(np.arange(new, dtype=np.float32) * (np.float32(old) / np.float32(new)))
        else:
            own = _source_places(coordinates, old, new, new / old)
        return bool(np.abs(own.clip(0, old - 1) - places(old, new, scale).clip(0, old - 1)).max() < 1e-6)

    code = "RESIZE_NEAREST_NEIGHBOR" if is_nearest else "RESIZE_BILINEAR"
    sizes = [changes[axis].new if axis in changes else x.shape[axis] for axis in (2, 3)]
    for coordinates in ["asymmetric"] if is_nearest else _BUILTIN_MODES:
        if all(agrees(coordinates, *case) for change in changes.values() for case in change.cases()):
            x = channels_last(x)
            operands = [x.stored(), integers(sizes)]
            return x.holding(x.builder.emit(code, operands, "float32", **_BUILTIN_MODES[coordinates]))
    return None
