"""The watcher runs `forward` once and notes all that tracing would miss. It can force any value read."""

import contextlib
import copy
import dis
import itertools
import sys
import traceback
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from export.capture.calls import READS, SIZE_READS, Place, as_scalar, sizes_by_value, storage_of, written_by
from export.capture.findings import Pinned, Ranges, Site
from export.capture.intervals import Interval, IntervalAnalysis
from qship.arrays import Array
from qship.loading.network import Network
from qship.loading.operands import name_of, tensors_in
from qship.loading.outputs import has_other_keys

_OVERWRITES = ("copy_", "zero_", "fill_", "__setitem__")
_FILLS = ("zeros", "ones", "empty", "full")
_SHAPE_ONLY = (*(f"{fill}_like" for fill in _FILLS), *(f"new_{fill}" for fill in _FILLS))
_OFFSETTING = ("add", "sub", "subtract", "rsub", "radd", "iadd", "isub")
_LARGE_OFFSET = 16
_MOST_CALLS = 1_000_000


class _EndlessLoop(BaseException):
    """A forced value sent `forward` into a long loop. The user's `except Exception` must not catch it."""


class SamePath(BaseException):
    """Every read has given what it gave in another run, so the rest would go the same way too."""


@dataclass(frozen=True)
class Read:
    """A read takes a tensor's value into Python."""

    name: str
    place: Place
    value: Any
    varies: bool  # It follows from the inputs' values, and not from shapes or weights alone.
    interval: Interval  # The tensor could have held any value in it.
    constants: frozenset[float]  # These numbers may decide it.
    fingerprint: int  # Reads that share it give the same value.

    def is_like(self, other: "Read") -> bool:
        is_array = isinstance(self.value, np.ndarray)
        return self.place == other.place and (
            np.array_equal(self.value, other.value) if is_array else self.value == other.value
        )


def values_by_site(reads: Iterable[Read]) -> Pinned:
    pinned: Pinned = {}
    for read in reads:
        pinned.setdefault(read.place.site, []).append(read.value)
    return pinned


@dataclass(frozen=True)
class Origin:
    fingerprint: int = 0  # It hashes all the calls that led to the tensor.
    varies: bool = False
    sized_by_values: bool = False
    remembered: Place | None = None  # Here state from an earlier call went into the tensor.


@dataclass
class Run:
    outputs: list[Array] | None = None  # It is None if the run failed.
    failure: type[BaseException] | None = None  # The error itself would keep the activations alive.
    was_stopped: bool = False  # The network's own `raise` or `assert` ended it, rather than an op.
    origins: list[Origin] = field(default_factory=list)  # Each output has one.
    reads: list[Read] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    constants: set[float] = field(default_factory=set)  # These numbers met the inputs' values.
    offsets: list[tuple[Array, Place]] = field(default_factory=list)  # float32 would round these.
    items: set[Site] = field(default_factory=set)  # Here `.item()` stayed a tensor.
    lost_write: Place | None = None
    writes_inputs: bool = False
    has_other_keys: bool = False  # Its outputs are not those of the signature.
    # A key is a storage.
    left: "WeakKeyDictionary[Any, Origin | None]" = field(default_factory=WeakKeyDictionary)

    @property
    def fingerprints(self) -> list[int]:
        return [self.has_other_keys, *(origin.fingerprint for origin in self.origins)]

    def agrees(self, other: "Run") -> bool:
        if self.outputs is None or other.outputs is None or len(self.outputs) != len(other.outputs):
            return False
        return self.has_other_keys == other.has_other_keys and all(
            map(_are_close, self.outputs, other.outputs)
        )


def _is_own(error: BaseException) -> bool:
    if not isinstance(error, Exception):
        return isinstance(error, SystemExit)
    steps, last = list(traceback.walk_tb(error.__traceback__)), error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    in_op = any(frame.f_code.co_name == "__torch_function__" for frame, _ in steps)
    return not in_op and bool(
        last and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    )


class WriteTracker(Protocol):
    """Finds an in-place write that an exporter would lose."""

    lost: Place | None  # This is the first write that a later read missed.

    def follow(
        self, name: str, args: Any, operands: list[Tensor], targets: list[Tensor], results: list[Tensor]
    ) -> None: ...

    def read(self, tensors: list[Tensor]) -> None: ...


class Watcher(TorchFunctionMode):
    def __init__(
        self,
        writes: WriteTracker | None,
        after: Run | None = None,
        forced: Mapping[int, Any] | None = None,
        intervals: IntervalAnalysis | None = None,
        until_like: Run | None = None,
        decided: Mapping[int, bool] | None = None,
        boxed: Callable[[Read], bool] | None = None,
    ) -> None:
        """`after` is the call before, whose traces are looked for. `forced` replaces reads, by position.

        `decided` replaces truths, by fingerprint. With it `.item()` gives a tensor, so that comparing that
        is a truth too. The reads that `boxed` picks give their numbers as tensors, and then only reads that
        vary have a position.
        """
        super().__init__()
        self.run, self._forced, self._after = Run(), forced or {}, after
        self._intervals, self._until_like, self._decided = intervals, until_like, decided
        self._boxed = boxed
        self._most_calls = 20 * len(after.calls) + 1000 if after else _MOST_CALLS
        self._origins, self._writes = WeakIdKeyDictionary(), writes
        self._written: WeakKeyDictionary[Any, Origin] = WeakKeyDictionary()
        self._made: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()
        self._truths = WeakIdKeyDictionary()  # A forced one holds when it is asked again.
        self._lent: list[tuple[Any, Any]] = []
        self.overwritten: list[tuple[Tensor, Tensor]] = []  # These outlive the call, and need undoing.

    def watch(self, network: Network, inputs: Sequence[Array], ranges: Ranges) -> Run:
        tensors, run = [torch.tensor(array) for array in inputs], self.run
        for index, (tensor, bounds) in enumerate(itertools.zip_longest(tensors, ranges)):
            self._made[storage_of(tensor)] = True
            self._note(tensor, Origin(index, varies=True))
            if self._intervals:
                self._intervals.set_input(tensor, bounds)
        try:
            with self._intervals or contextlib.nullcontext(), self:
                named = network.outputs_in(network.module(*tensors))
        except (Exception, SystemExit, _EndlessLoop, SamePath) as error:
            run.failure, run.was_stopped = type(error), _is_own(error)
            return run
        outputs, run.has_other_keys = list(named.values()), has_other_keys(named, network.output_keys)
        run.origins = list(map(self._origin, outputs))
        run.writes_inputs = any(storage_of(x) in self._written for x in tensors)
        run.outputs = [x.numpy(force=True).copy() for x in outputs]
        if any(lent.tobytes() != kept.tobytes() for lent, kept in self._lent):
            run.origins.append(Origin())  # NumPy shares the tensor's memory, and wrote to it.
        if self._writes:
            self._writes.read(outputs)
            run.lost_write = self._writes.lost
        return run

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        operands, targets = list(tensors_in((args, kwargs))), written_by(name, args, kwargs)
        if len(self.run.calls) + len(self.run.reads) > self._most_calls:
            raise _EndlessLoop
        self.overwritten += [(x, x.clone()) for x in targets if storage_of(x) not in self._made]
        if self._intervals:
            for operand in operands:  # What an earlier call left could be anything.
                if operand not in self._origins and self._origin(operand).varies:
                    self._intervals.forget(operand)
        if name == "item" and self._decided is not None and self._origin(args[0]).varies:
            self.run.items.add(Place.of(sys._getframe()).site)
            name, func = "clone", as_scalar
        result = func(*args, **kwargs)
        if name in READS or (name in SIZE_READS and self._origin(operands[0]).sized_by_values):
            if self._boxed and not any(self._origin(x).varies for x in operands):
                return result
            result = self._read(name, operands, tuple(_plain_values((args, kwargs))), result)
            if self._boxed and self._boxed(read := self.run.reads[-1]):
                return self._box(result, operands[0].dtype if name == "item" else torch.int64, read)
        results = list(tensors_in(result))
        if results or targets:
            self._follow(name, args, kwargs, operands, targets, results)
        return result

    def _box(self, value: Any, dtype: torch.dtype, read: Read) -> Any:
        """The fingerprint leaves out the value, which then shows only where Python takes it out again."""
        if isinstance(value, torch.Size):
            return tuple(self._box(size, dtype, read) for size in value)
        box = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else dtype)
        self._made[storage_of(box)] = True
        self._note(box, Origin(read.fingerprint))
        return box

    def _read(self, name: str, operands: list[Tensor], plain: tuple[object, ...], result: Any) -> Any:
        if self._writes:
            self._writes.read(operands)
        value = len(result) if name == "unbind" else copy.deepcopy(result)
        varies, position = any(self._origin(x).varies for x in operands), len(self.run.reads)
        is_own_value = name not in (*SIZE_READS, "equal", "allclose", "__contains__")
        interval = self._intervals.of(operands[0]) if self._intervals and is_own_value else Interval()
        place = Place.of(sys._getframe(2))
        # Python compares nothing with a truth value, so the numbers in its function say nothing of one.
        is_truth = name == "__bool__"
        constants = frozenset((*self.run.constants, *(() if is_truth else place.constants)))
        fingerprint = hash((name, plain, *(self._origin(x).fingerprint for x in operands)))
        self.run.reads.append(Read(name, place, value, varies, interval, constants, fingerprint))
        if self._decided and fingerprint in self._decided:
            return self._decided[fingerprint]
        other = self._until_like.reads if self._until_like else []
        if len(other) == len(self.run.reads) and all(map(Read.is_like, other, self.run.reads)):
            raise SamePath
        if position not in self._forced:
            return self._truths.get(operands[0], result) if name == "__bool__" else result
        forced = copy.deepcopy(self._forced[position])
        if name == "__bool__":
            self._truths[operands[0]] = forced
        if name == "unbind":  # This is a loop over a tensor whose length varies.
            return (*result, *operands[0].new_zeros((forced, *operands[0].shape[1:])))[:forced]
        if name in ("numpy", "__array__"):
            self._lent.append((forced, self._forced[position]))
        return forced

    def _follow(
        self,
        name: str,
        args: Any,
        kwargs: Any,
        operands: list[Tensor],
        targets: list[Tensor],
        results: list[Tensor],
    ) -> None:
        origins = list(map(self._origin, operands))
        # What is overwritten, or only lends its shape, passes on none of its values.
        sources = origins[1:] if name in (*_OVERWRITES, *_SHAPE_ONLY) else origins
        sources = sources[: -len(targets)] if kwargs.get("out") is not None else sources
        plain = tuple(_plain_values((args, kwargs)))
        varies = any(x.varies for x in (origins if name == "__setitem__" else sources))
        origin = Origin(
            hash((name, plain, *(x.fingerprint for x in origins))),
            varies,
            any(x.sized_by_values for x in (origins[:1] if targets else origins))
            or (not targets and sizes_by_value(name, args, kwargs, lambda x: self._origin(x).varies)),
            next((x.remembered for x in sources if x.remembered), None),
        )
        self.run.calls.append(name)
        if varies:
            self.run.constants.update(x for x in plain if isinstance(x, int | float) and type(x) is not bool)
            self.run.constants.update(
                float(x)
                for x, each in zip(operands, origins, strict=True)
                if not each.varies and x.ndim == 0 and not x.is_complex()
            )
        if varies and name.strip("_") in _OFFSETTING and any(x.dtype == torch.float64 for x in results):
            self._note_offsets(name, args)
        if self._writes:
            # A change to a weight is in the file whether tracing saw it or not.
            varying = {storage_of(x) for x, each in zip(operands, origins, strict=True) if each.varies}
            followed = [x for x in targets if storage_of(x) in self._made or varying - {storage_of(x)}]
            self._writes.follow(name, args, operands, followed, results)
        for target in targets:
            self._written[storage_of(target)] = origin
            self._note(target, origin, outlives=storage_of(target) not in self._made)
        shared = set(map(storage_of, operands))
        for index, tensor in enumerate(results):
            if storage_of(tensor) not in shared:
                self._made[storage_of(tensor)] = True
            if not any(tensor is target for target in targets):
                sized = origin.sized_by_values and tensor.ndim > 0
                self._note(
                    tensor, Origin(hash((origin.fingerprint, index)), varies, sized, origin.remembered)
                )

    def _note_offsets(self, name: str, args: Any) -> None:
        for x in args[:2]:
            if not (isinstance(x, Tensor) and self._origin(x).varies):
                values = np.asarray(x.numpy(force=True) if isinstance(x, Tensor) else x, np.float64)
                if ((values != values.astype(np.float32)) & (np.abs(values) > _LARGE_OFFSET)).any():
                    self.run.offsets.append((-values if "add" in name else values, Place.of(sys._getframe())))

    def _note(self, tensor: Tensor, origin: Origin, outlives: bool = False) -> None:
        self._origins[tensor] = origin
        if outlives or storage_of(tensor) in self._made:
            self.run.left[storage_of(tensor)] = origin if outlives or origin.varies else None

    def _origin(self, tensor: Tensor) -> Origin:
        if tensor not in self._origins:
            self._origins[tensor] = self._from_outside(tensor)
        own, written = self._origins[tensor], self._written.get(storage_of(tensor))
        if written is None or written is own:
            return own
        fingerprint = hash((own.fingerprint, written.fingerprint))
        return Origin(fingerprint, own.varies or written.varies, own.sized_by_values, written.remembered)

    def _from_outside(self, tensor: Tensor) -> Origin:
        """The tensor is a weight, a constant, left by an earlier call, or made by code that we cannot see."""
        storage = storage_of(tensor)
        is_weight = isinstance(tensor, nn.Parameter) or tensor.is_quantized
        fingerprint = id(tensor) if is_weight else _digest(tensor)
        self.run.left.setdefault(storage, None)
        if self._after is None:
            return Origin(fingerprint)
        if storage not in self._after.left:
            self._made[storage] = not is_weight
            return Origin(fingerprint, varies=not is_weight)
        left = self._after.left[storage]
        return Origin(
            fingerprint, left is not None, False, Place.of(sys._getframe()) if left and left.varies else None
        )


def _digest(tensor: Tensor) -> int:
    values = tensor.detach().to_dense().resolve_conj().reshape(-1).contiguous()
    return hash((tuple(tensor.shape), zlib.crc32(values.view(torch.uint8).numpy().data)))


def _are_close(a: Array, b: Array) -> bool:
    """A few large values must not excuse a change in the small ones beside them."""
    if np.array_equal(a, b, equal_nan=True):
        return True
    if a.shape != b.shape or a.dtype.kind != "f":
        return False
    sizes = np.abs(b[np.isfinite(b) & (b != 0)])
    floor = min(1e-5 * sizes.max(), 1e-3 * np.median(sizes)) if sizes.size else 0
    return np.allclose(a, b, rtol=1e-5, atol=floor, equal_nan=True)


def _plain_values(value: object) -> Iterator[object]:
    """Gives all that tells two calls apart but their tensors, down to where each argument stands."""
    if isinstance(value, slice | dict):
        yield type(value)
        value = [*value.items()] if isinstance(value, dict) else [value.start, value.stop, value.step]
    if isinstance(value, list | tuple):
        yield f"{type(value).__name__} of {len(value)}"
        for item in value:
            yield from _plain_values(item)
    elif isinstance(value, Tensor):
        yield Tensor
    elif isinstance(value, int | float) and value == value:
        yield from (repr(value), value)  # -1 hashes as -2.
    else:  # NaN hashes by identity, and the text of packed weights gives theirs.
        yield value.tobytes() if hasattr(value, "tobytes") else repr(value)
