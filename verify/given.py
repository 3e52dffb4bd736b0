"""The user's own samples: arrays in a file or a dict, or a stream that is read once and kept on disk."""

import os
import shutil
import tempfile
import zipfile
from abc import ABC, abstractmethod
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
from qship.formats.signature import TensorSpec, dimensions_of
from qship.loading.user_code import UserCode
from qship.storage.files import read_head
from qship.terminal.console import progress
from verify.images import image_samples
from verify.layouts import (
    Item,
    in_calls,
    name_in,
    numbered_items,
    other_readings,
    plain_reading,
    spec_for,
    stacked_for,
)
from verify.samples import chunk_size
from verify.store import Store, largest_bytes

MOST_STREAMED, MOST_STREAMED_BYTES = 10_000, 1_000_000_000  # So much of a stream is drawn.
MOST_READ, MOST_READ_BYTES = 1_000_000, 20_000_000_000  # One that has no length may never end.
MOST_IMAGES = 512


class Given(ABC):
    name: str

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def readings(self) -> list[tuple[TensorSpec, ...]]:
        """List what the model's inputs may be, likeliest first."""

    def unusual_readings(self) -> list[tuple[TensorSpec, ...]]:
        """These are tried last, and why they fail is not worth showing."""
        return []

    def fills(self, specs: Sequence[TensorSpec]) -> bool:
        """Tell whether a sample has enough for all these inputs. A picture or a clip fills one."""
        return len(specs) <= max(1, len(self.readings()[0]))

    def one_by_one(self, inputs: int, seed: int) -> "Given":
        """Give the samples for a model whose sizes vary."""
        return self

    @abstractmethod
    def stored_for(self, specs: Sequence[TensorSpec], most: int | None, seed: int) -> Store:
        """Read the samples as these inputs."""


class GivenArrays(Given):
    """`read` gives them afresh each time, so that what was read of a large file leaves memory."""

    def __init__(self, name: str, read: Callable[[], Item]) -> None:
        self.name, self._read = name, read

    def readings(self) -> list[tuple[TensorSpec, ...]]:
        return [plain_reading(self._numbers())]

    def unusual_readings(self) -> list[tuple[TensorSpec, ...]]:
        return other_readings(self._numbers())

    def one_by_one(self, inputs: int, seed: int) -> Given:
        """Numbered arrays are samples if they outnumber the model's inputs."""
        items = numbered_items(self._read())
        if sum(map(len, items)) <= inputs or len({tuple(item) for item in items}) > 1:
            return self
        return GivenStream(self.name, items, UserCode([]), seed)

    def stored_for(self, specs: Sequence[TensorSpec], most: int | None, seed: int) -> Store:
        store, step = Store(specs, most, seed), 16 * chunk_size(specs)
        while True:
            item = self._read()
            for place, spec in enumerate(specs):
                if name := name_in(item, spec) or (list(item)[place] if len(item) == len(specs) else ""):
                    item = item | {name: in_calls(item[name], spec)}
            stacks = stacked_for(specs, item, self.name, slice(store.seen, store.seen + step))
            if not len(stacks[0]):
                return store
            store.add(stacks)

    def _numbers(self) -> list[tuple[str, Array]]:
        if not (item := self._read()):
            raise BadInputError(f"{self.name} holds no arrays.", "Give one array per input.")
        if not (arrays := [(name, x) for name, x in item.items() if x.dtype.kind in "biuf"]):
            raise BadInputError(f"{self.name} holds text or objects.", "Save numbers.")
        return arrays


class GivenStream(GivenArrays):
    """It may add labels, lack the batch, and come in any order."""

    def __init__(self, name: str, source: Any, code: UserCode, seed: int) -> None:
        self._code, self._doing = code, f"reading samples from {name}"
        with code.running(self._doing):
            produced = source() if callable(source) else source
            if isinstance(produced, Mapping) or hasattr(produced, "shape"):
                produced = _ragged_rows(produced) or [produced]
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
        firsts = [arrays[:count] for count in range(len(arrays), 0, -1)]
        unbatched = (tuple(spec_for(name, (1, *x.shape), x) for name, x in each) for each in firsts)
        return [*map(plain_reading, firsts), *unbatched]

    def fills(self, specs: Sequence[TensorSpec]) -> bool:
        """Counting the arrays is not enough, since the last may be labels."""
        try:
            stacked_for(specs, self._first, self.name, may_add=True)
        except BadInputError:
            return False
        return True

    def stored_for(self, specs: Sequence[TensorSpec], most: int | None, seed: int) -> Store:
        each = sum(map(largest_bytes, specs)) or 1
        fewest = 64 if dimensions_of(specs) else 4  # Few samples are as large as they may be.
        store = Store(specs, most or int(np.clip(MOST_STREAMED_BYTES // each, fewest, MOST_STREAMED)), seed)
        with progress(f"Reading samples from {self.name}") as advance:
            for item in chain([self._first], iter(self._next, None)):
                store.add(stacks := stacked_for(specs, item, self.name, may_add=True))
                advance(len(stacks[0]))
                if not self._ends and store.seen > min(MOST_READ, MOST_READ_BYTES // each):
                    store.is_cut = True
                    break
        return store

    def one_by_one(self, inputs: int, seed: int) -> Given:
        return self

    def _next(self) -> Item | None:
        # The user's packages hide ours only while their code runs.
        with self._code.running(self._doing):
            return next(self._items, None)


def _ragged_rows(columns: Any) -> list[dict[str, Any]]:
    """A dict of lists, whose entries differ in size, holds one sample in each row."""
    if not isinstance(columns, Mapping) or not all(isinstance(x, list) for x in columns.values()):
        return []
    if all(len({np.shape(entry) for entry in column}) == 1 for column in columns.values()):
        return []
    if len({len(column) for column in columns.values()}) > 1:
        counts = ", ".join(f"{name} {len(column)}" for name, column in columns.items())
        raise BadInputError(f"The inputs have unequal numbers of samples: {counts}.", "Give as many of each.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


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
    if isinstance(inputs, Given):
        return inputs
    if isinstance(inputs, Mapping) and not _ragged_rows(inputs):
        return GivenArrays("the given inputs", partial(_with_first_axis, as_item(inputs)))
    if not isinstance(inputs, str | os.PathLike):
        if hasattr(inputs, "shape"):
            return open_given({"arr_0": inputs}, seed)
        return GivenStream("the given inputs", inputs, UserCode([]), seed)
    name = os.fspath(inputs)
    if names_code(name):
        code = UserCode([name])
        return GivenStream(name, code.find(name), code, seed)
    return GivenArrays(name, _mapped_arrays(Path(name)))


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


def _mapped_arrays(path: Path) -> Callable[[], Item]:
    remedy = "Save numeric arrays with numpy.savez(FILE, name=array), or give a .pt, .csv or .wav file."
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
