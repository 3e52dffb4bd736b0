"""Telling from its shape how an array holds samples: which axis counts them, and which input it is for."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, product

import numpy as np

from qship import BadInputError
from qship.arrays import Array, Shape
from qship.dimensions import Dimension
from qship.formats.signature import TensorSpec, show_shape

Item = dict[str, Array]  # One or more samples.

_MOST_READINGS = 8
_ONE = ((), (1,))  # The shapes of a scalar that serves all the samples.


def spec_for(name: str, shape: Shape, array: Array) -> TensorSpec:
    return TensorSpec(name, shape, "float32" if array.dtype.kind == "f" else array.dtype.name)


def plain_reading(arrays: Sequence[tuple[str, Array]]) -> tuple[TensorSpec, ...]:
    """The first axis of each array counts its samples, unless those axes disagree."""
    if len({x.shape[:1] for _, x in arrays}) > 1 and (others := other_readings(arrays)):
        return others[0]
    return tuple(spec_for(name, (1, *x.shape[1:]), x) for name, x in arrays)


def other_readings(arrays: Sequence[tuple[str, Array]]) -> list[tuple[TensorSpec, ...]]:
    """List what the inputs may be if one has no batch as its first axis, as a state or a scalar has not."""
    first = arrays[0][1]
    count = next((n for n in first.shape if all(n in x.shape or x.shape in _ONE for _, x in arrays)), None)
    if count is None:
        return []

    def shapes(array: Array) -> Iterator[Shape]:
        for axis, size in enumerate(array.shape):
            if size == count:
                yield (*array.shape[:axis], 1, *array.shape[axis + 1 :])
        if array.shape[:1] == (count,) or array.shape in _ONE:  # Whole calls are stacked.
            yield array.shape[1:]

    choices = product(*([spec_for(name, shape, x) for shape in shapes(x)] for name, x in arrays))
    return list(islice(choices, _MOST_READINGS))


def stacked_for(
    specs: Sequence[TensorSpec], item: Item, source: str, rows: slice = slice(None), may_add: bool = False
) -> list[Array]:
    """Give one stack of calls for each input: by name, or else in order. `may_add` allows labels too."""
    names = [name_in(item, spec) for spec in specs]
    if not all(names):
        fits = len(item) >= len(specs) if may_add else len(item) == len(specs)
        if not fits or (len(specs) > 1 and any(names)):
            raise BadInputError(
                f"{source} holds {', '.join(item)}, and the model takes {', '.join(s.name for s in specs)}.",
                "Save one array per input, under the input's name.",
            )
        names = list(item)[: len(specs)]
    stacks = [
        _stack(item[name], f"{name} in {source}", spec) for name, spec in zip(names, specs, strict=True)
    ]
    most = max(map(len, stacks))
    stacks = [np.broadcast_to(stack, most) if stack.shape in _ONE else stack for stack in stacks]
    if len({len(stack) for stack in stacks}) > 1:
        counts = ", ".join(f"{name} {len(stack)}" for name, stack in zip(names, stacks, strict=True))
        raise BadInputError(f"{source} has unequal numbers of samples: {counts}.", "Save as many of each.")
    _require_allowed_sizes(specs, stacks, names, source)
    return [
        _cast(x[rows], f"{name} in {source}", spec)
        for name, x, spec in zip(names, stacks, specs, strict=True)
    ]


def name_in(item: Item, spec: TensorSpec) -> str:
    """An entry of a dict input goes by its key too."""
    alike = [name for name in item if spec.name.endswith(f"_{name}") or name.endswith(f"_{spec.name}")]
    return spec.name if spec.name in item else alike[0] if len(alike) == 1 else ""


def numbered_items(item: Item) -> list[Item]:
    """Samples of different sizes share no array, so they are saved as x_0, mask_0, x_1, mask_1 and so on."""
    items: dict[int, Item] = {}
    for name, array in item.items():
        if not (match := re.fullmatch(r"(.*?)[_./-]?(\d+)", name)):
            return []
        items.setdefault(int(match[2]), {})["arr_0" if match[1] in ("", "arr") else match[1]] = array
    return [items[number] for number in sorted(items)]


def in_calls(array: Array, spec: TensorSpec) -> Array:
    """Cut an array of many samples into calls, where the first axis of the input is a dimension."""
    if array.ndim != len(spec.shape) or not spec.shape or not isinstance(first := spec.shape[0], Dimension):
        return array
    size = first.nearest(min(first.usual, len(array) / 64))
    return array[: len(array) // size * size].reshape(-1, size, *array.shape[1:])


def _stack(array: Array, what: str, spec: TensorSpec) -> Array:
    shape = [None if isinstance(size, Dimension) else size for size in spec.shape]
    unbounded = TensorSpec(spec.name, tuple(shape), spec.dtype)
    for stack in _stackings(array, shape):
        if stack.size and unbounded.allows(stack.shape[1:]):
            return stack
    rest = spec.shape[1:] if shape[:1] == [1] else spec.shape
    raise BadInputError(
        f"{what} has the shape {show_shape(array.shape)}, and the model takes {spec}.",
        f"Stack samples along the first axis, as {show_shape((None, *rest))}.",
    )


def _stackings(array: Array, shape: Sequence[int | None]) -> Iterator[Array]:
    """Yield each way in which the array may hold calls of that shape, the plainest first."""
    if array.ndim == len(shape):
        yield array[None]
        if shape and shape[0] and len(array) % shape[0] == 0 and array.size:
            yield array.reshape(-1, shape[0], *array.shape[1:])
        for axis in range(1, len(shape)):
            if shape[axis] == 1:  # A recurrent layer has its batch on the second axis of its state.
                yield np.expand_dims(np.moveaxis(array, axis, 0), axis + 1)
    elif array.ndim == len(shape) + 1:
        yield array
    elif array.ndim == len(shape) - 1:
        yield array[None, None]


def _require_allowed_sizes(
    specs: Sequence[TensorSpec], stacks: Sequence[Array], names: Sequence[str], source: str
) -> None:
    seen: dict[str, tuple[int, str]] = {}
    for spec, stack, name in zip(specs, stacks, names, strict=True):
        for own, size in zip(spec.shape, stack.shape[1:], strict=True):
            if not isinstance(own, Dimension):
                continue
            if size not in own.sizes:
                raise BadInputError(
                    f"A sample of {name} in {source} has {own.name}={size}, and --dim allows {own}.",
                    "Cut or pad the samples as your application will, or widen the bounds.",
                )
            if (earlier := seen.setdefault(own.name, (size, name)))[0] != size:
                raise BadInputError(
                    f"A sample in {source} has {own.name}={earlier[0]} in {earlier[1]} and {size} in {name}.",
                    "If those sizes may differ, give each a name of its own in --input-shape.",
                )


def _cast(array: Array, what: str, spec: TensorSpec) -> Array:
    if array.dtype.kind not in "biuf":
        raise BadInputError(f"{what} holds text or objects.", "Save numbers.")
    with np.errstate(all="ignore"):
        cast = array.astype(spec.dtype, copy=False)
    if cast.dtype.kind != "f" and (cast != array).any():
        raise BadInputError(f"{what} does not fit {spec.dtype}.", "Save it in that type.")
    return cast
