"""Rewrites of the torch calls that an exporter or onnxruntime would refuse or compute wrongly."""

from export.capture.rewrites import (  # noqa: F401
    arithmetic,
    matrices,
    overlaps,
    quantised,
    recurrent,
    sequences,
    values,
    vision,
    windows,
)
