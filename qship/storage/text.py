"""Reading text files as editors and spreadsheets save them."""

import io
from pathlib import Path

from qship.errors import BadInputError
from qship.storage.files import read_head

LARGEST = 100_000_000


def read_text(path: Path) -> str:
    """It is UTF-8, or what a byte order mark says. Lines end in a plain newline."""
    import webencodings

    read_head(path)  # Explains a missing or unreadable file.
    if path.stat().st_size > LARGEST:
        raise BadInputError(f"{path} is over {LARGEST:,} bytes.", "Check the path.")
    try:
        text, _ = webencodings.decode(path.read_bytes(), webencodings.UTF8, errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInputError(
            f"{path} is not a text file in the UTF-8 encoding: line {line} has the byte "
            f"0x{error.object[error.start]:02x}.",
            "Save it as UTF-8, or check the path.",
        ) from None
    if "\0" in text:
        raise BadInputError(
            f"{path} is not a text file in the UTF-8 encoding: it has zero bytes.",
            "Save it as UTF-8, or check the path.",
        )
    return io.StringIO(text, newline=None).read()
