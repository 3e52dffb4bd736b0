"""The inputs of a check: legal boards, the user's own, or seeded noise. They come in small chunks."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from model.board import BOARD_SHAPE, COLUMNS, ROWS, Positions
from model.game_shape import is_board
from model.random_positions import random_positions
from qship import BadInputError
from qship.arrays import Array
from qship.errors import first_line
from qship.files import read_head
from qship.signature import TensorSpec, show_shape
from verify.reference import Reference

CHUNK_SAMPLES, CHUNK_VALUES = 1024, 1_000_000
FEWEST_SAMPLES = 6
Inputs = str | os.PathLike[str] | Mapping[str, Array]


@dataclass(frozen=True)
class Samples:
    count: int
    description: str
    chunks: Callable[[], Iterator[list[Array]]]  # For each input of the model, samples stacked as calls.
    ranges: tuple[tuple[float, float] | None, ...] = ()  # For each input, what the file is checked on.

    def first(self, count: int) -> list[Array]:
        chunks: list[list[Array]] = []
        for chunk in self.chunks():
            chunks.append(chunk)
            if sum(len(each[0]) for each in chunks) >= count:
                break
        return [np.concatenate(arrays)[:count] for arrays in zip(*chunks, strict=True)]


@dataclass(frozen=True)
class GivenInputs:
    """The user's arrays, with samples along the first axis."""

    name: str
    arrays: dict[str, Array]

    @classmethod
    def read(cls, inputs: Inputs) -> "GivenInputs":
        if isinstance(inputs, Mapping):
            given = cls("the given inputs", {key: np.asarray(value) for key, value in inputs.items()})
        else:
            given = cls(os.fspath(inputs), _load_arrays(Path(inputs)))
        given.arrays.update({k: x[None] for k, x in given.arrays.items() if not x.ndim})
        if not given.arrays:
            raise BadInputError(f"{given.name} holds no arrays.", "Save one array per input.")
        return given

    @property
    def specs(self) -> tuple[TensorSpec, ...]:
        return tuple(
            TensorSpec(
                name, (1, *array.shape[1:]), "float32" if array.dtype.kind == "f" else array.dtype.name
            )
            for name, array in self.arrays.items()
        )

    def stacked_for(self, specs: tuple[TensorSpec, ...]) -> list[Array]:
        names = [spec.name for spec in specs]
        if not set(names) <= set(self.arrays):
            if len(self.arrays) != len(specs) or (len(specs) > 1 and set(names) & set(self.arrays)):
                raise BadInputError(
                    f"{self.name} holds {', '.join(self.arrays)}, and the model takes {', '.join(names)}.",
                    "Save one array per input, under the input's name.",
                )
            names = list(self.arrays)
        stacks = [self._stack(name, spec) for name, spec in zip(names, specs, strict=True)]
        if len({len(stack) for stack in stacks}) > 1:
            counts = ", ".join(f"{name} {len(stack)}" for name, stack in zip(names, stacks, strict=True))
            raise BadInputError(
                f"{self.name} has unequal numbers of samples: {counts}.", "Save as many of each."
            )
        return stacks

    def _stack(self, name: str, spec: TensorSpec) -> Array:
        array, unit = self.arrays[name], spec.unit_shape
        fits = unit in (array.shape[1:], (1, *array.shape))
        if (
            not (fits or (unit and array.shape[1:] == unit[1:] and len(array) % unit[0] == 0))
            or not array.size
        ):
            raise BadInputError(
                f"{name} in {self.name} has the shape {show_shape(array.shape)}, and the model takes {spec}.",
                f"Stack samples along the first axis, as {show_shape((None, *unit[1:]))}.",
            )
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise BadInputError(f"{name} in {self.name} holds NaN, infinity or text.", "Save finite numbers.")
        cast = array.astype(spec.dtype, copy=False)
        if cast.dtype.kind != "f" and (cast != array).any():
            raise BadInputError(f"{name} in {self.name} does not fit {spec.dtype}.", "Save it in that type.")
        return cast.reshape(-1, *unit)


def _load_arrays(path: Path) -> dict[str, Array]:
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


def usual_count(reference: Reference, most: int) -> int:
    """Large inputs exercise every weight many times in one sample, and take long."""
    return min(most, max(FEWEST_SAMPLES, 1000 * most // _values_per_sample(reference)))


def given_samples(reference: Reference, stacks: list[Array], name: str) -> Samples:
    count, step = len(stacks[0]), _chunk_size(reference)

    def chunks() -> Iterator[list[Array]]:
        for start in range(0, count, step):
            yield [stack[start : start + step] for stack in stacks]

    return Samples(count, f"{count:,} samples from {name}", chunks)


def generated_samples(reference: Reference, count: int, seed: int) -> Samples:
    specs, step = reference.signature.inputs, _chunk_size(reference)
    all_boards = all(map(_takes_boards, specs))

    def chunks() -> Iterator[list[Array]]:
        rng = np.random.default_rng(seed)
        positive = not all_boards and _needs_positive_inputs(reference)
        for start in range(0, count, step):
            size = min(step, count - start)
            yield [
                _boards(spec, size, rng, edge_cases=start == 0 and index == 0)
                if _takes_boards(spec)
                else _noise(spec, size, rng, reference.index_limit, positive)
                for index, spec in enumerate(specs)
            ]

    return Samples(
        count, f"{count:,} {'legal boards' if all_boards else 'random inputs'}, seed {seed}", chunks
    )


def _values_per_sample(reference: Reference) -> int:
    return max(1, sum(math.prod(spec.unit_shape) for spec in reference.signature.inputs))


def _chunk_size(reference: Reference) -> int:
    return min(CHUNK_SAMPLES, max(2, CHUNK_VALUES // _values_per_sample(reference)))


def _takes_boards(spec: TensorSpec) -> bool:
    return is_board(spec) or (spec.shape[1:] == (1, *BOARD_SHAPE) and spec.dtype == "float32")


def _boards(spec: TensorSpec, count: int, rng: np.random.Generator, edge_cases: bool) -> Array:
    boards = random_positions(count * spec.unit_shape[0], rng).boards()
    if edge_cases and len(boards) >= 8 * COLUMNS:
        # Each column with one disc, and full. The empty and the nearly full board come first already.
        games = [[column] * discs for column in range(COLUMNS) for discs in (1, ROWS)]
        boards[2 : 2 + len(games)] = Positions.from_moves(games).boards()
    return boards.astype(spec.dtype).reshape(count, *spec.unit_shape)


def _noise(
    spec: TensorSpec, count: int, rng: np.random.Generator, index_limit: int | None, positive: bool
) -> Array:
    shape, kind = (count, *spec.unit_shape), np.dtype(spec.dtype).kind
    if kind != "f":
        usual = {"bool": 2, "uint8": 256}.get(spec.dtype, 3)
        return rng.integers(0, index_limit if index_limit and kind == "i" else usual, shape).astype(
            spec.dtype
        )
    values = rng.standard_normal(shape, np.float32)
    # Networks that compare their input with 0 or 1 see nothing in smooth noise.
    values[1::4] = np.rint(values[1::4])
    values[2::4] = values[2::4] > 0.5
    if len(shape) > 3:  # Pooling averages plain noise away, so each channel gets a level of its own.
        values[3::4] += rng.standard_normal(values[3::4].shape[:3] + (1,) * (len(shape) - 3), np.float32)
    return (np.abs(values) + 0.1 if positive else values).astype(spec.dtype, copy=False)


def _needs_positive_inputs(reference: Reference) -> bool:
    """As logarithms, roots and divisions do."""
    rng = np.random.default_rng(0)
    count = 16 if _values_per_sample(reference) < 10_000 else 1
    probe = [_noise(spec, count, rng, reference.index_limit, False) for spec in reference.signature.inputs]
    return not all((output < np.inf).all() for output in reference.run(probe))
