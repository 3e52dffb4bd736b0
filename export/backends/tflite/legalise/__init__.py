"""What TFLite's runtimes lack, made up for by passes. One file must serve LiteRT, Micro and the browsers."""

from export.backends.tflite.legalise.functions import spell_out_gelu, spell_out_powers
from export.backends.tflite.legalise.groups import split_groups
from export.backends.tflite.legalise.sizes import limit_concatenations
from export.passes import Pass

__all__ = ["legalising"]


def legalising(native_groups: bool, integer: bool = False) -> tuple[Pass, ...]:
    """With `integer`, a function that the quantiser makes one lookup table of stays whole."""
    return (
        *(() if integer else (spell_out_gelu,)),
        spell_out_powers,
        *(() if native_groups else (split_groups,)),
        limit_concatenations,
    )
