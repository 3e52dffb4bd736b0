"""The far side of `Worker`. Importing this module serves requests until the caller goes away."""

import gc
import io
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from typing import Any, BinaryIO

from qship.errors import QshipError, first_line, naming_shortages
from qship.names import our_packages
from qship.processes.memory import release_freed_memory
from qship.processes.workers import WorkerError
from qship.storage.reads import recording


def _claim_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Move the pipes aside, so that nothing that is printed or read can disturb them."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    return requests, answers


def _read_requests(requests: BinaryIO, inbox: "queue.SimpleQueue[bytes]") -> None:
    while size := int.from_bytes(requests.read(8)):
        inbox.put(requests.read(size))
    os._exit(0)  # The caller is gone, perhaps killed: do not outlive it.


@naming_shortages()
def _perform(objects: dict[int, Any], action: str, key: int, name: Any, arguments: tuple[Any, ...]) -> Any:
    if action == "create":
        objects[key] = name(*arguments)
        release_freed_memory()
        return None
    member = getattr(objects.pop(key) if name == "close" else objects[key], name)
    return member(*arguments) if callable(member) else member


def _portable(error: Exception) -> Exception:
    portable = (
        type(error)(error.cause, error.remedy)
        if isinstance(error, QshipError)
        else WorkerError(first_line(error))
    )
    portable.add_note(traceback.format_exc())  # Shown by --debug.
    return portable


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, answers = _claim_pipes()
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests, inbox), daemon=True).start()
    gc.disable()  # Collecting while torch is imported finds nothing and costs a fifth of the time.
    objects: dict[int, Any] = {}
    while True:
        with recording() as reads:
            try:
                answer = pickle.dumps(
                    (_perform(objects, *pickle.loads(inbox.get())), None, reads), pickle.HIGHEST_PROTOCOL
                )
            except Exception as error:
                answer = pickle.dumps((None, _portable(error), reads))
        try:
            answers.write(answer)
            answers.flush()
        except OSError:
            os._exit(0)
        del answer  # It may be a whole model.
        if not gc.isenabled():
            gc.freeze()
            gc.enable()


with our_packages():
    _serve()
