"""Handing freed memory back to the system."""

import ctypes
import sys


def release_freed_memory() -> None:
    """glibc keeps freed blocks of up to 32 MB, so each stage would seem to hold its copies of the weights."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
