"""What TFLite's runtimes lack, made up for by passes. One file must serve LiteRT, Micro and the browsers."""

from export.backends.tflite.legalise.broadcasts import spell_out_broadcasts
from export.backends.tflite.legalise.concatenations import limit_concatenations
from export.backends.tflite.legalise.functions import spell_out_gelu, spell_out_powers
from export.backends.tflite.legalise.groups import split_groups
from export.backends.tflite.legalise.infinities import bound_huge_logits, restore_infinities
from export.backends.tflite.legalise.integers import carry_booleans_as_floats, carry_integers_as_floats
from export.backends.tflite.legalise.ranks import limit_ranks
from export.passes import Pass

__all__ = ["legalising"]


def legalising(native_groups: bool, integer: bool = False) -> tuple[Pass, ...]:
    """With `integer`, a function that the quantiser makes one lookup table of stays whole."""
    passes: list[Pass] = [spell_out_broadcasts]
    if not integer:
        passes += [spell_out_gelu, spell_out_powers, restore_infinities, bound_huge_logits]
    if not native_groups:
        passes.append(split_groups)
    passes.append(carry_booleans_as_floats if integer else carry_integers_as_floats)
    return *passes, limit_ranks, limit_concatenations
