"""Reading text files as editors and spreadsheets save them."""

import io
from pathlib import Path

from qship.errors import BadInputError
from qship.files import read_head

LARGEST = 100_000_000
# Short files fit many code pages, so the choice is among those that Windows and everything else write.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: Path) -> str:
    """Lines end in a plain newline."""
    from charset_normalizer import from_bytes

    read_head(path)  # Explains a missing or unreadable file.
    if path.stat().st_size > LARGEST:
        raise BadInputError(f"{path} is over {LARGEST:,} bytes.", "Check the path.")
    match = from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=1).best()
    if match is None or "\0" in (text := str(match)):
        raise BadInputError(f"{path} is not a text file.", "Check the path, or save it as UTF-8.")
    return io.StringIO(text, newline=None).read()
