"""One file on one runtime, which may refuse it, crash or hang."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from qship import NotInstalledError, QshipError
from qship.arrays import Array
from qship.dimensions import Sizes, show_sizes
from qship.errors import OutOfResourcesError
from qship.formats.model_file import ModelFile
from qship.processes.workers import Remote, Reply, WorkerError
from qship.results import Result
from qship.runtimes import Runtime
from qship.runtimes.batches import fitting_batch
from qship.runtimes.portability import missing_precision, refusals
from qship.settings.precision import PRESETS
from verify.measuring import Measurement
from verify.reference import Reference
from verify.samples import Samples
from verify.sizes import sizes_of
from verify.wiring import wire

TIMEOUT = 120.0  # Seconds for loading a file, or for one chunk of samples.
_BYTES_PER_TIMEOUT = 20_000_000
SINGLE_CALLS = 64  # A dynamic batch is tried at size 1 on this many samples, and larger on the rest.
LARGEST_BATCH = 512


class Trial:
    def __init__(
        self,
        reference: Reference,
        file: ModelFile,
        runtime: Runtime,
        timeout: float | None = None,
        browser: str = "chromium",
    ) -> None:
        # An export has no --timeout, and a C compiler takes minutes over a large model's weights.
        timeout = timeout or TIMEOUT * max(1, file.size / _BYTES_PER_TIMEOUT)
        timeout *= runtime.most_samples or 1  # An emulator may take that long over each sample.
        self.reference, self.file, self.runtime, self.timeout = reference, file, runtime, timeout
        self._options = {"browser": browser} if runtime.in_browser else {}
        self.wiring = wire(reference.signature, file)
        self.result = Result(str(file.path), runtime.name, file.precision)
        self.judged_as = _judged_as(reference.file, file)
        self.measurements: list[Measurement] = []
        self.blamed: Measurement | None = None  # The one on which it failed.
        self.is_advisory = False  # It runs only to help explain another trial's failure.
        self.keeps_scales = False  # Whether it is known to have the scales that the model learnt.
        self.margin = 1.0  # Its errors count this many times, where a search wants room to spare.
        self.running = True  # Until the runtime refuses, crashes or hangs.
        self._runner = self._open()
        self._seconds, self._calls = 0.0, 0
        self._timed_sizes: Sizes | None = None  # The latency is that of the first sizes that it runs.
        if file.is_large:  # Large files load in turn, as loading takes the most memory.
            with suppress(WorkerError, QshipError):
                self._runner.created.result(timeout)

    def confirm_loaded(self) -> None:
        if lack := missing_precision(self.file, self.runtime.name):
            self.running, self.result.status, self.result.reason = False, "unavailable", lack
            return
        with self._reporting("refuses the file"):
            self._answer(self._runner.created, "version")
            self.result.runtime_version = self._answer(self._runner.start("version"), "version")
            self._rest()
        if self.running and self.wiring.problem:
            self.fail(self.wiring.problem)

    def takes(self, family: Samples) -> bool:
        if (most := self.runtime.most_samples) and self._judged >= most:
            return False
        is_fitted_to_one_range = PRESETS[self.judged_as].has_integer_weights
        return self.result.status == "pass" and (family.is_main or not is_fitted_to_one_range)

    def runs_sizes_of(self, samples: list[Array]) -> bool:
        """A TFLite runtime that cannot resize keeps the shapes that the file stores."""
        if self.runtime.resizes or not self.file.tflite:
            return True
        stored = self.file.signature.sizes_of([tensor.shape for _, tensor in self.file.tflite.inputs])
        feed = self.wiring.feed([x[:1] for x in samples], 1) if stored else []
        return not stored or sizes_of(self.file.signature.inputs, feed) == stored

    def alone(self, samples: list[Array]) -> list[Array] | None:
        """Run each sample with no other in the same call."""
        batch = self.wiring.batch or 1
        feed = self.wiring.feed([array.repeat(batch, axis=0) for array in samples], batch)
        with self._reporting("fails while running it"):
            outputs, _ = self._answer(self._runner.start("run", feed), "run", feed)
            return [array[::batch] for array in self.wiring.collect(outputs, batch, batch * len(samples[0]))]
        return None

    def start(self, samples: list[Array]) -> Callable[[], list[Array] | None]:
        """Begin to run the samples. The function returned waits for the outputs, or gives None."""
        count, batch = len(samples[0]), self.wiring.batch or 1
        if self.reference.has_large_calls:
            self._runner = self._open()
        pieces, sizes = [(samples, batch)], sizes_of(self.reference.signature.inputs, samples)
        if self._timed_sizes is None:
            self._timed_sizes = sizes
        is_lone = bool(sizes) and count == 1  # Each new size would otherwise run twice over.
        if (
            self.wiring.batch is None
            and self.runtime.resizes
            and self.reference.takes_batches
            and not is_lone
        ):
            singles = 0 if self._calls else min(SINGLE_CALLS, -(-count // 2))
            first, rest = [array[:singles] for array in samples], [array[singles:] for array in samples]
            pieces = [(first, 1)] if singles else []
            if singles < count:
                pieces.append((rest, max(2, fitting_batch(rest, LARGEST_BATCH))))
        feeds = [self.wiring.feed(*piece) for piece in pieces]
        replies = [self._runner.start("run", feed) for feed in feeds]

        def finish() -> list[Array] | None:
            parts = []
            with self._reporting(f"fails at {show_sizes(sizes)}" if sizes else "fails while running it"):
                for (piece, size), feed, reply in zip(pieces, feeds, replies, strict=True):
                    outputs, seconds = self._answer(reply, "run", feed)
                    parts.append(self.wiring.collect(outputs, size, len(piece[0])))
                    if size == batch and sizes == self._timed_sizes:
                        self._seconds, self._calls = self._seconds + seconds, self._calls + len(outputs[0])
                self._rest()
                return _join(parts)
            return None

        return finish

    def fail(self, reason: str) -> None:
        self.result.status, self.result.reason = "fail", reason

    def conclude(self) -> None:
        if self._calls:
            self.result.latency_ms = 1000 * self._seconds / self._calls
        if self.running:
            with suppress(WorkerError):  # Most runtimes count nothing.
                self.result.measurements = self._runner.start("measurements").result(self.timeout)
        if self.runtime.most_samples and self._judged:
            self.result.measurements["samples"] = self._judged

    def close(self) -> None:
        self._runner.start("close")

    def _rest(self) -> None:
        """A runtime keeps its activations for as long as it is open, and the reference needs that room."""
        if self.reference.has_large_calls:
            self._runner.start("close").result(self.timeout)

    @property
    def _judged(self) -> int:
        return sum(each.count for each in self.measurements)

    def _open(self) -> Remote:
        return self.runtime.open(
            self.reference.workers, self.file.for_runtimes, self.file.signature, **self._options
        )

    def _answer(self, reply: Reply, *request: Any) -> Any:
        """Runtimes share workers. One that lost its worker to another's crash starts afresh."""
        try:
            return reply.result(self.timeout)
        except WorkerError:
            if not reply.abandoned:
                raise
        if not self._runner.worker.alive:
            self._runner = self._open()
            self._runner.created.result(self.timeout)
        return self._runner.start(*request).result(self.timeout)

    @contextmanager
    def _reporting(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OutOfResourcesError:
            raise
        except NotInstalledError as error:
            self.running = False
            self.result.status, self.result.reason = "unavailable", f"{error.cause} {error.remedy}".strip()
        except (WorkerError, QshipError) as error:
            self.running = False
            known = refusals(self.file).get(self.runtime.name)
            self.fail(f"{self.runtime.name} {verb}: {error}" + (f" (it lacks {known})" if known else ""))


def _judged_as(source: ModelFile | None, file: ModelFile) -> str:
    """Whose tolerance applies. Code compiled from a TFLite file shares its rounded weights, so where both
    compute in float, they agree as fp32 files do. Integer kernels round differently in each runtime."""
    if not (source and source.tflite) or file.kind not in ("c", "wasm"):
        return file.precision
    is_float = not any(x.scale for op in source.tflite.ops if op.name != "DEQUANTIZE" for x in op.inputs)
    return "fp32" if is_float and file.precision == source.precision else file.precision


def _join(parts: list[list[Array]]) -> list[Array]:
    """Pieces that disagree on a shape cannot be joined. The odd one then shows the fault."""
    joined = []
    for arrays in zip(*parts, strict=True):
        alike = len({array.shape[1:] for array in arrays}) == 1
        joined.append(np.concatenate(arrays) if alike else arrays[-1])
    return joined
