"""The errors that users see, each with its exit status."""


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


class NotInstalledError(QshipError):
    """Something that was asked for is not installed."""

    status = 3


def missing_extra(what: str, extra: str) -> NotInstalledError:
    return NotInstalledError(
        f"{what} is not installed.", f'In a checkout of qship, run: pip install ".[{extra}]"'
    )


def first_line(error: BaseException, limit: int = 300) -> str:
    """Libraries write pages; the first line of text nearly always holds the cause."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return lines[0][:limit] if lines else type(error).__name__
