import os

import pytest

from qship.processes.workers import WorkerError, Workers
from qship.terminal.command import byte_size, share


def test_calls_errors_and_a_restart_after_a_crash():
    with Workers() as workers:
        numbers = workers.get(tuple).create(list, [3, 1])
        missing, found = numbers.start("index", 9), numbers.start("index", 1)
        assert found.result() == 1
        with pytest.raises(WorkerError, match="not in list"):
            missing.result()
        crash, later = workers.get(tuple).create(os._exit, 7).created, numbers.start("index", 1)
        for reply in (crash, later):
            with pytest.raises(WorkerError, match="exit status 7"):
                reply.result()
        assert (crash.abandoned, later.abandoned) == (False, True)
        assert workers.get(tuple).create(str, "ab").start("upper").result() == "AB"


def test_flag_values():
    assert [byte_size(text) for text in ("500K", "500kb", "1.5M", "2KiB", "77")] == [
        500_000,
        500_000,
        1_500_000,
        2048,
        77,
    ]
    assert [share(text) for text in ("0.95", "95%", "1")] == [0.95, 0.95, 1]
