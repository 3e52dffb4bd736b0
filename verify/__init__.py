"""Check exported files against their model on the runtimes that they ship to."""

from qship.api import check
from qship.results import Report, Result

__all__ = ["Report", "Result", "check"]
