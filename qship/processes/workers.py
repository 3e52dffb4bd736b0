"""Objects that live in another process, where they may import slowly, crash or hang.

Calls return at once and are answered in order, so several workers and the caller can overlap.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Self

from qship.names import ROOT
from qship.storage.reads import Reads, open_recordings

_BOOT = (
    "import sys; root = sys.argv.pop(); root in sys.path or sys.path.insert(0, root); "
    "import qship.processes.worker_main"
)
# Workers run side by side. Thread pools that spin for a busy core made a forward pass 40 times slower.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class WorkerError(Exception):
    """The call raised an error that is not one of ours, or the process died or hung."""


class Reply:
    def __init__(self, worker: "Worker | None") -> None:
        self._worker = worker
        self.abandoned = False  # Its worker had ended before this call's turn came.
        self.recordings = open_recordings()  # What the call reads belongs to the job that made it.
        self.outcome: tuple[Any, BaseException | None] | None = None

    def result(self, timeout: float | None = None) -> Any:
        while self.outcome is None:
            assert self._worker
            self._worker.receive(timeout)
        value, error = self.outcome
        if error:
            raise error
        return value


class Remote:
    """An object in a worker. `created` tells whether its constructor succeeded."""

    def __init__(self, worker: "Worker", key: int, created: Reply) -> None:
        self.worker, self._key, self.created = worker, key, created

    def start(self, attribute: str, *arguments: Any) -> Reply:
        """Call a method, or read any other attribute."""
        return self.worker.send("call", self._key, attribute, arguments)


class Local:
    """An object that cannot leave this process, called as a remote one is."""

    def __init__(self, target: object) -> None:
        self._target = target

    def start(self, attribute: str, *arguments: Any) -> Reply:
        member, reply = getattr(self._target, attribute), Reply(None)
        reply.outcome = member(*arguments) if callable(member) else member, None
        return reply


class Worker:
    def __init__(self, *, quiet: bool = False) -> None:
        """A quiet worker's output is kept back, and shown only as the cause of an error."""
        self._log = tempfile.TemporaryFile("a+b") if quiet else None  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOT, str(ROOT)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=_ONE_THREAD | dict(os.environ),
            start_new_session=True,  # Ctrl-C reaches only the caller, which then ends the worker.
        )
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._waiting: deque[Reply] = deque()
        self._objects = 0
        self._end: WorkerError | None = None
        threading.Thread(target=self._read_answers, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def alive(self) -> bool:
        return self._end is None

    def create(self, factory: Callable[..., object], *arguments: Any) -> Remote:
        """Call it in the worker and keep the result there. It is pickled, so it must have a global name."""
        self._objects += 1
        return Remote(self, self._objects, self.send("create", self._objects, factory, arguments))

    def send(self, *request: Any) -> Reply:
        assert self._process.stdin
        self._waiting.append(reply := Reply(self))
        if self.alive:
            with contextlib.suppress(OSError):  # Its death is reported with the reply.
                message = pickle.dumps(request, pickle.HIGHEST_PROTOCOL)
                self._process.stdin.writelines([len(message).to_bytes(8), message])
                self._process.stdin.flush()
        return reply

    def receive(self, timeout: float | None) -> None:
        """Settle the oldest open call."""
        self._waiting[0].abandoned = not self.alive
        answer = self._next_answer(timeout) if self.alive else None
        value, error, reads = answer or (None, self._end, Reads())
        for each in self._waiting[0].recordings:
            each.add(reads)
        if answer and isinstance(error, WorkerError):
            error.args = (f"{error.args[0]}{self._last_words()}",)
        self._waiting.popleft().outcome = value, error

    def close(self) -> None:
        self._stop("was closed")
        if self._log:
            self._log.close()

    def _next_answer(self, timeout: float | None) -> Any:
        began = time.monotonic()
        while timeout is None or time.monotonic() - began < timeout:
            try:
                answer = self._answers.get(timeout=0.2)  # Windows sees Ctrl-C only between waits.
            except queue.Empty:
                continue
            if answer is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(2)
                self._stop(f"crashed ({_describe_status(self._process.returncode)}){self._last_words()}")
            return answer
        self._stop(f"hung: no answer in {timeout:g} s")
        return None

    def _stop(self, reason: str) -> None:
        if not self.alive:
            return
        self._end = WorkerError(reason)
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        with contextlib.suppress(OSError):
            assert self._process.stdin
            self._process.stdin.close()

    def _read_answers(self) -> None:
        assert self._process.stdout
        with self._process.stdout as answers, contextlib.suppress(Exception):
            while True:
                self._answers.put(pickle.load(answers))
        self._answers.put(None)

    def _last_words(self) -> str:
        """Native libraries print the cause of an error and raise something vague."""
        if not self._log:
            return ""
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()
        self._log.truncate(0)
        causes = [
            line.strip() for line in lines if line.strip() and not line.startswith(("INFO", "WARN", " "))
        ]
        return f": {' '.join(causes[-3:])[:300]}" if causes else ""


class Workers:
    """Holds the workers of one command. Each is started once, and again only after it has died."""

    def __init__(self) -> None:
        self._started: dict[tuple[object, ...], Worker] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._started.values():
            worker.close()

    def get(self, prepare: Callable[..., object], *arguments: Any, quiet: bool = True) -> Worker:
        """`prepare` imports what the worker is for."""
        key = prepare, *arguments
        if key not in self._started or not self._started[key].alive:
            if key in self._started:
                self._started[key].close()
            self._started[key] = Worker(quiet=quiet)
            self._started[key].create(prepare, *arguments)  # The first use reports its error.
        return self._started[key]


def _describe_status(status: int | None) -> str:
    if status is not None and status < 0:
        return signal.strsignal(-status) or f"signal {-status}"
    return f"exit status {status}"
