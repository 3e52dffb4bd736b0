"""Average and max pooling."""

from export.backends.compiled.builder import QUANTISED_RULES, RULES, Builder, compiles
from export.backends.compiled.ops.conv import trail_of
from export.backends.compiled.ops.elementwise import activated
from export.backends.compiled.ops.windows import Axis, Geometry
from export.backends.compiled.program import Call, Struct
from export.backends.compiled.values import Value, allocate, apply, require
from export.ir.graph import Op


@compiles("AVERAGE_POOL_2D MAX_POOL_2D", RULES, QUANTISED_RULES)
def pool(b: Builder, op: Op) -> Value | None:
    """As in TFLite, integers are pooled as they are stored."""
    if op.data.dtype not in ("float32", "int8", "int16"):
        require(op.data.quantisation, f"{op.data.dtype} values")
        return None
    result = _pooled(b, op, b.read(op.data), "max" if op.code == "MAX_POOL_2D" else "average")
    return activated(result, op.activation, op.output)


@compiles("L2_POOL_2D")
def root_mean_square(b: Builder, op: Op) -> Value:
    squares = _pooled(b, op, apply("(float){0} * {0}", "float32", b.read(op.data)), "average")
    return activated(apply("sqrtf({0})", "float32", squares), op.activation)


def _pooled(b: Builder, op: Op, value: Value, kind: str) -> Value:
    batch, height, width, channels = value.shape
    down = Axis.of(op, "H", height, op.option("filterHeight"))
    across = Axis.of(op, "W", width, op.option("filterWidth"))
    window, x = Geometry(batch, down, across, channels), b.contiguous(value)
    require(value.dtype != "int16" or down.taps * across.taps < 2**16, "a window too large for int16")
    y = allocate(x.dtype, *window.output_shape(channels))
    trail = trail_of(window, x, channels, 1, copies_first=False)
    arguments = Struct("qs_window", window.fields()), x, y
    b.steps.append(Call("pool.h", f"qs_{kind}_pool_{x.dtype}", arguments, y, trail=trail))
    return y
