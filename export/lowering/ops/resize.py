"""Resizing"""

from collections.abc import Callable

import numpy as np

from export.ir.graph import constant
from export.lowering.movement import take
from export.lowering.ops.convolution import channels_last
from export.lowering.ops.linear import times_matrix
from export.lowering.registry import fixed, lowers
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
    given = fixed(sizes if by_size else scales, "size")
    weights = {}  # For each axis that changes, a matrix from the old cells to the new.
    for axis, amount in zip(map(x.axis, axes or range(x.ndim)), given, strict=True):
        old = x.shape[axis]
        new, scale = (
            (int(amount), amount / old) if by_size else (int(np.float32(old) * amount), float(amount))
        )
        if scale != 1:
            places = _source_places(coordinate_transformation_mode, old, new, scale)
            if mode == "nearest":
                weights[axis] = _nearest(_ROUNDINGS[nearest_mode](places.round(5)), old)
            else:
                kernel = _linear if mode == "linear" else lambda distance: _cubic(distance, cubic_coeff_a)
                weights[axis] = _blend(
                    places, old, kernel, min(scale, 1) if antialias else 1, bool(exclude_outside)
                )
    if weights and x.ndim == 4 and set(weights) <= {2, 3} and (result := _builtin(x, weights, mode)):
        return result
    for axis, matrix in weights.items():
        x = take(x, axis, matrix.argmax(axis=1)) if mode == "nearest" else times_matrix(x, axis, matrix)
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


def _builtin(x: Value, weights: dict[int, Array], mode: str) -> Value | None:
    """Uses TFLite's own op, where one of its settings gives the same matrices."""
    wanted = [weights.get(axis, np.eye(x.shape[axis])) for axis in (2, 3)]
    sizes = [len(matrix) for matrix in wanted]
    code = "RESIZE_NEAREST_NEIGHBOR" if mode == "nearest" else "RESIZE_BILINEAR"
    for coordinates in ["asymmetric"] if mode == "nearest" else _BUILTIN_MODES:
        if all(
            np.allclose(matrix, _builtin_matrix(mode, coordinates, *matrix.shape), atol=1e-7)
            for matrix in wanted
        ):
            x = channels_last(x)
            operands = [x.stored(), constant(sizes, "int32")]
            return x.holding(x.builder.emit(code, operands, "float32", **_BUILTIN_MODES[coordinates]))
    return None


def _builtin_matrix(mode: str, coordinates: str, new: int, old: int) -> Array:
    if mode == "nearest":  # In float32, as the runtimes round it.
        return _nearest(np.floor(np.arange(new, dtype=np.float32) * (np.float32(old) / np.float32(new))), old)
    return _blend(_source_places(coordinates, old, new, new / old), old, _linear)
