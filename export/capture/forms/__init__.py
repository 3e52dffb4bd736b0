"""Plainer forms of the calls that PyTorch's exporters refuse or get wrong, by the name of the call."""

from export.capture.forms import arithmetic, quantised, recurrent, sequences, spectra, values, windows  # noqa: F401
from export.capture.forms.table import FORMS

__all__ = ["FORMS"]
