"""The user's own samples: arrays in a file or a dict, or a stream that is read once and kept on disk."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from qship import BadInputError
from qship.arrays import Array
from qship.errors import first_line
from qship.files import read_head
from qship.formats.contract import Normalisation
from qship.loading.user_code import UserCode
from qship.signature import TensorSpec, show_shape
from verify.images import image_samples
from verify.samples import Range, chunk_size, widened

# A stream may never end.
MOST_STREAMED, MOST_STREAMED_BYTES = 10_000, 1_000_000_000
MOST_IMAGES = 512

Item = dict[str, Array]  # One or more samples.


class Given:
    def __init__(self, name: str, items: Iterator[Item], is_stream: bool) -> None:
        if not (first := next(items, None)):
            raise BadInputError(f"{name} holds no arrays.", "Give one array per input.")
        self.name, self.is_stream = name, is_stream
        self._first, self._items = first, chain([first], items)

    def readings(self) -> list[tuple[TensorSpec, ...]]:
        """What the model's inputs may be, likeliest first. A stream may add labels or lack the batch."""
        if not (arrays := [(name, x) for name, x in self._first.items() if x.dtype.kind in "biuf"]):
            raise BadInputError(f"{self.name} holds text or objects.", "Save numbers.")
        if not self.is_stream:
            return [tuple(_spec(name, x.shape[1:], x) for name, x in arrays)]
        return [
            tuple(_spec(name, x.shape[batch_axes:], x) for name, x in arrays[:count])
            for batch_axes in (1, 0)
            for count in range(len(arrays), 0, -1)
        ]

    def stored_for(self, specs: Sequence[TensorSpec], most: int | None) -> "Store":
        store = Store(specs)
        for item in self._items:
            store.add(
                [
                    x[: most and most - store.count]
                    for x in stacked_for(specs, item, self.name, self.is_stream)
                ]
            )
            is_long = self.is_stream and (store.count >= MOST_STREAMED or store.bytes >= MOST_STREAMED_BYTES)
            if store.count == most or (is_long and not most):
                break
        return store


class GivenImages(Given):
    def __init__(self, folder: Path, normalisation: Normalisation, seed: int, has_shape: bool) -> None:
        self.name, self._has_shape = str(folder), has_shape
        self._images = partial(image_samples, folder, normalisation=normalisation, seed=seed)

    def readings(self) -> list[tuple[TensorSpec, ...]]:
        return [() if self._has_shape else (self._images(None).spec,)]

    def stored_for(self, specs: Sequence[TensorSpec], most: int | None) -> "Store":
        if len(specs) > 1:
            raise BadInputError(
                f"{self.name} holds images, and the model takes {len(specs)} inputs.",
                "Yield all of them from a function, and give it as --inputs FILE.py:FUNCTION.",
            )
        store = Store(specs)
        for image in self._images(specs[0])[: most or MOST_IMAGES]:
            store.add([image[None]])
        return store


class Store:
    """Samples in temporary files, so that memory does not grow with their number."""

    def __init__(self, specs: Sequence[TensorSpec]) -> None:
        self._specs = specs
        self._files = [tempfile.TemporaryFile() for _ in specs]  # noqa: SIM115
        for file in self._files:
            weakref.finalize(self, file.close)
        self.count = self.bytes = 0
        self.ranges: tuple[Range | None, ...] = (None,) * len(specs)

    def add(self, stacks: list[Array]) -> None:
        for file, stack in zip(self._files, stacks, strict=True):
            self.bytes += file.write(np.ascontiguousarray(stack).data)
        self.count += len(stacks[0])
        self.ranges = tuple(map(widened, self.ranges, stacks))

    def chunks(self, places: range) -> Iterator[list[Array]]:
        step = chunk_size(self._specs)
        for part in (places[start : start + step] for start in range(0, len(places), step)):
            yield [
                self._read(index, part[0], part[-1] + 1)[:: part.step] for index in range(len(self._specs))
            ]

    def _read(self, index: int, start: int, stop: int) -> Array:
        spec, file = self._specs[index], self._files[index]
        stack = np.empty((stop - start, *spec.unit_shape), spec.dtype)
        file.seek(start * stack[0].nbytes)
        file.readinto(stack.data)
        return stack


def open_given(inputs: Any) -> Given:
    if isinstance(inputs, Mapping):
        return Given("the given inputs", iter([_with_first_axis(as_item(inputs))]), False)
    if not isinstance(inputs, str | os.PathLike):
        if hasattr(inputs, "shape"):
            return open_given({"arr_0": inputs})
        return Given("the given inputs", _streamed(inputs, "the given inputs", UserCode([])), True)
    name = os.fspath(inputs)
    if names_code(name):
        code = UserCode([name])
        return Given(name, _streamed(code.find(name), name, code), True)
    return Given(name, iter([_with_first_axis(_load_arrays(Path(name)))]), False)


def names_code(name: str) -> bool:
    place, _, function = name.rpartition(":")
    is_reference = len(place) > 1 and function.replace(".", "").isidentifier()
    return name.lower().endswith(".py") or (is_reference and not Path(name).exists())


def _streamed(source: Any, name: str, code: UserCode) -> Iterator[Item]:
    doing = f"reading samples from {name}"
    with code.running(doing):
        produced = source() if callable(source) else source
        is_whole = isinstance(produced, Mapping) or hasattr(produced, "shape")
        if not (is_whole or isinstance(produced, Iterable) or hasattr(produced, "__getitem__")):
            raise BadInputError(
                f"{name} gives a {type(produced).__name__}.", "Make it yield samples, or return a DataLoader."
            )
        items = map(as_item, [produced] if is_whole else produced)
    while True:
        with code.running(doing):  # Only while their code runs, since it owns our package names meanwhile.
            item = next(items, None)
        if item is None:
            return
        yield item


def as_item(value: Any) -> Item:
    """Nested dicts and tuples as named arrays. What has no name is `arr_0`, `arr_1` and so on."""
    leaves = list(_leaves(value, ()))
    return {
        "_".join(map(str, path)) if any(isinstance(part, str) for part in path) else f"arr_{index}": array
        for index, (path, array) in enumerate(leaves)
    }


def _leaves(value: Any, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], Array]]:
    is_nest = isinstance(value, tuple) or (
        isinstance(value, list)
        and not path
        and any(hasattr(x, "shape") or isinstance(x, Mapping) for x in value)
    )
    if isinstance(value, Mapping) or is_nest:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, (*path, key))
    elif isinstance(value, list) and path and isinstance(path[-1], int) and hasattr(value[0], "shape"):
        yield from _leaves(tuple(value), path)  # A DataLoader turns tuples into lists.
    else:
        yield path, np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _with_first_axis(item: Item) -> Item:
    return {name: array if array.ndim else array[None] for name, array in item.items()}


def _spec(name: str, shape: tuple[int, ...], array: Array) -> TensorSpec:
    return TensorSpec(name, (1, *shape), "float32" if array.dtype.kind == "f" else array.dtype.name)


def _load_arrays(path: Path) -> Item:
    remedy = "Save numeric arrays with numpy.savez(FILE, name=array)."
    if not read_head(path).startswith((b"PK", b"\x93NUMPY")):
        raise BadInputError(f"{path} is not an .npz or .npy file.", remedy)
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:
        raise BadInputError(f"{path} cannot be read as arrays ({first_line(error)}).", remedy) from error
    return {name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}


def stacked_for(specs: Sequence[TensorSpec], item: Item, source: str, may_add: bool = False) -> list[Array]:
    """One stack of calls for each input: by name, or else in order. `may_add` allows labels after them."""
    names = [_name_in(item, spec) for spec in specs]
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
    if len({len(stack) for stack in stacks}) > 1:
        counts = ", ".join(f"{name} {len(stack)}" for name, stack in zip(names, stacks, strict=True))
        raise BadInputError(f"{source} has unequal numbers of samples: {counts}.", "Save as many of each.")
    return stacks


def _name_in(item: Item, spec: TensorSpec) -> str:
    """An entry of a dict input goes by its key too."""
    alike = [name for name in item if spec.name.endswith(f"_{name}") or name.endswith(f"_{spec.name}")]
    return spec.name if spec.name in item else alike[0] if len(alike) == 1 else ""


def _stack(array: Array, what: str, spec: TensorSpec) -> Array:
    unit = spec.unit_shape
    fits = unit in (array.shape, array.shape[1:], (1, *array.shape))
    if not (fits or (unit and array.shape[1:] == unit[1:] and len(array) % unit[0] == 0)) or not array.size:
        raise BadInputError(
            f"{what} has the shape {show_shape(array.shape)}, and the model takes {spec}.",
            f"Stack samples along the first axis, as {show_shape((None, *unit[1:]))}.",
        )
    if array.dtype.kind not in "biuf":
        raise BadInputError(f"{what} holds text or objects.", "Save numbers.")
    with np.errstate(all="ignore"):
        cast = array.astype(spec.dtype, copy=False)
    if cast.dtype.kind != "f" and (cast != array).any():
        raise BadInputError(f"{what} does not fit {spec.dtype}.", "Save it in that type.")
    return cast.reshape(-1, *unit)
