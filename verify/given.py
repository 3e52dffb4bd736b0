"""The user's own samples: arrays in a file or a dict, or a stream that is read once and kept on disk."""

import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from qship import BadInputError, QshipError
from qship.arrays import Array
from qship.errors import first_line, naming_shortages
from qship.formats.contract import Normalisation
from qship.formats.signature import TensorSpec, show_shape
from qship.loading.user_code import UserCode
from qship.storage.files import read_head
from qship.terminal.console import progress
from verify.images import image_samples
from verify.samples import chunk_size
from verify.store import Store

MOST_STREAMED, MOST_STREAMED_BYTES = 10_000, 1_000_000_000  # So much of a stream is drawn.
MOST_READ, MOST_READ_BYTES = 1_000_000, 20_000_000_000  # One that has no length may never end.
MOST_IMAGES = 512

Item = dict[str, Array]  # One or more samples.


class Given:
    """Arrays. `read` gives them afresh each time, so that what was read of a large file leaves memory."""

    def __init__(self, name: str, read: Callable[[], Item]) -> None:
        self.name, self._read = name, read

    def readings(self) -> list[tuple[TensorSpec, ...]]:
        """What the model's inputs may be, likeliest first."""
        return [tuple(_spec(name, x.shape[1:], x) for name, x in self._numbers())]

    def stored_for(self, specs: Sequence[TensorSpec], most: int | None, seed: int) -> Store:
        store, step = Store(specs, most, seed), 16 * chunk_size(specs)
        while len(
            (stacks := stacked_for(specs, self._read(), self.name, slice(store.seen, store.seen + step)))[0]
        ):
            store.add(stacks)
        return store

    def _numbers(self) -> list[tuple[str, Array]]:
        if not (item := self._read()):
            raise BadInputError(f"{self.name} holds no arrays.", "Give one array per input.")
        if not (arrays := [(name, x) for name, x in item.items() if x.dtype.kind in "biuf"]):
            raise BadInputError(f"{self.name} holds text or objects.", "Save numbers.")
        return arrays


class GivenStream(Given):
    """It may add labels, lack the batch, and come in any order."""

    def __init__(self, name: str, source: Any, code: UserCode, seed: int) -> None:
        self._code, self._doing = code, f"reading samples from {name}"
        with code.running(self._doing):
            produced = source() if callable(source) else source
            if isinstance(produced, Mapping) or hasattr(produced, "shape"):
                produced = [produced]
            if not (isinstance(produced, Iterable) or hasattr(produced, "__getitem__")):
                raise BadInputError(
                    f"{name} gives a {type(produced).__name__}.",
                    "Make it yield samples, or return a DataLoader.",
                )
            self._ends = hasattr(getattr(produced, "dataset", produced), "__len__")
            self._items = map(as_item, _thinned(produced, seed))
        self._first = self._next() or {}
        super().__init__(name, lambda: self._first)

    def readings(self) -> list[tuple[TensorSpec, ...]]:
        arrays = self._numbers()
        return [
            tuple(_spec(name, x.shape[batch_axes:], x) for name, x in arrays[:count])
            for batch_axes in (1, 0)
            for count in range(len(arrays), 0, -1)
        ]

    def stored_for(self, specs: Sequence[TensorSpec], most: int | None, seed: int) -> Store:
        each = sum(np.empty((), spec.dtype).nbytes * int(np.prod(spec.unit_shape)) for spec in specs) or 1
        store = Store(specs, most or int(np.clip(MOST_STREAMED_BYTES // each, 4, MOST_STREAMED)), seed)
        with progress(f"Reading samples from {self.name}") as advance:
            for item in chain([self._first], iter(self._next, None)):
                store.add(stacks := stacked_for(specs, item, self.name, may_add=True))
                advance(len(stacks[0]))
                if not self._ends and store.seen > min(MOST_READ, MOST_READ_BYTES // each):
                    store.is_cut = True
                    break
        return store

    def _next(self) -> Item | None:
        with self._code.running(
            self._doing
        ):  # Only while their code runs, since it owns our package names then.
            return next(self._items, None)


def _thinned(source: Any, seed: int) -> Iterable[Any]:
    """Of a long Dataset, alone or in a plain DataLoader, only the samples that are drawn need loading."""

    def drawn(count: int) -> list[int]:
        return sorted(np.random.default_rng(seed).choice(count, MOST_STREAMED, replace=False).tolist())

    is_plain = (
        type(source).__name__ == "DataLoader" and source.batch_size and hasattr(source.sampler, "__len__")
    )
    if is_plain and len(source.sampler) > MOST_STREAMED:
        places = list(source.sampler)
        chosen, size = [places[index] for index in drawn(len(places))], source.batch_size
        return (
            source.collate_fn([source.dataset[x] for x in chosen[at : at + size]])
            for at in range(0, len(chosen), size)
        )
    if not isinstance(source, Iterable) and hasattr(source, "__len__"):
        return map(
            source.__getitem__, drawn(len(source)) if len(source) > MOST_STREAMED else range(len(source))
        )
    return source


class GivenImages(Given):
    def __init__(self, folder: Path, normalisation: Normalisation, seed: int, has_shape: bool) -> None:
        self.name, self._has_shape = str(folder), has_shape
        self._images = partial(image_samples, folder, normalisation=normalisation, seed=seed)

    def readings(self) -> list[tuple[TensorSpec, ...]]:
        return [() if self._has_shape else (self._images(None).spec,)]

    def stored_for(self, specs: Sequence[TensorSpec], most: int | None, seed: int) -> Store:
        if len(specs) > 1:
            raise BadInputError(
                f"{self.name} holds images, and the model takes {len(specs)} inputs.",
                "Yield all of them from a function, and give it as --inputs FILE.py:FUNCTION.",
            )
        store, images = Store(specs, None, seed), self._images(specs[0])[: most or MOST_IMAGES]
        with progress(f"Reading images from {self.name}", len(images)) as advance:
            for image in images:
                store.add([image[None]])
                advance(1)
        return store


def open_given(inputs: Any, seed: int) -> Given:
    if isinstance(inputs, Mapping):
        return Given("the given inputs", partial(_with_first_axis, as_item(inputs)))
    if not isinstance(inputs, str | os.PathLike):
        if hasattr(inputs, "shape"):
            return open_given({"arr_0": inputs}, seed)
        return GivenStream("the given inputs", inputs, UserCode([]), seed)
    name = os.fspath(inputs)
    if names_code(name):
        code = UserCode([name])
        return GivenStream(name, code.find(name), code, seed)
    return Given(name, _mapped_arrays(Path(name)))


def names_code(name: str) -> bool:
    place, _, function = name.rpartition(":")
    is_reference = len(place) > 1 and function.replace(".", "").isidentifier()
    return name.lower().endswith(".py") or (is_reference and not Path(name).exists())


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


def _mapped_arrays(path: Path) -> Callable[[], Item]:
    remedy = "Save numeric arrays with numpy.savez(FILE, name=array)."
    if not (head := read_head(path)).startswith((b"PK", b"\x93NUMPY")):
        raise BadInputError(f"{path} is not an .npz or .npy file.", remedy)
    folder, files = tempfile.TemporaryDirectory(prefix="qship-", ignore_cleanup_errors=True), {"arr_0": path}

    def read() -> Item:
        # An absolute path stays as it is. The folder lasts as long as this function.
        return _with_first_axis(
            {name: np.load(Path(folder.name, x), mmap_mode="r") for name, x in files.items()}
        )

    try:
        with naming_shortages():
            files["arr_0"] = path.resolve()
            if head.startswith(b"PK"):
                with zipfile.ZipFile(path) as archive:
                    members = [name for name in archive.namelist() if name.endswith(".npy")]
                    files = {
                        name.removesuffix(".npy"): Path(str(index)) for index, name in enumerate(members)
                    }
                    for name, copy in zip(members, files.values(), strict=True):
                        with archive.open(name) as member, Path(folder.name, copy).open("wb") as unpacked:
                            shutil.copyfileobj(member, unpacked)
            read()
    except QshipError:
        raise
    except Exception as error:
        raise BadInputError(f"{path} cannot be read as arrays ({first_line(error)}).", remedy) from error
    return read


def stacked_for(
    specs: Sequence[TensorSpec], item: Item, source: str, rows: slice = slice(None), may_add: bool = False
) -> list[Array]:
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
    return [
        _cast(x[rows], f"{name} in {source}", spec)
        for name, x, spec in zip(names, stacks, specs, strict=True)
    ]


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
    return array.reshape(-1, *unit)


def _cast(array: Array, what: str, spec: TensorSpec) -> Array:
    if array.dtype.kind not in "biuf":
        raise BadInputError(f"{what} holds text or objects.", "Save numbers.")
    with np.errstate(all="ignore"):
        cast = array.astype(spec.dtype, copy=False)
    if cast.dtype.kind != "f" and (cast != array).any():
        raise BadInputError(f"{what} does not fit {spec.dtype}.", "Save it in that type.")
    return cast
