"""The errors that users see, each with its exit status."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager


class QshipError(Exception):
    """A problem that the user can act on: `cause` says what is wrong, `remedy` what to do."""

    status = 2

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}" if self.remedy else self.cause


class CheckFailedError(QshipError):
    """A file failed its parity check or its size budget."""

    status = 1


class BadInputError(QshipError):
    """A file or an option cannot be used."""

    status = 2


class OutOfResourcesError(QshipError):
    """The machine ran out of disk space or memory, which says nothing of the model or the file."""

    status = 2


class NotInstalledError(QshipError):
    """Something that was asked for is not installed."""

    status = 3


def missing_extra(what: str, extra: str) -> NotInstalledError:
    return NotInstalledError(
        f"{what} is not installed.", f'In a checkout of qship, run: pip install ".[{extra}]"'
    )


def out_of_space(what: str) -> OutOfResourcesError:
    folder = os.environ.get("TMPDIR") or "the temporary folder"
    return OutOfResourcesError(
        f"There is no room left in {folder} ({what}).", "Make room there, or name another folder in TMPDIR."
    )


def out_of_memory(who: str) -> OutOfResourcesError:
    return OutOfResourcesError(
        f"{who} ran out of memory.", "Close other programs, or use a smaller input or a larger machine."
    )


@contextmanager
def naming_shortages() -> Iterator[None]:
    """Outputs report their own errors, so a full disk that gets this far is the temporary one."""
    try:
        yield
    except MemoryError as error:
        raise out_of_memory("qship") from error
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if is_full or "No usable temporary directory" in str(error):
            raise out_of_space(
                os.strerror(error.errno if is_full and error.errno else errno.ENOSPC)
            ) from error
        raise


def first_line(error: BaseException, limit: int = 300) -> str:
    """Libraries write pages; the first line of text nearly always holds the cause."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return lines[0][:limit] if lines else type(error).__name__
