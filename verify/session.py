"""Running files beside their reference. All runtimes work at once, each in its worker."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from qship import BadInputError, NotInstalledError, QshipError
from qship.arrays import Array
from qship.batches import fitting_batch
from qship.formats.model_file import ModelFile
from qship.results import Result
from qship.runtimes import Runtime
from qship.runtimes.portability import missing_precision, refusals
from qship.settings.judging import Limits
from qship.workers import Remote, Reply, WorkerError
from verify._compare import Comparison, Movement
from verify._wiring import wire
from verify.reference import Reference
from verify.samples import Samples
from verify.tolerance import typical_size

TIMEOUT = 120.0  # Seconds for loading a file, or for one chunk of samples.
SINGLE_CALLS = 64  # A dynamic batch is tried at size 1 on this many samples, and larger on the rest.


class Trial:
    """One file on one runtime."""

    def __init__(
        self,
        reference: Reference,
        file: ModelFile,
        runtime: Runtime,
        timeout: float = TIMEOUT,
        browser: str = "chromium",
    ) -> None:
        self.reference, self.file, self.runtime, self.timeout = reference, file, runtime, timeout
        self._options = {"browser": browser} if runtime.in_browser else {}
        self.wiring = wire(reference.signature, file)
        self.result = Result(str(file.path), runtime.name, file.precision)
        self.comparison: Comparison | None = None
        self.running = True  # Until the runtime refuses, crashes or hangs.
        self._runner = self._open()
        self._seconds, self._calls = 0.0, 0

    def confirm_loaded(self) -> None:
        if lack := missing_precision(self.file, self.runtime.name):
            self.running, self.result.status, self.result.reason = False, "unavailable", lack
            return
        with self._reporting("refuses the file"):
            self._answer(self._runner.created, "version")
            self.result.runtime_version = self._answer(self._runner.start("version"), "version")
        if self.running and self.wiring.problem:
            self.fail(self.wiring.problem)

    def start(self, samples: list[Array]) -> Callable[[], list[Array] | None]:
        """Begin to run the samples. The function returned waits for the outputs, or gives None."""
        count, batch = len(samples[0]), self.wiring.batch or 1
        pieces = [(samples, batch)]
        if self.wiring.batch is None and self.runtime.resizes and self.reference.takes_batches:
            singles = 0 if self._calls else min(SINGLE_CALLS, -(-count // 2))
            first, rest = [array[:singles] for array in samples], [array[singles:] for array in samples]
            pieces = [(first, 1)] if singles else []
            if singles < count:
                pieces.append((rest, max(2, fitting_batch(rest, 32))))
        feeds = [self.wiring.feed(*piece) for piece in pieces]
        replies = [self._runner.start("run", feed) for feed in feeds]

        def finish() -> list[Array] | None:
            parts = []
            with self._reporting("fails while running it"):
                for (piece, size), feed, reply in zip(pieces, feeds, replies, strict=True):
                    outputs, seconds = self._answer(reply, "run", feed)
                    parts.append(self.wiring.collect(outputs, size, len(piece[0])))
                    if size == batch:
                        self._seconds, self._calls = self._seconds + seconds, self._calls + len(outputs[0])
                return _join(parts)
            return None

        return finish

    def fail(self, reason: str) -> None:
        self.result.status, self.result.reason = "fail", reason

    def conclude(self) -> None:
        if self._calls:
            self.result.latency_ms = 1000 * self._seconds / self._calls
        if self.comparison and self.running:
            self.result.outputs, self.result.decisions = self.comparison.outputs, self.comparison.decisions
            if problem := self.comparison.problem():
                self.fail(problem)

    def close(self) -> None:
        self._runner.start("close")

    def _open(self) -> Remote:
        return self.runtime.open(
            self.reference.workers, self.file.content, self.file.signature, **self._options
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
        except NotInstalledError as error:
            self.running = False
            self.result.status, self.result.reason = "unavailable", f"{error.cause} {error.remedy}".strip()
        except (WorkerError, QshipError) as error:
            self.running = False
            known = refusals(self.file).get(self.runtime.name)
            self.fail(f"{self.runtime.name} {verb}: {error}" + (f" (it lacks {known})" if known else ""))


def _join(parts: list[list[Array]]) -> list[Array]:
    """Pieces that disagree on a shape cannot be joined. The odd one then shows the fault."""
    joined = []
    for arrays in zip(*parts, strict=True):
        alike = len({array.shape[1:] for array in arrays}) == 1
        joined.append(np.concatenate(arrays) if alike else arrays[-1])
    return joined


def run_trials(
    reference: Reference,
    trials: Sequence[Trial],
    samples: Samples,
    limits: Limits,
    advance: Callable[[int], None] = lambda count: None,
) -> None:
    """Fill in each trial's result."""
    chunks = samples.chunks()
    chunk = next(chunks, None)
    movement = None
    while chunk:
        expecting = reference.start(chunk)
        if movement is None:
            for trial in trials:
                trial.confirm_loaded()
        waiting = [(trial, trial.start(chunk)) for trial in trials if trial.result.status == "pass"]
        following = next(chunks, None) if waiting else None
        expected = expecting()
        if [array.shape[1:] for array in expected] != [spec.shape for spec in reference.signature.outputs]:
            raise BadInputError(
                f"The output shapes of {reference.name} depend on its input values.", "Make them fixed."
            )
        if movement is None:
            sizes = [typical_size(array) for array in expected]
            movement = Movement(expected, sizes)
            for trial, _ in waiting:
                trial.comparison = Comparison(reference.signature, sizes, trial.file.precision, limits)
        movement.add(expected)
        for trial, finish in waiting:
            if (actual := finish()) is not None and trial.comparison:
                trial.comparison.add(chunk, expected, actual)
        advance(len(chunk[0]))
        chunk = following
    for trial in trials:
        trial.conclude()
    passed = [trial for trial in trials if trial.result.status == "pass"]
    if passed and movement and not movement.moved:
        _judge_stillness(reference, passed, next(samples.chunks()))


def _judge_stillness(reference: Reference, trials: list[Trial], samples: list[Array]) -> None:
    """An untrained deep network still moves a little. One by one, equal inputs give equal bits."""
    outputs = reference.start_calls([array[:SINGLE_CALLS] for array in samples])()
    moves = any((array != array[0]).any() for array in outputs)
    advice = "give varied samples with --inputs, and check that the weights are trained"
    for trial in trials:
        if moves:
            trial.result.reason = f"WEAK CHECK: the output moves by less than the tolerance; {advice}"
        else:
            trial.comparison = None
            trial.fail(f"the inputs never move the reference's output, so they prove nothing: {advice}")
