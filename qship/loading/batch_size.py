"""This checks that `forward` makes the same calls at any batch size.

Its calls are recorded at two small sizes. Each size that it read then has a known value at any other batch
size, at which `forward` runs again on tensors that hold no data. So a large batch costs no more than a small.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from qship.arrays import Array
from qship.loading.operands import name_of
from qship.loading.snapshot import Snapshot
from qship.loading.thresholds import numbers_in_reach

_SIZE_READS = ("size", "shape", "__len__", "numel", "nelement")
# The end of an axis cuts these short, so the sizes of their results need not grow evenly.
_CUTS = ("__getitem__", "split", "chunk", "tensor_split", "narrow", "unfold", "unbind")
_FREEZING = ("tensor", "as_tensor", "new_tensor")
_USUAL_SIZES = (4, 5, 2**12, 2**24 + 1)  # They rise, so that a split shows before its parts are very many.
_MOST_THRESHOLDS = 16
_PLUMBING = (str(Path(torch.__file__).parent), str(Path(__file__).parent))


class _DiffersError(BaseException):
    """The user's `except Exception` must not catch it."""


@dataclass(frozen=True)
class _TensorType:
    shape: tuple[int, ...]
    dtype: torch.dtype


@dataclass(frozen=True)
class _Call:
    name: str
    arguments: Any  # Each tensor is replaced by its `_TensorType`.
    result: Any


@dataclass
class _Record:
    batch: int
    calls: list[_Call] = field(default_factory=list)
    thresholds: dict[int, tuple[float, ...]] = field(default_factory=dict)  # A key is a call's position.


def suits_any_batch(module: nn.Module, sample: Sequence[Array]) -> bool:
    before = Snapshot(module)
    try:
        one, two = (_record(module, sample, batch, before) for batch in (1, 2))
        if [x.name for x in one.calls] != [x.name for x in two.calls]:
            one, two = two, _record(module, sample, 3, before)  # A lone sample may have a short cut.
        return _replays(module, sample, one, two, before)
    finally:
        before.restore()


def _replays(
    module: nn.Module, sample: Sequence[Array], one: _Record, two: _Record, before: Snapshot
) -> bool:
    if [x.name for x in one.calls] != [x.name for x in two.calls]:
        return False
    pairs = list(zip(one.calls, two.calls, strict=True))
    if any(a.name in _FREEZING and _is_plain(a.arguments) and a.arguments != b.arguments for a, b in pairs):
        return False
    reads = [at for at in two.thresholds if pairs[at][0].result != pairs[at][1].result]
    if not reads and not any(a.name in _CUTS and a.arguments != b.arguments for a, b in pairs):
        return True
    named = dict.fromkeys(int(x) for at in reads for x in two.thresholds[at] if 2 < x < 2**31)
    near = [size + step for size in list(named)[:_MOST_THRESHOLDS] for step in (0, 1)]
    for batch in sorted({*_USUAL_SIZES, *near}) if reads else _USUAL_SIZES[-2:]:
        before.restore()
        types = [_TensorType((batch, *x.shape[1:]), torch.tensor(x[:0]).dtype) for x in sample]
        inputs = _stand_ins(types)
        try:
            with _Replay(pairs, batch - one.batch) as replay:
                module(*inputs)
        except (AssertionError, ValueError):
            continue  # The network itself refuses that size.
        except (Exception, _DiffersError):
            return False
        if replay.position != len(pairs):
            return False
    return True


def _record(module: nn.Module, sample: Sequence[Array], batch: int, before: Snapshot) -> _Record:
    before.restore()
    inputs = [torch.tensor(x.repeat(batch, 0)) for x in sample]
    with _Recorder(_Record(batch)) as recorder:
        module(*inputs)
    return recorder.record


class _Recorder(TorchFunctionMode):
    def __init__(self, record: _Record) -> None:
        super().__init__()
        self.record = record

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, arguments = name_of(func), _without_data((args, kwargs or {}))
        result = func(*args, **(kwargs or {}))
        if name in _SIZE_READS:
            frame = sys._getframe(1)
            while frame.f_back and frame.f_code.co_filename.startswith(_PLUMBING):
                frame = frame.f_back
            self.record.thresholds[len(self.record.calls)] = numbers_in_reach(frame)
        self.record.calls.append(_Call(name, arguments, _without_data(result)))
        return result


class _Replay(TorchFunctionMode):
    def __init__(self, pairs: list[tuple[_Call, _Call]], steps: int) -> None:
        super().__init__()
        self._pairs, self._steps, self.position = pairs, steps, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.position == len(self._pairs):
            raise _DiffersError
        (one, two), kwargs = self._pairs[self.position], kwargs or {}
        self.position += 1
        arguments = _without_data((args, kwargs))
        if name_of(func) != two.name or arguments != _extrapolated(one.arguments, two.arguments, self._steps):
            raise _DiffersError
        result = _extrapolated(one.result, two.result, self._steps)
        is_cut = two.name in _CUTS and _is_plain((arguments[0][1:], arguments[1]))
        if is_cut and _without_data(func(*args, **kwargs)) != result:
            raise _DiffersError
        return _stand_ins(result)


def _without_data(value: Any) -> Any:
    if isinstance(value, Tensor):
        return _TensorType(tuple(value.shape), value.dtype)
    if isinstance(value, slice):
        return [slice, *_without_data([value.start, value.stop, value.step])]
    if isinstance(value, dict):
        return {key: _without_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return _rebuilt(value, [_without_data(item) for item in value])
    if isinstance(value, float) and value != value:
        return "nan"
    return value.tolist() if hasattr(value, "tolist") else value


def _is_plain(value: Any) -> bool:
    """A plain value holds no tensor."""
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, _TensorType)


def _extrapolated(one: Any, two: Any, steps: int) -> Any:
    """Whole numbers go on as they went from one record to the next. All else stays."""
    if isinstance(one, _TensorType) and isinstance(two, _TensorType):
        return _TensorType(_extrapolated(one.shape, two.shape, steps), two.dtype)
    if isinstance(one, dict) and isinstance(two, dict) and one.keys() == two.keys():
        return {key: _extrapolated(one[key], two[key], steps) for key in two}
    if isinstance(one, list | tuple) and isinstance(two, list | tuple):
        if len(one) != len(two):
            raise _DiffersError
        return _rebuilt(two, [_extrapolated(a, b, steps) for a, b in zip(one, two, strict=True)])
    return one + (two - one) * steps if type(one) is int and type(two) is int else two


def _stand_ins(value: Any) -> Any:
    if isinstance(value, _TensorType):
        return torch.empty(value.shape, dtype=value.dtype, device="meta")
    return _rebuilt(value, list(map(_stand_ins, value))) if isinstance(value, list | tuple) else value


def _rebuilt(like: Any, items: list[Any]) -> Any:
    return type(like)(*items) if hasattr(like, "_fields") and hasattr(like, "_make") else type(like)(items)
