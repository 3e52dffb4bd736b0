"""Bringing samples to other sizes, and choosing the sizes at which a file is tried."""

import bisect
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from qship.arrays import Array, Shape
from qship.dimensions import Dimension, Sizes, show_sizes
from qship.errors import BadInputError
from qship.formats.signature import Signature, TensorSpec, dimensions_of, show_shape, sizes_in

Dimensions = Mapping[str, Dimension]

FEW_CHOICES = 6  # So few may be compiled one by one, so each is judged on samples of its own.


def sizes_of(specs: Sequence[TensorSpec], stacks: Sequence[Array]) -> dict[str, int]:
    return sizes_in(specs, [stack.shape[1:] for stack in stacks])


def values_at(specs: Sequence[TensorSpec], sizes: Sizes) -> int:
    return max(1, sum(math.prod(spec.shape_at(sizes)) for spec in specs))


def resized(specs: Sequence[TensorSpec], stacks: Sequence[Array], sizes: Sizes) -> list[Array]:
    """Cut or repeat the samples to these sizes. A dimension that is not named gets its usual size."""
    # Tokens begin with those that say what they are, and a picture has its subject in the middle.
    from_middle = all(spec.dtype == "float32" for spec in specs if dimensions_of([spec]))
    results = []
    for spec, stack in zip(specs, stacks, strict=True):
        for axis, size in enumerate(spec.shape_at(sizes), 1):
            if stack.shape[axis] != size:
                start = max(stack.shape[axis] - size, 0) // 2 if from_middle else 0
                stack = stack.take(np.arange(start, start + size), axis, mode="wrap")
        results.append(stack)
    return results


def stitched(
    specs: Sequence[TensorSpec],
    first: list[Array],
    pool: Sequence[list[Array]],
    sizes: Sizes,
    rng: np.random.Generator,
) -> list[Array]:
    """Cut one sample to these sizes, or fill it up with others of the pool.

    Repeating it would not do: a mean over a length that was baked in would then be right.
    """
    whole, tile = [x.copy() for x in resized(specs, first, sizes)], sizes_of(specs, first)
    corners = product(*(range(0, sizes[name], size) for name, size in tile.items()))
    for corner in list(corners)[1:]:
        starts = dict(zip(tile, corner, strict=True))
        extent = {name: min(size, sizes[name] - starts[name]) for name, size in tile.items()}
        pieces = resized(specs, pool[int(rng.integers(len(pool)))], extent)
        for spec, stack, piece in zip(specs, whole, pieces, strict=True):
            offsets = [starts[size.name] if isinstance(size, Dimension) else 0 for size in spec.shape]
            if any(offsets):
                stack[0][tuple(map(slice, offsets, np.add(offsets, piece.shape[1:])))] = piece[0]
    return whole


def smallest(dims: Dimensions) -> dict[str, int]:
    return {name: each.smallest for name, each in dims.items()}


def largest(dims: Dimensions) -> dict[str, int]:
    return {name: each.largest for name, each in dims.items()}


def usual(dims: Dimensions) -> dict[str, int]:
    return {name: each.usual for name, each in dims.items()}


def probe_sizes(dims: Dimensions) -> list[Sizes]:
    """Choose the usual sizes, both bounds, and each dimension one step from its smallest."""
    steps = [smallest(dims) | {name: each.sizes[1]} for name, each in dims.items()]
    return distinct([usual(dims), smallest(dims), *steps, largest(dims)])


def output_specs(
    signature: Signature, probes: Sequence[Sizes], shapes: Sequence[Sequence[Shape]], model: str
) -> tuple[TensorSpec, ...]:
    """`shapes` are those of the outputs at each probe. An axis that varies is a dimension, or else open."""
    known = {tuple(sizes[name] for sizes in probes): each for name, each in signature.dims.items()}
    for sizes, found in zip(probes, shapes, strict=True):
        if list(map(len, found)) != list(map(len, shapes[0])) or any(0 in shape for shape in found):
            at_usual, at_this = (", ".join(map(show_shape, each)) for each in (shapes[0], found))
            raise BadInputError(
                f"{model} gives {at_usual} at {show_sizes(probes[0])}, and {at_this} at {show_sizes(sizes)}. "
                "A file's outputs keep their axes, and none is empty.",
                "Give squeeze() an axis, or narrow the bounds with --dim.",
            )
    return tuple(
        replace(spec, shape=tuple(x[0] if len(set(x)) == 1 else known.get(x) for x in zip(*own, strict=True)))
        for spec, own in zip(signature.outputs, zip(*shapes, strict=True), strict=True)
    )


def telling_sizes(dims: Dimensions) -> list[Sizes]:
    """Choose both bounds, the corners where one dimension is small and the next large, and an odd size."""
    if math.prod(len(each.sizes) for each in dims.values()) <= FEW_CHOICES:
        return _every_choice(dims)
    crossed = [
        {name: each.sizes[-((place + turn) % 2)] for place, (name, each) in enumerate(dims.items())}
        for turn in (0, 1)
    ]
    odd = {name: _odd_size(each) for name, each in dims.items()}
    return distinct([smallest(dims), odd, *crossed, largest(dims)])


def other_sizes(dims: Dimensions, named: Iterable[float], rng: np.random.Generator) -> Iterator[Sizes]:
    """Yield sizes without end, the most telling first. `named` are numbers in the network's code."""
    yield {name: each.sizes[1] for name, each in dims.items()}
    for number in named:
        for name, each in dims.items():
            place = bisect.bisect_left(each.sizes, number)
            if 0 < place < len(each.sizes):
                yield from (usual(dims) | {name: size} for size in each.sizes[place : place + 2])
    while True:  # Small sizes are cheap, and have more special cases, so they are drawn more often.
        yield {name: each.sizes[int(len(each.sizes) * rng.random() ** 2)] for name, each in dims.items()}


def distinct(choices: Iterable[Sizes]) -> list[Sizes]:
    return list({tuple(sizes.items()): sizes for sizes in choices}.values())


def _every_choice(dims: Dimensions) -> list[Sizes]:
    return [dict(zip(dims, choice, strict=True)) for choice in product(*(x.sizes for x in dims.values()))]


def _odd_size(each: Dimension) -> int:
    """Find an odd size above the usual one, or else the one that can be halved least often."""
    start = bisect.bisect_left(each.sizes, math.isqrt(each.usual * each.largest))
    return min(each.sizes[start : start + 4], key=lambda size: size & -size)
