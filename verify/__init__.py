"""Check exported files against their model on the runtimes that they ship to."""

from qship.results import Report, Result
from verify.api import check

__all__ = ["Report", "Result", "check"]
