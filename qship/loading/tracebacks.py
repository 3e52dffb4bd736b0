"""An error is shown at the user's own line."""

import os
import sysconfig
import traceback

from qship.errors import first_line
from qship.names import ROOT, SHARED_NAMES

_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("purelib", "platlib"))
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_OURS = tuple(str(ROOT / name) + os.sep for name in (*SHARED_NAMES, "qship"))
_GENERATED = ("<frozen", "<eval_with_key")
_FRAMEWORKS = tuple(
    folder + name for folder in _INSTALLED for name in (f"torch{os.sep}", "numpy", "onnx", "sympy")
)


def is_library(file: str) -> bool:
    return file.startswith((*_INSTALLED, *_OURS, *_GENERATED, _STANDARD))


def describe(error: BaseException, doing: str) -> str:
    what = f"{type(error).__name__}: {first_line(error).partition(' Please feel free')[0]}"
    if isinstance(error, SyntaxError) and error.filename:
        where = [(error.filename, error.lineno, error.text)]
    else:
        frames = [(f.filename, f.lineno, f.line) for f in traceback.extract_tb(error.__traceback__)]
        # The user's package may be installed, beside the libraries.
        installed = [
            x for x in frames if x[0].startswith(_INSTALLED) and not x[0].startswith(_FRAMEWORKS + _OURS)
        ]
        where = [x for x in frames if not is_library(x[0])] or installed
    if not where:
        return f"{doing[0].upper()}{doing[1:]} failed: {what}"
    file, line, text = where[-1]
    return f"Your code failed while {doing}:\n  {file}, line {line}: {(text or '').strip()}\n  {what}"
