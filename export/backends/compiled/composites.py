"""Finding attention and normalisation, which the graph spells out in TFLite's ops, so that each is one op."""

import math
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass

from export.ir import shapes
from export.ir.graph import Op, Tensor
from export.ir.loops import Scan
from export.ir.ops import OpDef, Trait
from export.ir.sizes import largest, smallest

_FEWEST_FOR_VECTORS = 16  # Shorter rows are normalised by plain loops.
_MOST_CHANGES = 8  # Between the scores and their softmax.


@dataclass(eq=False)
class Composite(Op):
    @property
    def definition(self) -> OpDef:
        return OpDef(("parts*",), Trait.NONE, {}, shapes.same)


@dataclass(eq=False, kw_only=True)
class Attention(Composite):
    scoring: Op
    # These scale, mask and reshape the scores, in order. Each has the scores' place among its inputs.
    changes: list[tuple[Op, int]]
    nan_becomes_zero: bool
    mixing: Op


@dataclass(eq=False, kw_only=True)
class Normalisation(Composite):
    """It has no scale or shift. Those stay elementwise ops, which join its loop."""

    axes: int  # It spans this many of the last axes.
    is_centred: bool
    epsilon: float


def with_composites(items: Sequence[Op | Scan], readers: Mapping[Tensor, Sized]) -> list[Op | Scan]:
    """A composite takes the place of its last op. None reaches into or out of a loop."""
    finder, found = _Finder(items, readers), dict[Op | Scan, Op | Scan]()
    for item in items:
        found[item] = item
        if isinstance(item, Op) and (match := finder.attention(item) or finder.normalisation(item)):
            composite, inner = match
            if finder.is_private(inner, item) and all(found.get(op) is op for op in inner):
                found[item] = composite
                for op in inner:
                    del found[op]
    return list(found.values())


def scalar_in(tensor: Tensor) -> float | None:
    """Gives the value of a finite constant that is one number."""
    is_number = tensor.data is not None and tensor.size == 1 and tensor.dtype == "float32"
    return tensor.values.item() if is_number and math.isfinite(tensor.values.item()) else None


class _Finder:
    """Each search begins at a pattern's last op, and gives the composite and the pattern's other ops."""

    def __init__(self, items: Sequence[Op | Scan], readers: Mapping[Tensor, Sized]) -> None:
        self._readers = readers
        self._producers = {
            op.output: op
            for op in items
            if isinstance(op, Op)
            and op.activation == "NONE"
            and all(x.dtype in ("float32", "int32", "bool") and not x.quantisation for x in op.inputs)
            and op.output.dtype in ("float32", "bool")
        }

    def is_private(self, inner: list[Op], last: Op) -> bool:
        """Says whether nothing outside the pattern reads what its inner ops compute."""
        read = [x for op in (*inner, last) for x in op.inputs]
        return all(len(self._readers[op.output]) == read.count(op.output) for op in inner)

    def _made(self, tensor: Tensor, *codes: str) -> Op | None:
        op = self._producers.get(tensor)
        return op if op and op.code in codes else None

    def attention(self, last: Op) -> tuple[Op, list[Op]] | None:
        if not self._made(last.output, "BATCH_MATMUL") or last.option("adjX"):
            return None
        inner, weights, nan_becomes_zero = list[Op](), last.inputs[0], False
        while True:
            if (op := self._made(weights, "RESHAPE")) and _keeps_matrices(op):
                inner, weights = [*inner, op], op.data
            elif guard := self._nan_guard(weights):
                inner, weights, nan_becomes_zero = inner + guard, guard[-1].data, True
            else:
                break
        softmax = self._made(weights, "SOFTMAX")
        if not softmax or softmax.option("beta") != 1 or not (path := self._scores(softmax.data)):
            return None
        scoring, changes = path
        if any(smallest(size) == 0 for x in (*scoring.inputs, last.inputs[1]) for size in x.shape):
            return None
        masks = [x for op, place in changes for x in op.inputs if x is not op.inputs[place]]
        composite = Attention(
            "ATTENTION",
            [*scoring.inputs, last.inputs[1], *masks],
            last.outputs,
            scoring=scoring,
            changes=changes,
            nan_becomes_zero=nan_becomes_zero,
            mixing=last,
        )
        return composite, [*inner, softmax, scoring, *(op for op, _ in changes)]

    def _nan_guard(self, tensor: Tensor) -> list[Op] | None:
        """Finds where(isnan(x), 0, x), by which exporters give zeros to a fully masked query."""
        if not (select := self._made(tensor, "SELECT_V2")):
            return None
        condition, zero, x = select.inputs
        test = self._made(condition, "NOT_EQUAL")
        is_guard = test and test.inputs == [x, x] and scalar_in(zero) == 0 and x.shape == tensor.shape
        return [select, test] if test and is_guard else None

    def _scores(self, tensor: Tensor, changes: int = 0) -> tuple[Op, list[tuple[Op, int]]] | None:
        """Follows scores back to their product."""
        op = self._producers.get(tensor)
        if op is None or len(self._readers[tensor]) != 1 or changes > _MOST_CHANGES:
            return None
        if op.code == "BATCH_MATMUL":
            return op, []
        for place in _places_of_scores(op):
            if path := self._scores(op.inputs[place], changes + 1):
                return path[0], [*path[1], (op, place)]
        return None

    def normalisation(self, last: Op) -> tuple[Op, list[Op]] | None:
        if not self._made(last.output, "MUL", "DIV"):
            return None
        orders = [last.inputs, last.inputs[::-1]] if last.code == "MUL" else [last.inputs]
        for x, spread in orders:
            root = self._root(spread, is_inverse=last.code == "MUL")
            if not root or not (add := self._made(root[-1].data, "ADD")) or x.shape != last.output.shape:
                continue
            variance, small = add.inputs if add.inputs[0].data is None else add.inputs[::-1]
            mean, epsilon = self._made(variance, "MEAN"), scalar_in(small)
            if not mean or epsilon is None or not (axes := _last_axes(mean)):
                continue
            square = self._made(mean.data, "MUL", "SQUARE")
            if not square or any(factor is not x for factor in square.inputs):
                continue
            inner = [*root, add, mean, square]
            centring = self._centring(x, axes)
            if is_centred := bool(centring) and self.is_private(inner + centring, last):
                x, inner = centring[0].data, inner + centring
            composite = Normalisation(
                "NORMALISATION", [x], last.outputs, axes=axes, is_centred=is_centred, epsilon=epsilon
            )
            return composite, inner
        return None

    def _root(self, tensor: Tensor, is_inverse: bool) -> list[Op]:
        """Finds the ops that take a square root, or its inverse. The one that reads the square comes last."""
        if root := self._made(tensor, "RSQRT" if is_inverse else "SQRT"):
            return [root]
        inversion = self._made(tensor, "DIV")
        if is_inverse and inversion and scalar_in(inversion.inputs[0]) == 1:
            root = self._made(inversion.inputs[1], "SQRT")
            return [inversion, root] if root else []
        return []

    def _centring(self, tensor: Tensor, axes: int) -> list[Op]:
        if (less := self._made(tensor, "SUB")) and (mean := self._made(less.inputs[1], "MEAN")):
            return [less, mean] if mean.data is less.data and _last_axes(mean) == axes else []
        return []


def _keeps_matrices(reshape: Op) -> bool:
    return len(reshape.data.shape) >= 2 and reshape.data.shape[-2:] == reshape.output.shape[-2:]


def _places_of_scores(op: Op) -> list[int]:
    """Lists the operands that may be the scores, if the op is one that attention can take over."""
    if op.code == "RESHAPE":
        return [0] if _keeps_matrices(op) else []
    if op.code == "MUL":
        places = [place for place in (0, 1) if scalar_in(op.inputs[1 - place])]
    elif op.code == "DIV":
        places = [0] if scalar_in(op.inputs[1]) else []
    else:
        places = {"ADD": [0, 1], "SUB": [0], "SELECT_V2": [1, 2]}.get(op.code, [])
    return [place for place in places if op.inputs[place].shape == op.output.shape]


def _last_axes(mean: Op) -> int:
    """Counts the axes of a mean over long rows that keeps its rank. It gives 0 for any other."""
    shape, axes = mean.data.shape, mean.inputs[1].data
    if axes is None or not 0 < axes.size <= len(shape):
        return 0
    first = len(shape) - axes.size
    are_last = sorted(axes.ravel() % len(shape)) == list(range(first, len(shape)))
    is_long = largest(math.prod(shape[first:])) >= _FEWEST_FOR_VECTORS
    return axes.size if are_last and is_long and len(mean.output.shape) == len(shape) else 0
