"""How a visitor can give the model its inputs, as far as the contract tells."""

import math
from dataclasses import dataclass
from typing import Literal

from qship.dimensions import Dimension, Sizes
from qship.formats.contract import Contract, Port, channel_axis

_MOST_TYPED = 4096  # Values of one input, which may be pasted as a list.
_MOST_BESIDE = 32  # Values of an input beside the picture or the sound.
# Where the file records nothing, a smaller array more likely holds features.
_LEAST_SIDE, _LEAST_FRAME, _LEAST_CLIP = 16, 160, 4000
_RATES = range(8000, 96001)  # Every browser decodes sound at these.


@dataclass(frozen=True)
class Trial:
    kind: Literal["picture", "sound", "numbers"] | None
    input: str | None = None  # It takes the picture or the sound.

    @property
    def script(self) -> str:
        return f"try_{self.kind}.js" if self.kind else "show_only.js"


def choose_trial(contract: Contract) -> Trial:
    states = {pair.input for pair in contract.states}
    given = {place: port for place, port in enumerate(contract.inputs) if place not in states}
    for place, port in given.items():
        others = [other.stored for other in given.values() if other is not port]
        if any(_varies(x.shape) or math.prod(x.unit_shape) > _MOST_BESIDE for x in others):
            continue
        if place in contract.picture_places and _is_likely_picture(port):
            return Trial("picture", port.stored.name)
        if _is_likely_sound(port, contract):
            return Trial("sound", port.stored.name)
    smallest: Sizes = {name: each.smallest for name, each in contract.stored.dims.items()}
    is_small = all(math.prod(port.stored.shape_at(smallest)) <= _MOST_TYPED for port in given.values())
    return Trial("numbers" if is_small else None)


def _varies(shape: tuple[object, ...]) -> bool:
    return any(isinstance(size, Dimension) for size in shape)


def _is_likely_picture(port: Port) -> bool:
    """Four channels are more often a stack of frames than a picture with transparency."""
    if port.normalisation:
        return True
    sides = list(port.real.largest_shape[-3:])
    return sides.pop(channel_axis(port.real.shape)) != 4 and min(sides) >= _LEAST_SIDE


def _is_likely_sound(port: Port, contract: Contract) -> bool:
    """One channel of sound has one long axis, and the page chooses no other size."""
    shape = port.real.largest_shape
    length = max(shape, default=1)
    if port.real.dtype not in ("float32", "int16") or math.prod(shape) != length:
        return False
    if len(contract.stored.dims) > int(_varies(port.real.shape)):
        return False
    if port.sample_rate:
        return port.sample_rate in _RATES
    return length >= (_LEAST_FRAME if contract.states else _LEAST_CLIP)
