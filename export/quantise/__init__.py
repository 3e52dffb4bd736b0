"""From a float graph to a rounded one. `precisions` is the way in, and `quantiser` has the stages."""

from export.quantise.precisions import Quantiser, QuantiserTarget, at_precision, smaller_precision

__all__ = ["Quantiser", "QuantiserTarget", "at_precision", "smaller_precision"]
