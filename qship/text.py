"""Reading text files as editors and spreadsheets save them."""

import codecs
import io
from pathlib import Path

from qship import BadInputError
from qship.files import read_head

LARGEST = 100_000_000


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252, with or without a byte order mark. Lines end in a plain newline."""
    content = read_head(path, min(_size(path), LARGEST) + 1)
    if len(content) > LARGEST:
        raise BadInputError(f"{path} is over {LARGEST:,} bytes.", "Check the path.")
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if is_wide else ("utf-8-sig", "cp1252"):
        try:
            text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
        except UnicodeError:
            continue
        if "\0" not in text:
            return text
    raise BadInputError(f"{path} is not a text file.", "Check the path, or save it as UTF-8.")


def _size(path: Path) -> int:
    read_head(path)  # Explains a missing or unreadable file.
    return path.stat().st_size
