"""Trial calls show whether a network keeps state from one call to the next."""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from export.capture.exporter import Exporter
from export.capture.findings import Hazard, Ranges
from export.capture.intervals import IntervalAnalysis
from export.capture.watching import Read, Run, Watcher
from qship.arrays import Array
from qship.formats.layers import without_wrappers
from qship.loading.network import Network
from qship.loading.snapshot import Snapshot
from qship.loading.thresholds import numbers_named_by

_NO_STATE = "Keep it in a buffer of a fixed shape, or make it an argument of forward and return its new value"
_NO_LATCH = "Keep it in a buffer that every call writes, and choose its new value with torch.where"
_MANY_CALLS = 720_720_000  # Most periods divide it.
_MOST_COUNTS = 16


class Trials:
    """Makes watched calls that can be undone, since a forced value must leave no trace in the network."""

    def __init__(self, network: Network, exporter: Exporter, ranges: Ranges, batch: int | None) -> None:
        self.network, self.exporter, self.ranges, self._batch = network, exporter, ranges, batch
        self._overwritten: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._new_tracker = exporter.write_tracker()
        self._before = Snapshot(network.module)
        self._generator = torch.get_rng_state()

    def call(
        self, inputs: Sequence[Array], after: Run | None = None, decided: Mapping[int, bool] | None = None
    ) -> Run:
        """The call carries on from those since the last `undo`."""
        return self._watch(Watcher(self._new_tracker(), after, decided=decided), inputs)

    def fresh(
        self,
        inputs: Sequence[Array],
        after: Run,
        forced: Mapping[int, Any] | None = None,
        *,
        bounded: bool = False,
        as_traced: bool = False,
        until_like: Run | None = None,
        decided: Mapping[int, bool] | None = None,
    ) -> Run:
        """With `bounded`, each read tells what it could have given for other inputs."""
        self.undo()
        intervals = IntervalAnalysis(self._batch, bool(self.network.signature.dims)) if bounded else None
        with _seeming_traced(self.exporter) if as_traced else contextlib.nullcontext():
            return self._watch(
                Watcher(self._new_tracker(), after, forced, intervals, until_like, decided), inputs
            )

    def boxed(
        self,
        inputs: Sequence[Array],
        plain: Run,
        forced: Mapping[int, Any],
        picks: Callable[[Read], bool],
        decided: Mapping[int, bool] | None = None,
    ) -> Run:
        """Repeat the run `plain`, but give the numbers that are picked as tensors, as the tracer has them."""
        self.undo()
        forced = {sum(x.varies for x in plain.reads[:position]): value for position, value in forced.items()}
        return self._watch(Watcher(None, plain, forced, decided=decided, boxed=picks), inputs)

    def _watch(self, watcher: Watcher, inputs: Sequence[Array]) -> Run:
        torch.set_rng_state(self._generator)  # Randomness is refused later, in better words.
        run = watcher.watch(self.network, inputs, self.ranges)
        self._overwritten += watcher.overwritten
        return run

    def undo(self) -> None:
        while self._overwritten:
            tensor, old = self._overwritten.pop()
            if tensor.shape == old.shape and not tensor.is_inference():
                tensor.copy_(old)
        self._before.restore()
        torch.set_rng_state(self._generator)

    def changed(self) -> list[str]:
        """Name the attributes that the calls since the last `undo` have changed."""
        written = {id(tensor) for tensor, _ in self._overwritten}
        written |= {id(x) for x, old in self._before.containers if list(map(id, x)) != list(map(id, old))}
        return [
            without_wrappers(f"{path}.{name}".lstrip("."))
            for path, layer, attributes, buffers in self._before.layers
            for name, value in (vars(layer) | dict(layer.named_buffers(recurse=False))).items()
            if id(value) in written or value is not (attributes | buffers).get(name)
        ]

    def later_counts(self) -> Iterator[None]:
        """At each step, the numbers that have changed stand as they might after many more calls."""
        counters = [
            (layer, name, old, new)
            for _, layer, attributes, _ in self._before.layers
            for name, old in attributes.items()
            if type(old) in (int, float) and type(new := vars(layer).get(name)) in (int, float) and new != old
        ]
        named = sorted({x for layer, *_ in counters for x in _numbers_in_forward(layer) if x > 2})
        if not counters:
            return
        for count in [_MANY_CALLS, *named[-_MOST_COUNTS:]]:
            for offset in (-2, -1, 0):
                for layer, name, old, new in counters:
                    is_count = isinstance(new, int) and new > old
                    setattr(layer, name, int(count) + offset if is_count else new + (new - old) * count)
                yield


def _numbers_in_forward(layer: nn.Module) -> tuple[float, ...]:
    forward = inspect.unwrap(type(layer).forward)
    return numbers_named_by(forward.__code__, forward.__globals__, [layer])


def find_state(trials: Trials, example: Sequence[Array], first: Run, second: Run) -> Hazard | None:
    """The two runs are the calls since the last `undo`."""
    remembered = next((origin.remembered for origin in second.origins if origin.remembered), None)
    kept = trials.changed()

    def drifts() -> bool:
        run = trials.call(example, second)
        return not run.was_stopped and run.fingerprints != second.fingerprints

    is_steady = second.agrees(first) and not (
        kept and (drifts() or any(drifts() for _ in trials.later_counts()))
    )
    if is_steady and not remembered:
        return None
    cause = "forward keeps state from one call to the next"
    if kept:
        cause += f" (in {', '.join(kept[:4])})"
    if remembered:
        cause += f", and reads it at {remembered.shown}"
    return Hazard(cause, _NO_STATE, "A file remembers nothing")


class HiddenStateError(Exception):
    """Its argument is the hazard."""


class LatchFinder:
    """A read that changes no result of its own call may still change those of the next."""

    def __init__(self, trials: Trials, example: Sequence[Array], base: Run) -> None:
        self._trials, self._example, self._base = trials, example, base
        self._usual: tuple[list[str], Run] | None = None  # It holds what any call changes, and the next call.

    def check(self, read: Read, forced: Mapping[int, Any], run: Run) -> None:
        """`run` is the last call, and was made with these values forced."""
        trials, example = self._trials, self._example
        if run.failure or not (kept := trials.changed()):
            return
        if not self._usual:
            first = trials.fresh(example, self._base)
            self._usual = trials.changed(), trials.call(example, first)
            run = trials.fresh(example, self._base, forced)
        always, usual = self._usual
        new = [name for name in kept if name not in always]
        for _ in itertools.chain([None], trials.later_counts() if new else ()):
            run = trials.call(example, run)
            if not run.failure and run.fingerprints != usual.fingerprints:
                cause = (
                    f"forward keeps state from one call to the next (in {', '.join((new or kept)[:4])}), "
                    f"and changes it according to the input's values at {read.place.shown}"
                )
                raise HiddenStateError(Hazard(cause, _NO_LATCH, "A file remembers nothing"))


@contextlib.contextmanager
def _seeming_traced(exporter: Exporter) -> Iterator[None]:
    from unittest import mock  # It is slow to import, and few networks get here.

    with contextlib.ExitStack() as patches:
        for flag in exporter.flags:
            patches.enter_context(mock.patch(flag, return_value=True))
        yield
