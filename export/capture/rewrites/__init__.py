"""Rewrites of the torch calls that an exporter or onnxruntime would refuse or compute wrongly."""

from export.capture.rewrites import arithmetic, quantised, recurrent, sequences, values, windows  # noqa: F401
